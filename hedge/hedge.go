// Package hedge cuts tail latency. When an attempt has had no response for a
// while it sends a copy, and the first good response wins.
//
// Only requests that read, such as GET and HEAD, are hedged unless Config.Writes
// is set, and never one that upgrades its connection or has trailers. The copy costs
// one of the call's attempts, and is not sent while the budget holds back calls to
// the host. Above a failover pool it goes to another endpoint.
// Listeners see it as an attempt with [rebound.Attempt.Hedge] set.
//
// A failure does not win while the other attempt is under way. Nor does any 4xx
// to a request that writes, since a 404, 409 or 412 may be the work of its twin.
// The loser is cancelled and closed before the call returns.
package hedge

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/field"
	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/method"
	"github.com/rebound/rebound/internal/race"
	"github.com/rebound/rebound/internal/timing"
)

// burst is how many hedges a host can save up, and starts with.
const burst = 10

// Config tunes a [Hedger]. The zero Config hedges at the 95th percentile.
type Config struct {
	// Delay is how long an attempt goes unanswered before a copy is sent. Beside
	// Percentile it is the least delay, and serves until there is a measurement.
	Delay time.Duration

	// Percentile, such as 0.95, takes the delay from the host's recent times to the
	// response headers, once there are 20 of them. It is never below a millisecond.
	Percentile float64

	// MaxShare limits the hedges to a share of the attempts that could be hedged,
	// beyond a reserve of 10 for each host. The default is 0.05.
	MaxShare float64

	// Writes also hedges the writes that are safe to repeat, such as a PUT or a keyed
	// POST. The copy that loses may still be applied, even after the caller's next write.
	// Use it only where that does no harm, as on a route whose POSTs are searches.
	Writes bool
}

// A Hedger is a [rebound.Guard] that sends copies of slow attempts. It is safe
// for concurrent use, runs no goroutine while idle and needs no closing.
type Hedger struct {
	cfg   Config
	hosts *hostkey.Table[host]
}

type entry = hostkey.Entry[host]

type host struct {
	tokens    float64
	latencies *histogram // nil with a fixed delay

	attempts, hedges, wins int64

	// These lock the entry. They are kept so that attempts do not allocate them.
	allow func() bool
	ended func(sent, won bool)
}

func (s *host) init(lock sync.Locker, percentile float64) {
	s.tokens = burst
	if percentile > 0 {
		s.latencies = &histogram{percentile: percentile}
	}
	s.allow = func() bool {
		lock.Lock()
		defer lock.Unlock()
		if s.tokens < 1 {
			return false
		}
		s.tokens--
		return true
	}
	s.ended = func(sent, won bool) {
		lock.Lock()
		defer lock.Unlock()
		if !sent {
			s.tokens++
			return
		}
		if s.hedges++; won {
			s.wins++
		}
	}
}

// New returns a hedger for [rebound.WithGuard].
func New(cfg Config) (*Hedger, error) {
	err := errors.Join(
		field.NotNegative("Delay", cfg.Delay),
		field.Share("Percentile", cfg.Percentile),
		field.Share("MaxShare", cfg.MaxShare),
	)
	if err != nil {
		return nil, fmt.Errorf("hedge: %w", err)
	}
	if cfg.Delay == 0 {
		cfg.Percentile = cmp.Or(cfg.Percentile, 0.95)
	}
	cfg.MaxShare = cmp.Or(cfg.MaxShare, 0.05)
	hosts := hostkey.NewTable(func(e *entry) { e.State.init(e, cfg.Percentile) }, func(*host) hostkey.Worth { return hostkey.Spare })
	return &Hedger{cfg: cfg, hosts: hosts}, nil
}

// Stage returns [rebound.StageHedge].
func (*Hedger) Stage() rebound.Stage { return rebound.StageHedge }

// Name returns "hedge".
func (*Hedger) Name() string { return rebound.StageHedge.String() }

// String sums up the settings in one line, with the defaults filled in.
func (h *Hedger) String() string {
	delay := h.cfg.Delay.String()
	if h.cfg.Percentile > 0 {
		delay = fmt.Sprintf("p%.4g or at least %v", 100*h.cfg.Percentile, max(h.cfg.Delay, leastDelay))
	}
	text := fmt.Sprintf("a copy after %s, for up to %.4g%% of attempts", delay, 100*h.cfg.MaxShare)
	if h.cfg.Writes {
		text += ", writes too"
	}
	return text
}

// Send implements [rebound.Guard].
func (h *Hedger) Send(req *http.Request, next rebound.Next) rebound.Attempt {
	if !method.Safe(req.Method) && !h.cfg.Writes || !next.CanHedge() || !race.Copyable(req) {
		return next.Send(req)
	}
	e := h.hosts.Lock(req.URL)
	e.State.attempts++
	e.State.tokens = min(e.State.tokens+h.cfg.MaxShare, burst)
	delay := h.delay(&e.State)
	e.Unlock()

	if h.cfg.Percentile == 0 {
		return e.State.run(req, next, delay)
	}
	began := timing.Now()
	a := e.State.run(req, next, delay)
	if a.Outcome == rebound.OutcomeAnswered {
		// If the copy won, the first attempt would have taken at least this long,
		// which is all that a percentile at the delay needs to know.
		took := timing.Now() - began
		e.Lock()
		e.State.latencies.add(took)
		e.Unlock()
	}
	return a
}

// run sends req, and a copy if there is a delay and the host has a hedge saved up.
func (s *host) run(req *http.Request, next rebound.Next, delay time.Duration) rebound.Attempt {
	if delay == 0 {
		return next.Send(req)
	}
	return next.SendWithCopy(req, delay, s.allow, s.ended)
}

// delay returns zero while there is none yet.
func (h *Hedger) delay(s *host) time.Duration {
	if s.latencies == nil {
		return h.cfg.Delay
	}
	return max(h.cfg.Delay, s.latencies.estimate)
}

// Status is the hedging of one host.
type Status struct {
	Host  string
	Delay time.Duration // zero until there is a measurement

	// Attempts counts those that could be hedged, Hedges the copies that were sent,
	// and Wins the copies whose good response came first.
	Attempts, Hedges, Wins int64
}

// Hosts returns the hedging of each host that h remembers, in order of host.
func (h *Hedger) Hosts() []Status {
	return hostkey.Snapshot(h.hosts, func(e *entry) Status {
		s := &e.State
		return Status{Host: e.Host, Delay: h.delay(s), Attempts: s.attempts, Hedges: s.hedges, Wins: s.wins}
	})
}
