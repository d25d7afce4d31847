package rabbitmq

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rebound/rebound/queue"
)

// messageOf writes the headers anew each time. Were the broker's x-death header
// kept, it would take a second visit to a queue for a cycle.
func messageOf(e queue.Entry) amqp.Publishing {
	return amqp.Publishing{
		MessageId:    e.ID,
		DeliveryMode: amqp.Persistent,
		Body:         e.Request,
		Headers: amqp.Table{
			"lane":       strconv.Itoa(laneOf(e.Host)),
			"host":       e.Host,
			"added":      e.Added.UnixMicro(),
			"due":        e.Due.UnixMicro(),
			"deliveries": int64(e.Deliveries),
			"status":     int64(e.Status),
			"error":      e.Error,
		},
	}
}

// entryOf accepts any message, so that a stray one ends as a dead letter which
// can be listed and dropped.
func entryOf(d amqp.Delivery, state queue.State) queue.Entry {
	text := func(name string) string { s, _ := d.Headers[name].(string); return s }
	number := func(name string) int64 { n, _ := d.Headers[name].(int64); return n }
	e := queue.Entry{ID: d.MessageId, Host: text("host"), Request: d.Body, Added: time.UnixMicro(number("added"))}
	e.Progress = queue.Progress{State: state, Deliveries: int(number("deliveries")), Status: int(number("status")), Error: text("error")}
	if state == queue.Pending {
		e.Due = time.UnixMicro(number("due"))
	}
	if e.ID == "" {
		e.ID = fmt.Sprintf("stray-%.8x", sha256.Sum256(d.Body))
	}
	return e
}

// waitLeft returns how long a message that has reached a lane must still wait for
// due. That time was told by its publisher's clock, which may have been wrong or may
// be another than ours, so it stands only if it fits the wait that was meant.
func waitLeft(d amqp.Delivery, due, now time.Time) time.Duration {
	left := due.Sub(now)
	var least, most time.Duration // both 0 for one that came straight to its lane
	if expired, ok := expiryOf(d); ok {
		rest, ok := d.Headers["rest"].(int64)
		if !ok {
			return left
		}
		most = time.Duration(rest) * time.Microsecond
		least = most - max(now.Sub(expired), 0)
	}
	switch {
	case left > most+shortestWait:
		return most
	case left < least-time.Second:
		return least
	}
	return left
}

// expiryOf returns when the broker took d from a waiting queue, if it did.
func expiryOf(d amqp.Delivery) (time.Time, bool) {
	deaths, _ := d.Headers["x-death"].([]any)
	if len(deaths) == 0 {
		return time.Time{}, false
	}
	last, _ := deaths[0].(amqp.Table)
	at, ok := last["time"].(time.Time)
	return at, ok
}
