// Package ratelimit paces the attempts to each host, and pauses them all when
// the host answers one with 429 and a time to come back.
//
// Every attempt counts, retries and hedges too. One that is early waits for its
// turn. If the turn is later than the deadline of the call or Config.MaxWait, the
// attempt is refused at once, with a [rebound.RefusedError] that holds
// [ErrLimited] or [ErrPaused] and says when to come back. A hedge never waits.
package ratelimit

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/field"
	"github.com/rebound/rebound/internal/hostkey"
)

// The reasons in the [rebound.RefusedError] of a limiter.
var (
	ErrLimited = errors.New("the rate limit has no turn in time")
	ErrPaused  = errors.New("the host has asked for a pause")
)

// Config tunes a [Limiter]. Zero fields take their defaults.
type Config struct {
	// PerSecond is how many attempts each host gets in a second; 0.5 is one in two
	// seconds. By default there is no limit, and only the pauses apply.
	PerSecond float64

	// Burst is how many attempts may go at once after a quiet time. It needs
	// PerSecond. The default is 1, which spaces all attempts evenly.
	Burst int

	// MaxWait is the longest that an attempt waits. The default is one minute.
	MaxWait time.Duration

	// MaxPause caps the pause that one response can bring about. The default is one hour.
	MaxPause time.Duration
}

// A State says whether a host is paused. Listeners get it as [rebound.Change.State].
type State string

// The states of a host.
const (
	Running State = "running"
	Paused  State = "paused"
)

// A Limiter is a [rebound.Guard] with a token bucket for each host. It is safe
// for concurrent use, starts no goroutine and needs no closing.
type Limiter struct {
	cfg   Config
	hosts *hostkey.Table[host]
}

type entry = hostkey.Entry[host]

type host struct {
	bucket   *rate.Limiter
	resumeAt time.Time
	paused   bool // as far as the listeners know
	waiting  int
}

// New returns a limiter for [rebound.WithGuard].
func New(cfg Config) (*Limiter, error) {
	err := errors.Join(
		field.NotNegative("PerSecond", cfg.PerSecond),
		field.NotNegative("Burst", cfg.Burst),
		field.NotNegative("MaxWait", cfg.MaxWait),
		field.NotNegative("MaxPause", cfg.MaxPause),
	)
	if err == nil && cfg.Burst > 0 && cfg.PerSecond == 0 {
		err = field.Errorf("Burst", "is set without %s, so there is no limit", field.Name("PerSecond"))
	}
	if err != nil {
		return nil, fmt.Errorf("ratelimit: %w", err)
	}
	cfg.Burst = cmp.Or(cfg.Burst, 1)
	cfg.MaxWait = cmp.Or(cfg.MaxWait, time.Minute)
	cfg.MaxPause = cmp.Or(cfg.MaxPause, time.Hour)
	return &Limiter{cfg: cfg, hosts: hostkey.NewTable(func(e *entry) {
		e.State.bucket = rate.NewLimiter(cmp.Or(rate.Limit(cfg.PerSecond), rate.Inf), cfg.Burst)
	}, (*host).worth)}, nil
}

// Stage returns [rebound.StageRateLimit].
func (*Limiter) Stage() rebound.Stage { return rebound.StageRateLimit }

// Name returns "ratelimit".
func (*Limiter) Name() string { return rebound.StageRateLimit.String() }

// String sums up the settings in one line, with the defaults filled in.
func (l *Limiter) String() string {
	pace := "any rate"
	if l.cfg.PerSecond > 0 {
		pace = fmt.Sprintf("%v per second in bursts of %d", l.cfg.PerSecond, l.cfg.Burst)
	}
	return fmt.Sprintf("%s; waits up to %v; a 429 pauses up to %v", pace, l.cfg.MaxWait, l.cfg.MaxPause)
}

// Send implements [rebound.Guard].
func (l *Limiter) Send(req *http.Request, next rebound.Next) rebound.Attempt {
	e := l.hosts.Lock(req.URL)
	retryAfter, err := l.awaitTurn(e, req, next)
	resumed := err == nil && e.State.paused
	if resumed {
		e.State.paused = false
	}
	e.Unlock()
	if err != nil {
		return next.Refuse(req, err, retryAfter)
	}
	if resumed {
		next.Report(e.Host, string(Running))
	}

	a := next.Send(req)
	spentQuota := a.StatusCode == http.StatusForbidden && a.Outcome == rebound.OutcomeTransient
	if (a.StatusCode == http.StatusTooManyRequests || spentQuota) && a.RetryAfter > 0 {
		l.pause(req, next, min(a.RetryAfter, l.cfg.MaxPause))
	}
	return a
}

// awaitTurn returns when the attempt may go, or why it may not and when to come
// back. e is locked, except during the wait.
func (l *Limiter) awaitTurn(e *entry, req *http.Request, next rebound.Next) (time.Duration, error) {
	h, ctx := &e.State, req.Context()
	began := time.Now()
	for now := began; ; {
		turn := h.bucket.ReserveN(h.earliest(now), 1)
		wait := turn.DelayFrom(now)
		if wait == 0 {
			return 0, nil
		}
		if next.IsHedge() || wait > l.cfg.MaxWait-now.Sub(began) || wait >= next.TimeLeft() {
			turn.CancelAt(h.earliest(now))
			if h.resumeAt.After(now) {
				return wait, ErrPaused
			}
			return wait, ErrLimited
		}

		h.waiting++
		e.Unlock()
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
		e.Lock()
		h.waiting--

		now = time.Now()
		if ctx.Err() != nil {
			turn.CancelAt(h.earliest(now))
			return 0, ctx.Err()
		}
		if !h.resumeAt.After(now) {
			return 0, nil
		}
		// A pause began during the wait. A new turn keeps the pace when it ends.
	}
}

func (l *Limiter) pause(req *http.Request, next rebound.Next, d time.Duration) {
	e := l.hosts.Lock(req.URL)
	h := &e.State
	news := !h.paused
	h.resumeAt, h.paused = h.earliest(time.Now().Add(d)), true
	e.Unlock()
	if news {
		next.Report(e.Host, string(Paused))
	}
}

// earliest returns t, or the end of the pause if that is later. The bucket is
// given no other times, since it gains tokens twice if time goes back.
func (h *host) earliest(t time.Time) time.Time {
	if h.resumeAt.After(t) {
		return h.resumeAt
	}
	return t
}

func (h *host) worth() hostkey.Worth {
	now := time.Now()
	switch {
	case h.waiting > 0:
		return hostkey.Held
	case h.resumeAt.After(now), h.bucket.TokensAt(now) < float64(h.bucket.Burst()):
		return hostkey.Wanted
	}
	return hostkey.Spare
}

// Status is the limit of one host.
type Status struct {
	Host       string
	State      State
	Tokens     float64       // attempts that the rate would let through at once
	Waiting    int           // attempts that wait for their turn
	RetryAfter time.Duration // what is left of a pause
}

// Hosts returns the limit of each host that l remembers, in order of host.
func (l *Limiter) Hosts() []Status {
	return hostkey.Snapshot(l.hosts, func(e *entry) Status {
		h, now := &e.State, time.Now()
		s := Status{Host: e.Host, State: Running, Tokens: max(h.bucket.TokensAt(now), 0), Waiting: h.waiting}
		if h.resumeAt.After(now) {
			s.State, s.RetryAfter = Paused, h.resumeAt.Sub(now)
		}
		return s
	})
}
