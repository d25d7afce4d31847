package rabbitmq

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rebound/rebound/queue"
)

// These shape the stored format, and must not change under one version.
const (
	formatVersion = 1
	lanes         = 8
	shortestWait  = 250 * time.Millisecond
	longestWait   = shortestWait << 14 // 68 minutes; there is a queue for each power of 4
)

// The broker saves the name of a new quorum queue up to a second after it has
// declared it. If it crashes before that, it forgets the messages it has confirmed.
const settleTime = 1500 * time.Millisecond

// A topology is the name of a store, from which those of its queues follow.
type topology string

func (t topology) ready(lane int) string { return fmt.Sprintf("%s.ready.%d", t, lane) }
func (t topology) slow(lane int) string  { return fmt.Sprintf("%s.slow.%d", t, lane) }
func (t topology) dead() string          { return string(t) + ".dead" }

func (t topology) wait(d time.Duration) string {
	return fmt.Sprintf("%s.wait.%dms", t, d.Milliseconds())
}

func laneOf(host string) int { return int(crc32.ChecksumIEEE([]byte(host)) % lanes) }

// slowLaneOf takes other bits than laneOf, so that hosts which share one lane rarely
// share both. Half of the lanes are for hosts that answer quickly and only have much
// to do, which must not wait behind those that hang. Any choice is a valid store.
func slowLaneOf(host string, quick bool) int {
	lane := int(crc32.ChecksumIEEE([]byte(host)) >> 16 % (lanes / 2))
	if quick {
		lane += lanes / 2
	}
	return lane
}

// waits lists the delays that have a queue, the longest first.
func waits() (all []time.Duration) {
	for d := longestWait; d >= shortestWait; d /= 4 {
		all = append(all, d)
	}
	return all
}

// pending lists the queues of pending entries, in the order of travel.
func (t topology) pending() (names []string) {
	for _, d := range waits() {
		names = append(names, t.wait(d))
	}
	for _, name := range []func(int) string{t.ready, t.slow} {
		for lane := range lanes {
			names = append(names, name(lane))
		}
	}
	return names
}

func (t topology) all() []string { return append(t.pending(), t.dead()) }

// stateIn returns the state of the entries in a queue.
func (t topology) stateIn(name string) queue.State {
	if name == t.dead() {
		return queue.Dead
	}
	return queue.Pending
}

// messageFor returns e, addressed to where it belongs now. Only the head of a queue
// can expire, so each waiting queue has one delay, and a wait is served in several.
func (t topology) messageFor(e queue.Entry) outgoing {
	m := outgoing{Publishing: messageOf(e), to: t.dead()}
	if e.State == queue.Dead {
		return m
	}
	left := time.Until(e.Due)
	for _, d := range waits() {
		if left >= d-d/8 { // a little late saves many steps
			m.to, m.mark = t.wait(d), t.waited()
			m.Headers["rest"] = max(left-d, 0).Microseconds()
			return m
		}
	}
	m.to = t.ready(laneOf(e.Host))
	return m
}

// declare makes whatever is missing. The exchange comes first: it names the
// version as its alternate, and the broker refuses to declare it with another. That
// alternate comes last, and so marks a store that is complete.
func (t topology) declare(l *link) (err error) {
	exchange, version := string(t), fmt.Sprintf("%s.v%d", t, formatVersion)
	step := func(do func() error) {
		if err == nil {
			err = do()
		}
	}
	quorum := func(name string, more amqp.Table) {
		// With a limit, a message that is handed back keeps its place. RabbitMQ 4
		// would otherwise set one of 20, and drop a request that is listed so often.
		args := amqp.Table{"x-queue-type": "quorum", "x-overflow": "reject-publish", "x-delivery-limit": int32(math.MaxInt32)}
		maps.Copy(args, more)
		step(func() error {
			_, err := l.QueueDeclare(name, true, false, false, false, args)
			return err
		})
	}

	complete := l.hasExchange(version)
	step(func() error {
		return l.ExchangeDeclare(exchange, amqp.ExchangeHeaders, true, false, false, false, amqp.Table{"alternate-exchange": version})
	})
	quorum(t.dead(), nil)
	for lane := range lanes {
		quorum(t.ready(lane), nil)
		quorum(t.slow(lane), nil)
		step(func() error {
			return l.QueueBind(t.ready(lane), "", exchange, false, amqp.Table{"lane": strconv.Itoa(lane)})
		})
	}
	for _, d := range waits() {
		quorum(t.wait(d), amqp.Table{
			"x-message-ttl":          d.Milliseconds(),
			"x-dead-letter-exchange": exchange,
			"x-dead-letter-strategy": "at-least-once", // needs reject-publish, or the broker ignores it
		})
	}
	if err == nil && !complete {
		time.Sleep(settleTime)
	}
	step(func() error { return l.ExchangeDeclare(version, amqp.ExchangeFanout, true, false, false, false, nil) })
	step(func() error { return l.QueueBind(t.dead(), "", version, false, nil) })

	// The code alone does not tell: a limit on queues, which may be lifted, has it too.
	if e, ok := errors.AsType[*amqp.Error](err); ok && e.Code == amqp.PreconditionFailed && strings.Contains(e.Reason, "inequivalent arg") {
		return fmt.Errorf("%w: this program reads version %d, and the name is taken by another version or program: %w",
			queue.ErrFormat, formatVersion, err)
	}
	return err
}

// hasExchange asks on a channel of its own, since the answer no closes it.
func (l *link) hasExchange(name string) bool {
	ch, err := l.conn.Channel()
	return err == nil && ch.ExchangeDeclarePassive(name, "", true, false, false, false, nil) == nil && ch.Close() == nil
}
