// Package bulkhead limits the attempts in flight to each host, so that one slow
// host cannot tie up all of a program's goroutines, connections and memory.
//
// An attempt holds a slot until its response body has been read to the end or
// closed, or its context has ended. A call holds none during its back-off.
//
// An attempt that finds no free slot waits in a queue, first come first served,
// but for callers who are about to hang up as those before them did. If the queue is full,
// or the wait runs out, it is refused with a [rebound.RefusedError] that holds
// [ErrFull]. A hedge never waits.
//
// With Config.Adaptive, the bulkhead finds out how much each host can take.
package bulkhead

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/adaptive"
	"github.com/rebound/rebound/internal/field"
	"github.com/rebound/rebound/internal/hostkey"
)

// ErrFull is the reason in the [rebound.RefusedError] of a bulkhead.
var ErrFull = errors.New("too many requests are in flight")

// NoQueue as Config.MaxQueue refuses at once when no slot is free.
const NoQueue = -1

// Config tunes a [Bulkhead]. Zero fields take their defaults.
type Config struct {
	// MaxInFlight is the number of slots for each host. The default is 100, or
	// 10,000 with Adaptive.
	MaxInFlight int

	// MaxQueue is how many attempts may wait for a slot of one host, or [NoQueue].
	// The default is 1,000.
	MaxQueue int

	// MaxWait is the longest that an attempt waits. The default is five seconds.
	MaxWait time.Duration

	// Adaptive finds a limit for each host, from 1 up to MaxInFlight. It starts at 100, grows
	// while answers are quick, and falls when they slow down, fail or time out. It counts only
	// attempts that wait for their headers, and not those that later ones have long overtaken,
	// so long polls and streams leave room for short calls.
	//
	// The limit can double in the time of one answer. When answers take twice as long as usual
	// it falls to 50 to 70% of the attempts under way, and when they time out, to a quarter.
	// A cut that does not help is undone. If nothing moves at a full limit, up to four more
	// attempts pass each second.
	Adaptive bool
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

// New returns a bulkhead for [rebound.WithGuard].
func New(cfg Config) (*Bulkhead, error) {
	err := errors.Join(field.NotNegative("MaxInFlight", cfg.MaxInFlight), field.NotNegative("MaxWait", cfg.MaxWait))
	if cfg.MaxQueue < NoQueue {
		err = errors.Join(err, field.Errorf("MaxQueue", "is %d, and must be a positive number, or %d for no queue", cfg.MaxQueue, NoQueue))
	}
	if err != nil {
		return nil, fmt.Errorf("bulkhead: %w", err)
	}
	if cfg.Adaptive {
		cfg.MaxInFlight = cmp.Or(cfg.MaxInFlight, 10_000)
	}
	cfg.MaxInFlight = cmp.Or(cfg.MaxInFlight, 100)
	cfg.MaxQueue = cmp.Or(cfg.MaxQueue, 1000)
	cfg.MaxWait = cmp.Or(cfg.MaxWait, 5*time.Second)
	b := &Bulkhead{cfg: cfg}
	b.hosts = hostkey.NewTable(func(e *entry) { e.State.init(e, &b.cfg) }, (*host).worth)
	return b, nil
}

// Stage returns [rebound.StageBulkhead].
func (*Bulkhead) Stage() rebound.Stage { return rebound.StageBulkhead }

// Name returns "bulkhead".
func (*Bulkhead) Name() string { return rebound.StageBulkhead.String() }

// String sums up the settings in one line, with the defaults filled in.
func (b *Bulkhead) String() string {
	slots := fmt.Sprintf("%d in flight", b.cfg.MaxInFlight)
	if b.cfg.Adaptive {
		slots = "adaptive, up to " + slots
	}
	if b.cfg.MaxQueue == NoQueue {
		return slots + "; no queue"
	}
	return fmt.Sprintf("%s; %d more wait up to %v", slots, b.cfg.MaxQueue, b.cfg.MaxWait)
}

// Send implements [rebound.Guard].
func (b *Bulkhead) Send(req *http.Request, next rebound.Next) rebound.Attempt {
	e := b.hosts.Lock(req.URL)
	h := &e.State
	waited, err := h.acquire(req, next)
	before := h.state
	switch {
	case errors.Is(err, ErrFull) && !next.IsHedge():
		h.state = Full
	case err == nil && h.halfFree():
		h.state = Free
	}
	var f *adaptive.Flight
	if err == nil && h.limit != nil {
		f = h.limit.Begin()
	}
	after := h.state
	e.Unlock()

	if after != before {
		next.Report(e.Host, string(after))
	}
	switch {
	case err != nil:
		return next.Refuse(req, err, 0)
	case f == nil:
		return next.SendHolding(req, h.release)
	}
	return h.sendAndLearn(f, waited, req, next)
}

// Status is the slots of one host.
type Status struct {
	Host     string
	State    State
	InFlight int // slots that are taken
	Waiting  int // attempts in the queue
	Limit    int // what an adaptive bulkhead has found; zero for another
}

// Hosts returns the slots of each host that b remembers, in order of host.
func (b *Bulkhead) Hosts() []Status {
	return hostkey.Snapshot(b.hosts, func(e *entry) Status { return e.State.status() })
}
