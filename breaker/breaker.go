// Package breaker stops sending to a host that is failing, so that callers fail
// fast and the host has room to recover.
//
// Each host has a circuit. It is [Closed] while the host is well. When too many
// of the latest attempts have failed, or were slow, it is [Open], and requests are
// refused with a [rebound.RefusedError] that holds [ErrOpen] and says when to
// come back. After that time it is [HalfOpen]: a few probes pass, and either
// close it or open it again for twice as long.
//
// A refusal is not retried. Beneath a failover pool each endpoint has its own
// circuit, and a refused request moves to another endpoint.
//
// A failure is an error, a response that the transport would retry, a body that
// breaks, gRPC's UNAVAILABLE, or an attempt that hangs until its caller's deadline
// when the host has lately answered much sooner. A 429, a cancelled or refused attempt,
// a timeout caused by the caller's slow upload and any 500 after a call's first count
// as neither success nor failure.
//
// A broken body does not count if the caller read it slowly, or if it was a live stream over
// 30 seconds old. A hang counts if it lasted 1.5 times the usual time for an answer, and
// there was an answer in the minute before it.
package breaker

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/evidence"
	"github.com/rebound/rebound/internal/field"
	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/readahead"
)

// ErrOpen is the reason in the [rebound.RefusedError] of a breaker.
var ErrOpen = errors.New("the circuit is open")

const maxWindow = 100_000

// Config tunes a [Breaker]. Zero fields take their defaults.
type Config struct {
	// FailureRate is the share of failures at which the circuit opens, up to 1.
	// The default is 0.8, since retries get most calls through to a host that fails
	// less often. Give a lower rate a larger Window, or bad luck will reach it.
	FailureRate float64

	// SlowCall is the time to the response headers beyond which an attempt is slow.
	// An attempt that is abandoned after that time is slow too. Time spent waiting for
	// the caller's upload is left out. By default no attempt is slow.
	SlowCall time.Duration

	// SlowRate is the share of slow attempts at which the circuit opens, up to 1.
	// It needs SlowCall. The default is 0.8.
	SlowRate float64

	// Window is how many of the latest attempts are judged, up to 100,000. The
	// default is 30, or MinCalls if that is more.
	Window int

	// WindowAge is how long an attempt stays in the window at most. Time spent
	// waiting for attempts that fail or are slow is left out, so that a caller who makes
	// one at a time fills the window too. The default is one minute.
	WindowAge time.Duration

	// MinCalls is how many attempts the window must hold before it is judged. The
	// default is 20, or Window if that is less.
	MinCalls int

	// OpenFor is how long the circuit stays open at first. The default is one second.
	OpenFor time.Duration

	// MaxOpenFor caps that time, which doubles whenever the probes fail. The default
	// is five seconds, or OpenFor if that is more.
	MaxOpenFor time.Duration

	// Probes is how many attempts a half-open circuit lets through. They are judged
	// by the same rates, as soon as the rest cannot change the verdict. The default is 5.
	Probes int

	// IsFailure says whether an attempt counts against its host. It cannot read
	// the response body, and is asked again, with the error, if that breaks. It is asked
	// about a 429, but not about the other attempts that count as neither.
	IsFailure func(rebound.Attempt) bool
}

func (c Config) withDefaults() (Config, error) {
	err := errors.Join(
		field.Share("FailureRate", c.FailureRate),
		field.NotNegative("SlowCall", c.SlowCall),
		field.Share("SlowRate", c.SlowRate),
		field.UpTo("Window", c.Window, maxWindow),
		field.NotNegative("WindowAge", c.WindowAge),
		field.UpTo("MinCalls", c.MinCalls, maxWindow),
		field.NotNegative("OpenFor", c.OpenFor),
		field.NotNegative("MaxOpenFor", c.MaxOpenFor),
		field.UpTo("Probes", c.Probes, maxWindow),
	)
	if err != nil {
		return c, err
	}
	if c.SlowRate > 0 && c.SlowCall == 0 {
		return c, field.Errorf("SlowRate", "is set without %s, which says what is slow", field.Name("SlowCall"))
	}
	c.FailureRate = cmp.Or(c.FailureRate, 0.8)
	c.SlowRate = cmp.Or(c.SlowRate, 0.8)
	c.Window = cmp.Or(c.Window, max(30, c.MinCalls))
	c.WindowAge = cmp.Or(c.WindowAge, time.Minute)
	c.MinCalls = cmp.Or(c.MinCalls, min(20, c.Window))
	c.OpenFor = cmp.Or(c.OpenFor, min(time.Second, cmp.Or(c.MaxOpenFor, time.Second)))
	c.MaxOpenFor = cmp.Or(c.MaxOpenFor, max(5*time.Second, c.OpenFor))
	c.Probes = cmp.Or(c.Probes, 5)
	switch {
	case c.MinCalls > c.Window:
		return c, field.Errorf("MinCalls", "is %d, which a %s of %d never holds", c.MinCalls, field.Name("Window"), c.Window)
	case c.OpenFor > c.MaxOpenFor:
		return c, field.Errorf("OpenFor", "is %v, which is more than the %s of %v", c.OpenFor, field.Name("MaxOpenFor"), c.MaxOpenFor)
	}
	return c, nil
}

// A State is the position of a circuit. Listeners get it as [rebound.Change.State].
type State string

// The states of a circuit.
const (
	Closed   State = "closed"
	Open     State = "open"
	HalfOpen State = "half_open"
)

// A Breaker is a [rebound.Guard] with a circuit for each host. It is safe for
// concurrent use, starts no goroutine and needs no closing.
type Breaker struct {
	cfg      Config
	circuits *hostkey.Table[circuit]
}

type entry = hostkey.Entry[circuit]

// New returns a breaker for [rebound.WithGuard].
func New(cfg Config) (*Breaker, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("breaker: %w", err)
	}
	b := &Breaker{cfg: cfg}
	b.circuits = hostkey.NewTable(func(e *entry) {
		e.State = circuit{cfg: &b.cfg, born: time.Now(), state: Closed}
	}, (*circuit).worth)
	return b, nil
}

// Stage returns [rebound.StageBreaker].
func (*Breaker) Stage() rebound.Stage { return rebound.StageBreaker }

// Name returns "breaker".
func (*Breaker) Name() string { return rebound.StageBreaker.String() }

// String sums up the settings in one line, with the defaults filled in.
func (b *Breaker) String() string {
	c := &b.cfg
	var slow string
	if c.SlowCall > 0 {
		slow = fmt.Sprintf(" or %.4g%% take over %v", 100*c.SlowRate, c.SlowCall)
	}
	return fmt.Sprintf("opens for %v to %v when %.4g%% fail%s, of the last %d attempts (at least %d) in %v; probes: %d",
		c.OpenFor, c.MaxOpenFor, 100*c.FailureRate, slow, c.Window, c.MinCalls, c.WindowAge, c.Probes)
}

// Send implements [rebound.Guard].
func (b *Breaker) Send(req *http.Request, next rebound.Next) rebound.Attempt {
	e := b.circuits.Lock(req.URL)
	c := &e.State
	before := c.state
	wait, era := c.admit(), c.era
	unlock(e, before, next)
	if wait > 0 {
		return next.Refuse(req, ErrOpen, wait)
	}

	a := next.Send(req)
	found := c.judge.Weigh(req, next, &a)
	r, counts := b.resultOf(&a, found)
	if found.Verdict == evidence.Success && !r.failed {
		b.watchBody(e, req, next, &a)
	}

	e.Lock()
	before = c.state
	switch {
	case c.era != era: // the circuit has moved on since it let a through
	case counts:
		c.record(r, a.Duration)
	default:
		c.returnProbe()
	}
	unlock(e, before, next)
	return a
}

// unlock also tells the listeners if the state is no longer what it was before.
func unlock(e *entry, before State, next rebound.Next) {
	after := e.State.state
	e.Unlock()
	if after != before {
		next.Report(e.Host, string(after))
	}
}

func (b *Breaker) resultOf(a *rebound.Attempt, found evidence.Finding) (r result, counts bool) {
	r.slow = b.cfg.SlowCall > 0 && found.Took > b.cfg.SlowCall
	switch {
	case found.Verdict == evidence.None:
		return r, r.slow
	case found.Verdict == evidence.Repeated:
		return r, false
	case b.cfg.IsFailure != nil:
		shown := *a
		shown.Response = readahead.WithoutBody(a.Response)
		r.failed = b.cfg.IsFailure(shown)
		return r, true
	}
	r.failed = found.Verdict == evidence.Failure
	return r, found.Verdict != evidence.Throttled
}

// watchBody takes back the success of a if its body breaks.
func (b *Breaker) watchBody(e *entry, req *http.Request, next rebound.Next, a *rebound.Attempt) {
	if a.Response.Body == http.NoBody {
		return
	}
	sent, number, route := a.Request, a.Number, a.Route
	evidence.WatchBody(req, a, func(err error) {
		broken := rebound.Attempt{Number: number, Request: sent, Route: route, Err: err, Outcome: rebound.OutcomeTransient, Resume: true}
		if b.cfg.IsFailure == nil || b.cfg.IsFailure(broken) {
			e.Lock()
			before := e.State.state
			e.State.recordBreak()
			unlock(e, before, next)
		}
	})
}

// Status is the circuit of one host.
type Status struct {
	Host  string
	State State

	// Calls, Failures and Slow count the attempts being judged: those in the window,
	// or the probes that have ended. They are zero while the circuit is open.
	Calls, Failures, Slow int

	// RetryAfter is what is left of the open time. The circuit stays open after
	// that, until a request arrives to probe with.
	RetryAfter time.Duration
}

// Hosts returns the circuit of each host that b remembers, in order of host.
func (b *Breaker) Hosts() []Status {
	return hostkey.Snapshot(b.circuits, func(e *entry) Status {
		c := &e.State
		s, w := Status{Host: e.Host, State: c.state}, c.window // a copy: an attempt under way may yet stop its clock
		switch c.state {
		case Closed:
			w.expire(c.now() - w.stopped - b.cfg.WindowAge)
		case Open:
			s.RetryAfter = c.left()
		}
		s.Calls, s.Failures, s.Slow = w.calls, w.failures, w.slow
		return s
	})
}
