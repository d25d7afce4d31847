// Package ratelimit paces the attempts to each host, and pauses them all when
// the host answers one with 429 and a time to come back.
//
// Every attempt counts, retries and hedges too. One that is early waits for its
// turn. If the turn is later than Config.MaxWait, or leaves no time for an answer
// before the deadline of the call, the attempt is refused at once, with a
// [rebound.RefusedError] that holds [ErrLimited] or [ErrPaused] and says when to
// come back. A caller who leaves costs no turn. A hedge never waits.
//
// Turns go in order of arrival. But if callers have been hanging up after a second, say,
// those who have waited nearly that long are passed over for the newest. With no rate set,
// the calls that waited out a pause of 10 seconds are spread over the next 2.
package ratelimit

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/evidence"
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

	// Key says whose quota a request spends, such as a tenant's. Each key has its own rate
	// and pauses at each host. It may be a secret, since only a hash of it is kept. Key sees
	// the request before any hook, and must not change it. By default all share one quota.
	Key func(*http.Request) string
}

// A State says whether a host is paused. Listeners get it as [rebound.Change.State].
type State string

// The states of a host.
const (
	Running State = "running"
	Paused  State = "paused"
)

// A Limiter is a [rebound.Guard] with a token bucket for each host. It is safe
// for concurrent use, runs no goroutine while idle and needs no closing.
type Limiter struct {
	cfg     Config
	quotas  *hostkey.Table[quota]
	hashKey maphash.Seed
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
	return &Limiter{cfg: cfg, hashKey: maphash.MakeSeed(), quotas: hostkey.NewTable(func(e *entry) {
		e.State.entry = e
		e.State.bucket = rate.NewLimiter(cmp.Or(rate.Limit(cfg.PerSecond), rate.Inf), cfg.Burst)
	}, (*quota).worth)}, nil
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
	if l.cfg.Key != nil {
		pace += ", for each key"
	}
	return fmt.Sprintf("%s; waits up to %v; a 429 pauses up to %v", pace, l.cfg.MaxWait, l.cfg.MaxPause)
}

// Send implements [rebound.Guard].
func (l *Limiter) Send(req *http.Request, next rebound.Next) rebound.Attempt {
	var key uint64
	if l.cfg.Key != nil {
		key = maphash.String(l.hashKey, l.cfg.Key(req))
	}
	e := l.quotas.LockPart(req.URL, key)
	q := &e.State
	var waited, retryAfter time.Duration
	var err error
	if !q.goNow() {
		began := time.Now()
		retryAfter, err = l.awaitTurn(q, req, next)
		waited = time.Since(began)
	}
	resumed := err == nil && q.paused && !q.resumeAt.After(time.Now())
	if resumed {
		q.paused = false
	}
	e.Unlock()
	if err != nil {
		return next.Refuse(req, err, retryAfter)
	}
	if resumed {
		next.Report(e.Host, string(Running))
	}

	a := next.Send(req)
	switch found := q.judge.Weigh(req, next, &a); {
	case found.Verdict == evidence.Throttled && a.RetryAfter > 0:
		l.pause(req, key, next, min(a.RetryAfter, l.cfg.MaxPause))
	case found.Verdict == evidence.None && waited > 0:
		e.Lock()
		q.line.Abandoned(req, waited, a.Duration)
		e.Unlock()
	}
	return a
}

// pause looks the quota up again, since the table may have forgotten it meanwhile.
func (l *Limiter) pause(req *http.Request, key uint64, next rebound.Next, d time.Duration) {
	e := l.quotas.LockPart(req.URL, key)
	news := !e.State.paused
	e.State.pause(d)
	e.Unlock()
	if news {
		next.Report(e.Host, string(Paused))
	}
}

// awaitTurn returns when the attempt may go, or why it may not and when to come back.
func (l *Limiter) awaitTurn(q *quota, req *http.Request, next rebound.Next) (time.Duration, error) {
	switch ctx := req.Context(); {
	case !next.IsHedge() && q.await(req, min(l.cfg.MaxWait, q.judge.Patience(req, next))), ctx.Err() != nil:
		return 0, ctx.Err()
	case q.resumeAt.After(time.Now()):
		return q.untilTurn(), ErrPaused
	}
	return q.untilTurn(), ErrLimited
}

// Status is the limit of one host.
type Status struct {
	Host       string
	State      State
	Tokens     float64       // attempts that the rate would let through at once
	Waiting    int           // attempts that wait for their turn
	RetryAfter time.Duration // what is left of a pause
}

// Hosts returns the limit of each host that l remembers, in order of host. With
// Config.Key there is one for each key of a host, and it does not say which.
func (l *Limiter) Hosts() []Status {
	return hostkey.Snapshot(l.quotas, func(e *entry) Status {
		q, now := &e.State, time.Now()
		s := Status{Host: e.Host, State: Running, Tokens: max(q.bucket.TokensAt(now)-float64(q.line.Len()), 0), Waiting: q.waiting()}
		if q.resumeAt.After(now) {
			s.State, s.RetryAfter = Paused, q.resumeAt.Sub(now)
		}
		return s
	})
}
