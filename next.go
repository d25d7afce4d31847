package rebound

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/rebound/rebound/internal/method"
	"github.com/rebound/rebound/internal/race"
	"github.com/rebound/rebound/internal/respbody"
)

// Next is what lies beneath a [Guard], and the permission to send one attempt.
type Next struct {
	try   *try
	depth int // guards passed
}

// Send passes req to the next guard, or sends it. After a result of
// [OutcomeRefused] it may be called again, for another server. After any other,
// the permission is used up and a second Send fails.
func (n Next) Send(req *http.Request) Attempt {
	t, guards := n.try, n.try.call.policy.guards
	if t.claimed.Load() || n.depth == len(guards) && t.claimed.Swap(true) {
		return n.misused(req, "sent one attempt twice")
	}
	if n.depth == len(guards) {
		t.send(req)
		return t.Attempt
	}

	n.depth++
	a := n.guard().Send(req, n)
	if !n.produced(a) {
		if a.Response != nil && a.Response.Body != nil {
			respbody.Discard(a.Response)
		}
		if t.claimed.Load() && t.Response != a.Response {
			t.discard()
		}
		return n.misused(req, "returned a result that Next did not produce")
	}
	return a
}

// produced reports whether a came from this permission or a hedge beside it, and is
// as it came. A refusal does not stand for an attempt that was sent after all.
func (n Next) produced(a Attempt) bool {
	t := a.origin
	return t != nil && t.call == n.try.call && t.previous == n.try.previous &&
		a.Response == t.Response && a.StatusCode == t.StatusCode && a.Outcome == t.Outcome && (a.Err == nil) == (t.Err == nil) &&
		(t.Outcome != OutcomeRefused || t.claimed.Load() || t.Number != n.try.Number || !n.try.claimed.Load())
}

// SendHolding is Send for a guard that has taken something for the attempt, such as a
// slot. It calls release once: when the attempt has failed or panicked, when its
// response body has ended or been closed, when the context of req has ended, or when
// the call begins to wait for a retry.
func (n Next) SendHolding(req *http.Request, release func()) (a Attempt) {
	defer func() {
		if a.origin == nil {
			release()
			return
		}
		a.origin.leases = respbody.NewLease(req.Context(), a.Response, release, a.origin.leases)
	}()
	return n.Send(req)
}

// Refuse ends the attempt unsent, with a [*RefusedError] around why. retryAfter
// is when to come back, or zero if the guard cannot tell.
func (n Next) Refuse(req *http.Request, why error, retryAfter time.Duration) Attempt {
	g := n.guard()
	t := n.unsent(req, OutcomeRefused, &RefusedError{Guard: g.name, Stage: g.stage, Host: req.URL.Host, RetryAfter: retryAfter, Err: why})
	t.RetryAfter = retryAfter
	return t.Attempt
}

// misused ends the attempt with an error that names the guard at fault. If something was
// sent, the record keeps what became of that.
func (n Next) misused(req *http.Request, how string) Attempt {
	t := n.unsent(req, OutcomeAborted, fmt.Errorf("the guard %s %s", n.guard().name, how))
	t.claimed.Store(n.try.claimed.Load())
	return t.Attempt
}

// unsent returns a result that leaves the permission as it is.
func (n Next) unsent(req *http.Request, outcome Outcome, err error) *try {
	t := newTry(n.try.call, n.try.Number, n.try.previous)
	t.Request, t.Outcome, t.Err, t.Hedge, t.Elapsed = req, outcome, err, n.try.Hedge, t.call.elapsed()
	return t
}

// RetryElsewhere tells the loop that the guard will send the attempt after this one to
// another server. That attempt needs no back-off, and may follow a permanent error.
func (n Next) RetryElsewhere() { n.try.elsewhere = true }

// AllowUnsent lets the loop retry the request, whatever its method, if this attempt turns
// out to be [NeverSent]. It is for a guard with other servers to try, and comes before Send.
func (n Next) AllowUnsent() { n.try.repeatUnsent = true }

// HasStage reports whether the call has a guard at stage s.
func (n Next) HasStage(s Stage) bool {
	return slices.ContainsFunc(n.try.call.policy.guards, func(g placedGuard) bool { return g.stage == s })
}

// Base returns the base transport, for requests of the guard's own, such as health checks.
// They pass no guard, hook or listener, and are not retried. It may be kept after the call.
func (n Next) Base() http.RoundTripper {
	t := n.try.call.transport
	return n.try.call.policy.access.Over(&t.named, t.base)
}

// CanHedge reports whether the request may be in flight twice, and the call has
// an attempt left for that.
func (n Next) CanHedge() bool {
	c := n.try.call
	return c.policy.permission(c.req) != "" && c.attemptsLeft() > 0 && c.body.Replayable()
}

// Hedge asks for the permission to send a copy beside the attempt under way. It
// is given on the terms of a retry, and costs an attempt. It is not given while the
// [Budget] holds back calls to the host.
func (n Next) Hedge() (Next, bool) {
	c := n.try.call
	if !n.CanHedge() || c.timeLeft() <= 0 || !c.turns.flow.MayCopy() {
		return Next{}, false
	}
	granted := c.granted.Load()
	if int(granted) >= c.policy.maxAttempts || !c.granted.CompareAndSwap(granted, granted+1) {
		return Next{}, false
	}
	n.try = newTry(c, int(granted)+1, n.try.previous)
	n.try.Hedge = true
	return n, true
}

// GiveBack returns a permission from [Next.Hedge] with which nothing was sent,
// so that the call keeps that attempt for a retry.
func (n Next) GiveBack() {
	if t := n.try; t.Hedge && !t.claimed.Swap(true) {
		t.call.granted.CompareAndSwap(int64(t.Number), int64(t.Number)-1)
	}
}

// SendWithCopy is Send with a hedge: if delay passes with no result and allow agrees, it
// sends a copy, and the first good response wins. A failure does not win while the other
// attempt is under way. The loser is cancelled and closed before it returns.
//
// ended follows each true from allow, and says what became of the copy. Both run on
// another goroutine. A request that [Next.CanHedge] rules out gets no copy, and nor does
// one that upgrades its connection or has trailers.
func (n Next) SendWithCopy(req *http.Request, delay time.Duration, allow func() bool, ended func(sent, won bool)) Attempt {
	if !n.CanHedge() || !race.Copyable(req) {
		return n.Send(req)
	}
	kept := race.Run(req, delay, &twins{first: n, allow: allow, ended: ended})
	kept.Attempt.RetryAfter = kept.RetryAfter
	return kept.Attempt
}

// twins are the [race.Rules] of [Next.SendWithCopy].
type twins struct {
	first, second Next
	allow         func() bool
	ended         func(sent, won bool)
}

func (t *twins) Send(req *http.Request) race.Result[Attempt]     { return t.first.sendInRace(req) }
func (t *twins) SendCopy(req *http.Request) race.Result[Attempt] { return t.second.sendInRace(req) }

func (t *twins) AllowCopy() (granted bool) {
	if !t.allow() {
		return false
	}
	if t.second, granted = t.first.Hedge(); !granted {
		t.ended(false, false)
	}
	return granted
}

func (t *twins) CopyEnded(a Attempt, won bool) {
	t.second.GiveBack()
	t.ended(a.Outcome != OutcomeRefused, won)
}

func (n Next) sendInRace(req *http.Request) race.Result[Attempt] {
	a := n.Send(req)
	// A 404, 409 or 412 to a request that writes may be the work of its twin.
	doubtful := a.StatusCode >= 500 || a.StatusCode == http.StatusTooManyRequests || a.StatusCode >= 400 && !method.Safe(req.Method)
	return race.Result[Attempt]{
		Attempt: a, Response: a.Response, MaybeApplied: a.MaybeApplied, RetryAfter: a.RetryAfter,
		Good:    a.Outcome == OutcomeAnswered && !doubtful,
		Reached: a.Outcome != OutcomeRefused && a.Outcome != OutcomeAborted,
	}
}

// TimeLeft is how long the attempt may wait before the deadline of the call, or
// [WithMaxElapsed], forbids it to start.
func (n Next) TimeLeft() time.Duration { return n.try.call.timeLeft() }

// Number is the number of this attempt, counting from 1.
func (n Next) Number() int { return n.try.Number }

// IsHedge reports whether this attempt came from [Next.Hedge].
func (n Next) IsHedge() bool { return n.try.Hedge }

// Attempts returns the attempts that the call has sent, as in a [Record], those
// still under way included. The RetryAfter of each is what is left of it.
func (n Next) Attempts() []Attempt {
	c := n.try.call
	attempts, now := c.history.snapshot(), c.elapsed()
	for i := range attempts {
		a := &attempts[i]
		a.RetryAfter = max(a.RetryAfter-(now-a.Elapsed), 0)
	}
	return attempts
}

// Report tells the listeners of the call that host has entered a state. Do not
// hold a lock while calling it.
func (n Next) Report(host, state string) {
	g := n.guard()
	n.try.call.announce(Change{Guard: g.name, Stage: g.stage, Host: host, State: state})
}

// guard returns the guard that holds n.
func (n Next) guard() *placedGuard { return &n.try.call.policy.guards[n.depth-1] }
