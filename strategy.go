package rebound

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/rebound/rebound/internal/flow"
	"github.com/rebound/rebound/internal/idemkey"
	"github.com/rebound/rebound/internal/method"
	"github.com/rebound/rebound/internal/neterr"
	"github.com/rebound/rebound/internal/retryafter"
	"github.com/rebound/rebound/internal/sendonce"
	"github.com/rebound/rebound/internal/timing"
)

// A Strategy says whether what an attempt met is worth another try. It sees
// every attempt that reached the base transport, successful ones too, and may
// abstain, which leaves the matter to the status codes and the error rules.
//
// That is all it decides. Whether the request is safe to repeat, whether its
// body can be sent again, and the limits on attempts and time still apply, so a
// Strategy cannot double a POST.
//
// It may read Attempt.Response.Body. That is a preview of the first 256 KiB,
// as far as they arrive within a second, and the caller still gets every byte.
// The preview of an event stream or an upgraded connection fails at once.
type Strategy func(Attempt) Decision

// A Decision is the answer of a [Strategy]. The zero value is no opinion.
type Decision struct {
	retry, stop bool
	ownWait     bool // wait takes the place of the back-off
	wait        time.Duration
}

// Retry decides to try again after the usual back-off.
func Retry() Decision { return Decision{retry: true} }

// RetryAfter decides to try again after d, in place of the back-off. A longer
// wait that the server asked for still holds.
func RetryAfter(d time.Duration) Decision { return Decision{retry: true, ownWait: true, wait: d} }

// Stop decides that the result of the attempt stands. A failure is still a
// failure to listeners, guards and the fallback.
func Stop() Decision { return Decision{stop: true} }

// WithStrategy sets the strategy. Nil removes one set at an earlier level.
func WithStrategy(s Strategy) Option {
	return Option{name: "WithStrategy", apply: func(p *policy) { p.strategy = s }}
}

// judge answers the first question about an attempt that was sent: is what it met
// transient? ctx is the attempt's context as the guards passed it on.
func (t *try) judge(ctx context.Context) {
	c, p := t.call, t.call.policy
	if t.Response != nil {
		t.judgeResponse()
	} else {
		t.judgeError(ctx)
	}
	if p.strategy != nil && t.Outcome != OutcomeAborted && t.Outcome != OutcomeRefused {
		t.show(func(a Attempt) { t.decision = p.strategy(a) })
	}
	if t.Stopped = t.decision.stop; t.decision.retry {
		t.Outcome = OutcomeTransient
	}

	const overloaded = 529 // which promises that the server did not act
	if !method.Safe(c.req.Method) && !t.unsent && t.Outcome != OutcomeRefused {
		t.MaybeApplied = t.Err != nil && !t.errorKind.BeforeRequest() || t.StatusCode >= 500 && t.StatusCode != overloaded ||
			t.StatusCode/100 == 2 && t.Outcome == OutcomeTransient
	}
}

func (t *try) judgeResponse() {
	c, resp := t.call, t.Response
	t.StatusCode, t.Outcome = resp.StatusCode, OutcomeAnswered
	status := resp.StatusCode
	switch {
	case status == http.StatusForbidden && retryafter.QuotaSpent(resp.Header):
		status = http.StatusTooManyRequests // as GitHub says it
	case status == http.StatusTooEarly && c.policy.allowWhen != nil:
		status = http.StatusRequestTimeout // so that NotApplied can act on it
	}
	transient := c.policy.statuses.Has(status) || c.policy.statuses.Has(resp.StatusCode)
	if status == http.StatusConflict && c.uncertain != nil && !transient {
		// A server that knows the key may still be working on our earlier attempt.
		_, transient = idemkey.Find(t.Request.Header)
	}
	if status < http.StatusBadRequest && !transient && c.policy.strategy == nil {
		return
	}
	switch retry, said := retryafter.ShouldRetry(resp.Header); {
	case said && !retry && transient:
		t.Outcome = OutcomePermanent
	case transient, retry && status >= http.StatusBadRequest:
		t.Outcome = OutcomeTransient
	}
	t.RetryAfter = retryafter.Wait(resp)
}

// meaningForHost sorts a result by what it says about the load on the host.
func meaningForHost(t *try) flow.Outcome {
	const cloudflareTimeout, overloaded = 524, 529
	switch status := t.StatusCode; {
	case t.Outcome == OutcomeAnswered:
		return flow.Answered
	case t.Outcome == OutcomeAborted && t.sent && t.call.callerGone() == ReasonDeadline:
		return flow.Expired
	case t.Outcome != OutcomeTransient:
		return flow.Unknown
	case status == http.StatusTooManyRequests, status == http.StatusForbidden && t.RetryAfter > 0:
		return flow.TooMany
	case status == http.StatusServiceUnavailable, status == overloaded:
		return flow.Busy
	case status == http.StatusGatewayTimeout, status == cloudflareTimeout, t.errorKind == neterr.Timeout:
		return flow.TimedOut
	}
	return flow.Failed
}

func (t *try) judgeError(ctx context.Context) {
	c := t.call
	if c.resume && errors.Is(t.Err, io.EOF) {
		t.Err = io.ErrUnexpectedEOF // a hang-up must not pass for the end of the body
	}
	t.Err = neterr.Unmask(t.Err, t.Request)
	if t.errorKind = neterr.Of(t.Err); !t.bodyBroke {
		t.errorKind = neterr.OfSend(t.Err, sendonce.PoolOf(c.transport.base, t.Request), t.Request)
	}
	_, refused := errors.AsType[*RefusedError](t.Err) // by a rebound transport further in
	switch {
	case ctx.Err() != nil, c.callerGone() != "", t.errorKind == neterr.Withdrawn:
		t.Outcome = OutcomeAborted
	case refused:
		t.Outcome = OutcomeRefused
	case t.bodyFailed(), t.requestAtFault():
		t.Outcome = OutcomeAborted
	case t.errorLasts():
		t.Outcome = OutcomePermanent
	default:
		t.Outcome = OutcomeTransient
	}
}

// bodyFailed reports whether the error came from the request's own body.
func (t *try) bodyFailed() bool {
	c := t.call
	if own := t.upload.OwnError(); own != nil {
		if !errors.Is(t.Err, own) {
			t.Err = own
		}
		return true
	}
	// Reading the body again is worth it only if the answer can decide a retry.
	unexplained := t.errorKind == neterr.Other || t.errorKind == neterr.BadReply
	return unexplained && c.policy.mayRepeat(c.req) && c.body.Caused(t.Err, &t.upload, t.Request)
}

// requestAtFault reports whether no server at all would do better.
func (t *try) requestAtFault() bool {
	if inner, ok := errors.AsType[*Error](t.Err); ok {
		if reason := inner.Record.Reason; reason == ReasonPermanent || reason == ReasonInvalid {
			return true
		}
	}
	if resp := neterr.ResponseIn(t.Err); resp != nil {
		return !t.call.policy.statuses.Has(resp.StatusCode)
	}
	return t.errorKind == neterr.Invalid || errors.Is(t.Err, sendonce.ErrNoResult)
}

// errorLasts reports whether this server would give the error again.
func (t *try) errorLasts() bool {
	switch t.errorKind {
	case neterr.UnknownName: // one that has worked is being changed, and was not mistyped
		_, answered := t.call.transport.hosts.Version(t.Request.URL)
		return !answered
	case neterr.Garbled: // the first time, it may have been another request's answer
		return t.previous != nil && t.previous.errorKind == neterr.Garbled
	}
	return t.errorKind.Permanent()
}

// decide returns how long to wait before the attempt after last, or why there will
// be none. It does no I/O.
func (c *call) decide(last *try) (time.Duration, Reason) {
	if stop := c.veto(last); stop != "" {
		return 0, stop
	}
	wait := max(c.backoff(last), last.RetryAfter, 0)
	switch untilDeadline := c.untilDeadline(); {
	case last.RetryAfter > c.policy.maxRetryAfter:
		return 0, ReasonRetryAfter
	case wait >= untilDeadline && untilDeadline != timing.Forever:
		return 0, ReasonDeadline
	case wait > c.untilMaxElapsed():
		return 0, ReasonElapsed
	}
	return max(wait, retryafter.Spread(last.RetryAfter, c.timeLeft()-last.RetryAfter-last.Duration)), ""
}

// veto returns the first reason, other than time, not to follow last with a retry.
func (c *call) veto(last *try) Reason {
	if last.Outcome == OutcomeAnswered {
		return ReasonAnswered
	}
	if gone := c.callerGone(); gone != "" {
		return gone
	}
	switch {
	case last.errorKind == neterr.Withdrawn:
		return ReasonCanceled
	case last.Outcome == OutcomeRefused:
		return ReasonRefused
	case last.Stopped:
		return ReasonStrategy
	case last.Outcome == OutcomeAborted, last.Outcome == OutcomePermanent && (!last.elsewhere || last.Err == nil):
		return ReasonPermanent // a server that says not to retry speaks for its replicas too
	case last.retriedFurtherIn():
		return ReasonNested
	case c.attemptsLeft() <= 0:
		return ReasonAttempts
	case !last.safeToRepeat():
		return ReasonUnsafe
	case !c.body.Replayable():
		return ReasonBody
	}
	return ""
}

// safeToRepeat answers the second question: may the request be sent again after t?
func (t *try) safeToRepeat() bool {
	p := t.call.policy
	// What a server turned away is resent within its attempt, unless only the hooks can make
	// its body again.
	needsHooks := t.upload.Replaced() && neterr.Unprocessed(t.Err)
	safe := t.unsent && t.repeatUnsent || needsHooks || p.permission(t.call.req) != ""
	if !safe && p.allowWhen != nil {
		t.show(func(a Attempt) { safe = p.allowWhen(a) })
	}
	return safe
}

// retriedFurtherIn reports whether another rebound transport has already spent
// retries or its budget on t. Stacked layers must not multiply.
func (t *try) retriedFurtherIn() bool {
	inner := recordIn(t.Response, t.Err)
	return inner != nil && (len(inner.Attempts) > 1 || inner.Reason == ReasonBudget)
}

// backoff returns our own part of the wait after last.
func (c *call) backoff(last *try) time.Duration {
	switch {
	case last.decision.ownWait:
		return last.decision.wait
	case last.elsewhere:
		return 0
	}
	return c.policy.backoff(c.retries + 1)
}
