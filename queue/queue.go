package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/dial"
)

const maxConcurrency = 10_000

// Config tunes a [Queue]. Zero fields take their defaults.
type Config struct {
	// Transport sends the requests, and decides which are safe to repeat and which
	// failures are transient. The default has default options and its own pool.
	Transport *rebound.Transport

	// Backoff gives the waits between deliveries. The default starts at a second
	// and doubles up to four hours, each wait times a random 0.8 to 1.2.
	Backoff rebound.Backoff

	// MaxDeliveries is how many failed deliveries make a dead letter. The default
	// is 33, which takes about three days on the default schedule.
	MaxDeliveries int

	// Timeout limits one delivery. The default is a minute.
	Timeout time.Duration

	// Concurrency limits the deliveries of one worker at a time, and so its sockets.
	// The default is 2,048, or half of the process's limit on open files if that is
	// less. The most is 10,000. Their requests may also take no more than 1 GiB together.
	//
	// It is mostly room for hosts that hang, which need about one slot each. Once a
	// host has been silent for a second it cannot have the last quarter, and one that
	// has not been tried cannot have the last sixteenth. So with a value below the
	// number of such hosts, they wait for each other's timeouts, and the rest wait
	// too until a new worker has tried them.
	Concurrency int

	// PerHost limits the deliveries of one worker to one host at a time. Busy hosts
	// share about twice as many. The default is 32, or half of Concurrency if that
	// is set.
	PerHost int

	// OnResult is told the outcome of each try, from many goroutines. It runs
	// before the outcome is stored, so a crash can repeat one but not hide it.
	OnResult func(context.Context, Result)

	// Logger is told when a worker has trouble with the store, which it rides out.
	// The default is silence.
	Logger *slog.Logger
}

// A Queue stores requests and delivers them. It is safe for concurrent use, and
// needs no closing. Nothing is delivered until [Queue.Work] runs, in this process
// or in another with the same store.
type Queue struct {
	store     Store
	cfg       Config
	transport atomic.Pointer[rebound.Transport]
}

// New returns a queue on store, which remains the caller's to close.
func New(store Store, cfg Config) (*Queue, error) {
	switch {
	case store == nil:
		return nil, errors.New("queue: the store is nil")
	case cfg.MaxDeliveries < 0:
		return nil, fmt.Errorf("queue: MaxDeliveries is %d, and cannot be negative", cfg.MaxDeliveries)
	case cfg.Timeout < 0:
		return nil, fmt.Errorf("queue: Timeout is %v, and cannot be negative", cfg.Timeout)
	case cfg.Concurrency < 0 || cfg.Concurrency > maxConcurrency:
		return nil, fmt.Errorf("queue: Concurrency is %d, and must be from 1 to %d", cfg.Concurrency, maxConcurrency)
	case cfg.PerHost < 0 || cfg.PerHost > maxConcurrency:
		return nil, fmt.Errorf("queue: PerHost is %d, and must be from 1 to %d", cfg.PerHost, maxConcurrency)
	}
	if cfg.Transport == nil {
		cfg.Transport = rebound.NewTransport(rebound.NewPool())
	}
	if cfg.Backoff == nil {
		cfg.Backoff = rebound.Exponential(time.Second, 2).Cap(4 * time.Hour).Jitter(0.2)
	}
	if cfg.OnResult == nil {
		cfg.OnResult = func(context.Context, Result) {}
	}
	cfg.MaxDeliveries = cmp.Or(cfg.MaxDeliveries, 33)
	cfg.Timeout = cmp.Or(cfg.Timeout, time.Minute)
	cfg.PerHost = cmp.Or(cfg.PerHost, (cfg.Concurrency+1)/2, 32)
	// With no socket left, deliveries to healthy hosts would fail, and so would the store.
	cfg.Concurrency = cmp.Or(cfg.Concurrency, min(2048, dial.FileLimit()/2))
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	q := &Queue{store: store, cfg: cfg}
	q.SetTransport(cfg.Transport)
	return q, nil
}

// SetTransport replaces [Config.Transport] with t, which must not be nil, as after
// a change of configuration. Deliveries under way finish on the old one.
func (q *Queue) SetTransport(t *rebound.Transport) { q.transport.Store(t) }
