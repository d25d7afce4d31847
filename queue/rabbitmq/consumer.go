package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rebound/rebound/queue"
)

const (
	// A window is usually this many messages. It is wider where the claims of a large
	// worker would need over maxSubscriptions, which must stay below 32: see browse.
	usualWindow      = 128
	maxSubscriptions = 16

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
	claimed  time.Time // zero until then
	stalled  bool      // its delivery has outlasted patience
}

// A source is a queue that is consumed. The broker sends a window of its messages
// ahead, and the consumer chooses among them.
type source struct {
	name    string
	slow    bool
	credit  int // a window for each subscription
	held    int
	claimed int
	waiting []*message

	allowance int // how many more a slow lane may turn over for now
}

type consumer struct {
	store    *Store
	link     *link
	window   int
	ready    chan struct{}
	running  sync.WaitGroup // the subscriptions
	moving   sync.WaitGroup
	received atomic.Bool // since Empty last asked

	emptySince time.Time
	reviewed   time.Time
	served     map[string]uint64 // the last turn of each host that has messages waiting
	turn       uint64

	mu         sync.Mutex
	sources    []*source
	held       map[*message]struct{} // whether waiting, claimed or being moved
	slowUntil  map[string]time.Time
	quickUntil map[string]time.Time
	closing    bool
}

// Consume implements [queue.Store].
func (s *Store) Consume(ctx context.Context, capacity int) (queue.Consumer, error) {
	l, err := s.dial(ctx)
	if err != nil {
		return nil, s.explain(err)
	}
	c := &consumer{
		store: s, link: l, window: min(2*capacity, max(usualWindow, capacity/maxSubscriptions)),
		ready: make(chan struct{}, 1), held: map[*message]struct{}{},
		slowUntil: map[string]time.Time{}, quickUntil: map[string]time.Time{},
	}
	for lane := range lanes {
		c.sources = append(c.sources, &source{name: s.names.ready(lane)}, &source{name: s.names.slow(lane), slow: true})
	}
	s.consumers.Store(c, nil)
	err = l.call(ctx, func() error {
		err := l.Qos(c.window, 0, false)
		for i := 0; i < len(c.sources) && err == nil; i++ {
			err = c.subscribe(c.sources[i])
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
	src.credit += c.window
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
	c.received.Store(true)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held[m] = struct{}{}
	m.from.held++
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
	defer c.forget(m)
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

func (c *consumer) forget(m *message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.held, m)
	m.from.held--
	if !m.claimed.IsZero() {
		m.from.claimed--
	}
}

// holding returns the entries that the broker does not show, because c has them.
func (c *consumer) holding() (entries []queue.Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for m := range c.held {
		entries = append(entries, m.Entry)
	}
	return entries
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
	c.mu.Lock()
	empty := len(c.held) == 0
	c.mu.Unlock()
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
	c.store.consumers.Delete(c)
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
