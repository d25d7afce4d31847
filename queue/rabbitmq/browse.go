package rabbitmq

import (
	"cmp"
	"context"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// A queue is read in batches, each on a channel of its own, and a connection has
	// about 2,000 of those.
	minBatch   = 64
	maxBatches = 1000

	// A batch costs several writes to the queue's log, so batches double up to this
	// size while the messages are small.
	usualBatch      = 1024
	usualBatchBytes = 32 << 20

	// After this long without a message, the rest may have gone elsewhere.
	browsePatience = 200 * time.Millisecond
)

// count returns how many messages of a queue are neither held nor on their way out.
func (l *link) count(ctx context.Context, name string) (n int, err error) {
	err = l.call(ctx, func() error {
		q, err := l.QueueDeclarePassive(name, true, false, false, false, nil)
		n = q.Messages
		return err
	})
	return n, err
}

// browse visits the messages that are in a queue as it starts, up to most of them
// or the first error. It holds them until it ends, or it would meet them again, and
// then hands back those that are not to be removed.
//
// It must not use basic.get. A quorum queue of RabbitMQ 3.10 counts each get as a
// consumer, and when a channel with over 32 closes, it takes their messages back in
// an order that differs once the log is replayed after a restart. The logged
// acknowledgements then remove the wrong messages.
func (l *link) browse(ctx context.Context, name string, most int, visit func(amqp.Delivery) (remove bool, err error)) (err error) {
	var channels []*amqp.Channel
	largest := 1
	acknowledged := map[*amqp.Channel]bool{}
	defer func() {
		for _, ch := range channels {
			if acknowledged[ch] {
				err = cmp.Or(err, l.call(ctx, func() error { return flush(ch, name) }))
			}
			_ = l.call(ctx, ch.Close) // the end of the link hands them back too
		}
	}()
	// next visits up to n messages, and reports whether there may be more.
	next := func(n int) (more bool, err error) {
		var ch *amqp.Channel
		var batch []amqp.Delivery
		err = l.call(ctx, func() (err error) {
			if ch, err = l.conn.Channel(); err == nil {
				channels = append(channels, ch)
				batch, err = receive(ch, name, n)
			}
			return err
		})
		for i := 0; err == nil && i < len(batch); i++ {
			largest = max(largest, len(batch[i].Body))
			var remove bool
			if remove, err = visit(batch[i]); remove {
				acknowledged[ch], err = true, batch[i].Ack(false)
			}
		}
		return err == nil && len(batch) == n, err
	}

	// A queue that is still replaying its log after a restart gives too low a count.
	// Consuming goes through that log, so the count after it is right.
	more, err := next(1)
	if !more {
		return err
	}
	left, err := l.count(ctx, name)
	left = min(left, most-1)
	least := min(max(minBatch, left/maxBatches), math.MaxUint16)
	for size := 0; err == nil && more && left > 0; left -= size {
		size = max(least, min(2*size, usualBatch, usualBatchBytes/largest))
		more, err = next(min(size, left))
	}
	return err
}

// receive takes n messages from a queue, or fewer if it runs out.
func receive(ch *amqp.Channel, name string, n int) (batch []amqp.Delivery, err error) {
	const tag = "browse"
	look := func() (empty bool, err error) {
		q, err := ch.QueueDeclarePassive(name, true, false, false, false, nil)
		return q.Messages == 0, err
	}
	wasEmpty, err := look()
	if err != nil {
		return nil, err
	}
	if err := ch.Qos(n, 0, false); err != nil {
		return nil, err
	}
	deliveries, err := ch.Consume(name, tag, false, false, false, false, nil)
	if err != nil {
		return nil, err
	}
	patience := browsePatience
	if wasEmpty {
		patience = 0 // most queues are, and the looks alone give a message time to arrive
	}
	// Messages may be on their way when the queue first looks empty.
	for emptyLooks := 0; len(batch) < n && emptyLooks < 2; {
		select {
		case d, ok := <-deliveries:
			if !ok {
				return nil, amqp.ErrClosed
			}
			batch, emptyLooks, patience = append(batch, d), 0, browsePatience
		case <-time.After(patience):
			empty, err := look()
			if err != nil {
				return nil, err
			}
			if empty {
				emptyLooks++
			}
		}
	}
	if err := ch.Cancel(tag, false); err != nil {
		return nil, err
	}
	for d := range deliveries { // those that the client library still held
		batch = append(batch, d)
	}
	return batch, nil
}
