package rabbitmq

import (
	"context"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A broker that is starting may expire a waiting message before the way to its lane
// is open. It then holds the message where no client can count it, and tries again
// after dead_letter_worker_publisher_confirm_timeout, or after twice that. So for a
// while after a restart, a store that looks empty may not be. Three marks tell when.

// defaultDeadLetterTimeout is the broker's default for that setting.
const defaultDeadLetterTimeout = 3 * time.Minute

// waited is an exchange that exists if a message has been given a wait since the
// store was last found empty.
func (t topology) waited() string { return string(t) + ".waited" }

// running is a queue with one transient message, which a restart takes away.
func (t topology) running() string { return string(t) + ".running" }

// recovering is a queue with a message that expires when nothing can be held back
// any more.
func (t topology) recovering() string { return string(t) + ".recovering" }

type restartMarks struct{ running, recovering, waited bool }

// readMarks uses a channel of its own, since a broker may refuse these queues.
func (l *link) readMarks(t topology) (m restartMarks, err error) {
	ch, err := l.conn.Channel()
	if err != nil {
		return m, err
	}
	defer ch.Close() //nolint:errcheck // It holds no messages.
	holdsOne := func(name string) bool {
		var q amqp.Queue
		if err == nil {
			q, err = ch.QueueDeclare(name, true, false, false, false, amqp.Table{"x-queue-type": "classic", "x-max-length": int32(1)})
		}
		return q.Messages > 0
	}
	// Another process may be setting the marks, so they are read in the opposite order.
	if m.running = holdsOne(t.running()); !m.running && err == nil {
		m.waited = l.hasExchange(t.waited())
		m.running = holdsOne(t.running())
	}
	m.recovering = holdsOne(t.recovering())
	return m, err
}

// mayHide reports whether the broker may be holding messages back, as far as l can
// tell. The first to notice a restart starts the count, with publish.
func (s *Store) mayHide(ctx context.Context, l *link, publish func(context.Context, ...outgoing) error) bool {
	var m restartMarks
	err := l.call(ctx, func() (err error) {
		m, err = l.readMarks(s.names)
		return err
	})
	if err != nil {
		return l.alive.Err() != nil // a store works without the marks, under a limit on queues for one
	}
	if m.running {
		return m.recovering
	}
	if m.waited {
		limit := 2*s.deadLetterTimeout + quietTime
		mark := amqp.Publishing{Expiration: strconv.FormatInt(limit.Milliseconds(), 10)}
		err = publish(ctx, outgoing{to: s.names.recovering(), Publishing: mark})
	}
	if err == nil {
		_ = publish(ctx, outgoing{to: s.names.running()}) // or the next to look will
	}
	return m.waited
}
