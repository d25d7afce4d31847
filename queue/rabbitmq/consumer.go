package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rebound/rebound/queue"
)

const (
	// A host that keeps a message waiting for this long, in a lane that can bring no
	// more, is moved out of the way. It then counts as slow for as long again.
	patience = time.Second

	// The broker counts no message that is passing from a waiting queue to a lane,
	// so the store is called empty only after it has looked so for a while.
	quietTime = time.Second

	blockedPause = 100 * time.Millisecond
)

// A message is a delivery from the broker that is not yet acknowledged.
type message struct {
	queue.Entry
	delivery amqp.Delivery
	from     *source
	arrived  time.Time
	ripe     time.Time // Due by the monotonic clock
}

// A source is a queue that is consumed. The broker sends a window of its messages
// ahead, and the consumer chooses among them.
type source struct {
	name    string
	slow    bool
	waiting []*message
}

type consumer struct {
	store    *Store
	link     *link
	capacity int
	ready    chan struct{}
	running  sync.WaitGroup // the subscriptions
	moving   sync.WaitGroup
	held     atomic.Int64 // messages, whether waiting, claimed or being moved
	received atomic.Bool  // since Empty last asked

	emptySince time.Time
	slowUntil  map[string]time.Time
	served     map[string]uint64 // the last turn of each host that has messages waiting
	turn       uint64

	mu      sync.Mutex
	sources []*source
	closing bool
}

// Consume implements [queue.Store].
func (s *Store) Consume(ctx context.Context, capacity int) (queue.Consumer, error) {
	l, err := s.dial(ctx)
	if err != nil {
		return nil, s.explain(err)
	}
	c := &consumer{store: s, link: l, capacity: capacity, ready: make(chan struct{}, 1), slowUntil: map[string]time.Time{}}
	err = l.call(ctx, func() error {
		err := l.Qos(2*capacity, 0, false)
		for lane := 0; lane < lanes && err == nil; lane++ {
			if err = c.subscribe(&source{name: s.names.ready(lane)}); err == nil {
				err = c.subscribe(&source{name: s.names.slow(lane), slow: true})
			}
		}
		return err
	})
	if err != nil {
		c.Close()
		return nil, s.explain(err)
	}
	return c, nil
}

func (c *consumer) subscribe(src *source) error {
	deliveries, err := c.link.Consume(src.name, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	c.sources = append(c.sources, src)
	c.running.Go(func() {
		for d := range deliveries {
			c.receive(&message{Entry: entryOf(d, queue.Pending), delivery: d, from: src, arrived: time.Now()})
		}
		c.link.cut(fmt.Errorf("the connection was lost, or the queue %s deleted", src.name))
		c.wake()
	})
	return nil
}

func (c *consumer) receive(m *message) {
	m.ripe = m.arrived.Add(waitLeft(m.delivery, m.Due, m.arrived))
	c.held.Add(1)
	c.received.Store(true)
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Until(m.ripe) >= shortestWait {
		m.Due = m.ripe
		c.move(m, c.store.names.messageFor(m.Entry)) // it has served only a part of its wait
		return
	}
	m.from.waiting = append(m.from.waiting, m)
	c.wake()
}

func (c *consumer) wake() {
	select {
	case c.ready <- struct{}{}:
	default:
	}
}

func (c *consumer) Ready() <-chan struct{} { return c.ready }

func (c *consumer) Claim(_ context.Context, admit func(host string) bool) ([]queue.Claim, error) {
	if c.link.alive.Err() != nil {
		return nil, c.store.explain(context.Cause(c.link.alive))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	picked := c.pick(now, admit)
	claims := make([]queue.Claim, 0, len(picked))
	maps.DeleteFunc(c.slowUntil, func(_ string, until time.Time) bool { return now.After(until) })
	for _, src := range c.sources {
		clogged := len(src.waiting) >= c.capacity
		src.waiting = slices.DeleteFunc(src.waiting, func(m *message) bool {
			if picked[m] {
				claims = append(claims, c.claim(m))
				return true
			}
			return c.shed(m, clogged, now)
		})
	}
	return claims, nil
}

// pick deals out due messages, one to a host in each round, beginning with the
// host that has gone longest without.
func (c *consumer) pick(now time.Time, admit func(host string) bool) map[*message]bool {
	due := map[string][]*message{}
	served := map[string]uint64{}
	for _, src := range slices.Backward(c.sources) {
		for _, m := range src.waiting {
			if !m.ripe.After(now) {
				due[m.Host], served[m.Host] = append(due[m.Host], m), c.served[m.Host]
			}
		}
	}
	c.served = served
	hosts := slices.SortedFunc(maps.Keys(due), func(a, b string) int { return int(served[a] - served[b]) })
	picked := map[*message]bool{}
	for round := 0; len(hosts) > 0; round++ {
		hosts = slices.DeleteFunc(hosts, func(host string) bool { return round == len(due[host]) || !admit(host) })
		for _, host := range hosts {
			c.turn++
			picked[due[host][round]], served[host] = true, c.turn
		}
	}
	return picked
}

// shed moves a message that is in the way of other hosts to the back of its slow
// lane, and reports whether it did. A ready lane is cleared of a slow host at full
// speed. A slow lane only turns over, a window at a time.
func (c *consumer) shed(m *message, clogged bool, now time.Time) bool {
	_, known := c.slowUntil[m.Host]
	stuck := clogged && now.Sub(m.arrived) > patience
	if m.ripe.After(now) || !stuck && (!known || m.from.slow) {
		return false
	}
	if !m.from.slow {
		c.slowUntil[m.Host] = now.Add(patience)
	}
	_, lane := lanesOf(m.Host)
	c.move(m, outgoing{Publishing: messageOf(m.Entry), to: c.store.names.slow(lane)})
	return true
}

func (c *consumer) claim(m *message) queue.Claim {
	return queue.Claim{Entry: m.Entry, Held: c.link.alive, Settle: func(ctx context.Context, p queue.Progress) error {
		if m.Progress = p; p.State == queue.Delivered {
			return c.store.explain(c.finish(ctx, m, nil))
		}
		return c.store.explain(c.finish(ctx, m, new(c.store.names.messageFor(m.Entry))))
	}}
}

// move replaces m with next, in the background. The caller holds c.mu.
func (c *consumer) move(m *message, next outgoing) {
	if !c.closing {
		c.moving.Go(func() { _ = c.finish(c.link.alive, m, &next) }) // Claim reports a failure
	}
}

// finish acknowledges m, once its next copy is safe, if it has one.
// A failure cuts the link: the message goes back, and the worker pauses instead of
// sending requests whose outcome it cannot store.
func (c *consumer) finish(ctx context.Context, m *message, next *outgoing) error {
	defer c.held.Add(-1)
	var err error
	if next != nil {
		err = c.copy(ctx, *next)
	}
	if err == nil {
		err = m.delivery.Ack(false)
	}
	if err != nil {
		c.link.cut(err)
	}
	return err
}

// copy waits out a broker that is short of disk or memory, so that the deliveries
// which would relieve it go on.
func (c *consumer) copy(ctx context.Context, m outgoing) error {
	for c.link.alive.Err() == nil { // once it is lost, a copy would be a second one
		if err := c.store.publish(ctx, m); !errors.Is(err, errBlocked) {
			return err
		}
		time.Sleep(blockedPause)
	}
	return context.Cause(c.link.alive)
}

func (c *consumer) Empty(ctx context.Context) (bool, error) {
	empty := c.held.Load() == 0
	for _, name := range c.store.names.pending() {
		if !empty {
			break
		}
		n, err := c.link.count(ctx, name)
		if err != nil {
			return false, c.store.explain(err)
		}
		empty = n == 0
	}
	if c.received.Swap(false) || !empty || c.emptySince.IsZero() {
		c.emptySince = time.Now()
	}
	if !empty || time.Since(c.emptySince) < quietTime {
		return false, nil
	}
	if c.store.mayHide(ctx, c.link, c.store.publish) || c.received.Load() {
		c.emptySince = time.Now()
		return false, nil
	}
	err := c.link.call(ctx, func() error { return c.link.ExchangeDelete(c.store.names.waited(), false, false) })
	return err == nil, c.store.explain(err)
}

// Close lets the moves under way end first. One that is cut off between its copy
// and its acknowledgement leaves two of the request.
func (c *consumer) Close() {
	c.mu.Lock()
	c.closing = true
	c.mu.Unlock()
	defer time.AfterFunc(closeTimeout, func() { c.link.cut(errNoAnswer) }).Stop()
	c.moving.Wait()
	for _, src := range c.sources {
		_ = flush(c.link.Channel, src.name) // at worst a request is sent again
	}
	c.link.close()
	c.running.Wait()
}
