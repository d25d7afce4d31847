// Package bulkhead limits the attempts in flight to each host, so that one slow
// host cannot tie up all of a program's goroutines, connections and memory.
//
// An attempt holds a slot until its response body has been read to the end or
// closed, or its context has ended. A call holds none during its back-off.
//
// An attempt that finds no free slot waits in a queue, first come first served.
// If the queue is full, or the wait runs out, it is refused with a
// [rebound.RefusedError] that holds [ErrFull]. A hedge never waits.
package bulkhead

import (
	"cmp"
	"container/list"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/field"
	"github.com/rebound/rebound/internal/hostkey"
)

// ErrFull is the reason in the [rebound.RefusedError] of a bulkhead.
var ErrFull = errors.New("too many requests are in flight")

// NoQueue as Config.MaxQueue refuses at once when no slot is free.
const NoQueue = -1

// Config tunes a [Bulkhead]. Zero fields take their defaults.
type Config struct {
	// MaxInFlight is the number of slots for each host. The default is 100.
	MaxInFlight int

	// MaxQueue is how many attempts may wait for a slot of one host, or [NoQueue].
	// The default is 1,000.
	MaxQueue int

	// MaxWait is the longest that an attempt waits. The default is five seconds.
	MaxWait time.Duration
}

// A State says whether a host has been refusing. Listeners get it as
// [rebound.Change.State].
type State string

// A host is Full from its first refusal until an attempt finds at least half of
// the slots free, so that a host at its limit does not flood the listeners.
const (
	Free State = "free"
	Full State = "full"
)

// A Bulkhead is a [rebound.Guard] with slots for each host. It is safe for
// concurrent use, runs no goroutine while idle and needs no closing.
type Bulkhead struct {
	cfg   Config
	hosts *hostkey.Table[host]
}

type entry = hostkey.Entry[host]

// A host has a queue only while all of its slots are taken.
type host struct {
	state    State
	inFlight int
	queue    list.List // of chan struct{}, closed to hand over a slot
	release  func()    // locks, and frees a slot; kept so that attempts do not allocate it
}

// New returns a bulkhead for [rebound.WithGuard].
func New(cfg Config) (*Bulkhead, error) {
	err := errors.Join(field.NotNegative("MaxInFlight", cfg.MaxInFlight), field.NotNegative("MaxWait", cfg.MaxWait))
	if cfg.MaxQueue < NoQueue {
		err = errors.Join(err, field.Errorf("MaxQueue", "is %d, and must be a positive number, or %d for no queue", cfg.MaxQueue, NoQueue))
	}
	if err != nil {
		return nil, fmt.Errorf("bulkhead: %w", err)
	}
	cfg.MaxInFlight = cmp.Or(cfg.MaxInFlight, 100)
	cfg.MaxQueue = cmp.Or(cfg.MaxQueue, 1000)
	cfg.MaxWait = cmp.Or(cfg.MaxWait, 5*time.Second)
	return &Bulkhead{cfg: cfg, hosts: hostkey.NewTable(initHost, (*host).worth)}, nil
}

func initHost(e *entry) {
	e.State.state = Free
	e.State.release = func() {
		e.Lock()
		defer e.Unlock()
		e.State.passSlotOn()
	}
}

// Stage returns [rebound.StageBulkhead].
func (*Bulkhead) Stage() rebound.Stage { return rebound.StageBulkhead }

// Name returns "bulkhead".
func (*Bulkhead) Name() string { return rebound.StageBulkhead.String() }

// String sums up the settings in one line, with the defaults filled in.
func (b *Bulkhead) String() string {
	if b.cfg.MaxQueue == NoQueue {
		return fmt.Sprintf("%d in flight; no queue", b.cfg.MaxInFlight)
	}
	return fmt.Sprintf("%d in flight; %d more wait up to %v", b.cfg.MaxInFlight, b.cfg.MaxQueue, b.cfg.MaxWait)
}

// Send implements [rebound.Guard].
func (b *Bulkhead) Send(req *http.Request, next rebound.Next) rebound.Attempt {
	e := b.hosts.Lock(req.URL)
	h := &e.State
	err := b.acquire(e, req, next)
	before := h.state
	switch {
	case errors.Is(err, ErrFull) && !next.IsHedge():
		h.state = Full
	case err == nil && h.inFlight-1 <= b.cfg.MaxInFlight/2:
		h.state = Free
	}
	after := h.state
	e.Unlock()

	if after != before {
		next.Report(e.Host, string(after))
	}
	if err != nil {
		return next.Refuse(req, err, 0)
	}
	return next.SendHolding(req, h.release)
}

// acquire takes a slot. e is locked, except during the wait.
func (b *Bulkhead) acquire(e *entry, req *http.Request, next rebound.Next) error {
	h, ctx := &e.State, req.Context()
	if h.inFlight < b.cfg.MaxInFlight {
		h.inFlight++
		return nil
	}
	if h.queue.Len() >= b.cfg.MaxQueue || next.IsHedge() {
		return ErrFull
	}

	patience := min(b.cfg.MaxWait, next.TimeLeft())
	served := make(chan struct{})
	place := h.queue.PushBack(served)
	e.Unlock()
	select {
	case <-served:
	case <-ctx.Done():
	case <-time.After(patience):
	}
	e.Lock()

	select {
	case <-served: // perhaps just as the wait ended
		err := ctx.Err()
		if err != nil {
			h.passSlotOn()
		}
		return err
	default:
		h.queue.Remove(place)
		return cmp.Or(ctx.Err(), ErrFull)
	}
}

// passSlotOn gives a slot to the first in the queue, or else frees it.
func (h *host) passSlotOn() {
	if h.queue.Len() == 0 {
		h.inFlight--
	} else if served, ok := h.queue.Remove(h.queue.Front()).(chan struct{}); ok {
		close(served)
	}
}

func (h *host) worth() hostkey.Worth {
	if h.inFlight > 0 {
		return hostkey.Held
	}
	return hostkey.Spare
}

// Status is the slots of one host.
type Status struct {
	Host     string
	State    State
	InFlight int // slots that are taken
	Waiting  int // attempts in the queue
}

// Hosts returns the slots of each host that b remembers, in order of host.
func (b *Bulkhead) Hosts() []Status {
	return hostkey.Snapshot(b.hosts, func(e *entry) Status {
		return Status{Host: e.Host, State: e.State.state, InFlight: e.State.inFlight, Waiting: e.State.queue.Len()}
	})
}
