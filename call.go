package rebound

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rebound/rebound/internal/neterr"
	"github.com/rebound/rebound/internal/replay"
	"github.com/rebound/rebound/internal/sendonce"
	"github.com/rebound/rebound/internal/spent"
	"github.com/rebound/rebound/internal/spool"
	"github.com/rebound/rebound/internal/tag"
	"github.com/rebound/rebound/internal/timing"
	"github.com/rebound/rebound/internal/watchdog"
)

// A call is the state of one RoundTrip that failed or needs a feature. It owns the
// request body, and each response until it returns one. The loop's goroutine alone
// changes it, apart from the last three fields.
type call struct {
	transport *Transport
	policy    *policy
	caller    *http.Request // as given; never changed
	req       *http.Request // what each attempt starts from
	body      *replay.Body
	start     time.Duration
	resume    bool // it asks for the rest of a download

	retries   int  // waits so far: the place in the back-off schedule
	uncertain *try // the latest earlier write that may have been applied
	turns     turns

	granted atomic.Int64 // the highest attempt number given out
	sends   atomic.Int64 // attempts that reached the base transport
	history history
}

func newCall(p *policy, req *http.Request, start time.Duration) *call {
	c := &call{transport: p.transport, policy: p, caller: req, req: req, start: start}
	c.turns = turns{call: c, flow: p.flow.Begin(p.access.Charged(req))}
	return c
}

// prepare does what must happen once, before the first attempt.
func (c *call) prepare() {
	p := c.policy
	if p.innerOptions != nil {
		c.req = c.req.WithContext(&override{Context: c.req.Context(), options: p.innerOptions})
	}
	c.req = p.withKey(c.req)
	if earlier, ok := appliedBeforeRedirect(c.req); ok {
		c.uncertain = newTry(c, earlier.Number, nil)
		c.uncertain.Attempt = earlier
	}
	c.body = replay.New(c.req, replay.Limits{
		InMemory: p.bodyMemory, Memory: p.memory, Total: spool.Limit{Max: p.bodyTotal, Used: &c.transport.recorded},
		MayRepeat: p.mayRepeat(c.req), ForHooks: len(p.hooks) > 0,
	})
}

// attempt makes the next attempt, which has its turn, through the guards. last may be nil.
func (c *call) attempt(last *try) (t *try) {
	defer func() { c.turns.report(t) }()
	next := Next{try: newTry(c, int(c.granted.Add(1)), last)}
	next.try.Waited = c.turns.latest.Waited
	a := c.turns.send(next)
	t = a.origin
	t.Err, t.RetryAfter = a.Err, a.RetryAfter // which guards may change
	if !t.claimed.Load() {
		t.addToHistory()
	}
	if last != nil {
		last.previous = nil // or an endless call would keep every try
	}
	return t
}

// enter is the loop's door for a result that came about outside it: that of a first
// attempt sent as it came, or a break in a download. It takes the number of the latest
// attempt. began is when that started, from the start of the call.
func (c *call) enter(result Attempt, began time.Duration) *try {
	c.granted.CompareAndSwap(0, 1)
	t := newTry(c, int(c.granted.Load()), nil)
	t.Response, t.Err, t.unsent = result.Response, result.Err, result.unsent
	t.bodyBroke = c.resume
	t.end(c.req.Context(), began)
	c.turns.report(t)
	return t
}

func (c *call) elapsed() time.Duration { return timing.Now() - c.start }

func (c *call) attemptsLeft() int { return c.policy.maxAttempts - int(c.granted.Load()) }

// timeLeft is the time in which another attempt may still start.
func (c *call) timeLeft() time.Duration { return min(c.untilDeadline(), c.untilMaxElapsed()) }

func (c *call) untilDeadline() time.Duration {
	if deadline, ok := c.req.Context().Deadline(); ok {
		return time.Until(deadline)
	}
	return timing.Forever
}

func (c *call) untilMaxElapsed() time.Duration {
	if c.policy.maxElapsed > 0 {
		return c.policy.maxElapsed - c.elapsed()
	}
	return timing.Forever
}

// callerGone says whether the caller has cancelled or run out of time.
// http.Client.Timeout sets both a deadline and Request.Cancel, which race, so
// the context's error alone is not enough.
func (c *call) callerGone() Reason {
	if errors.Is(c.req.Context().Err(), context.Canceled) {
		return ReasonCanceled
	}
	if c.untilDeadline() <= 0 {
		return ReasonDeadline
	}
	select {
	case <-timing.LegacyCancel(c.req):
		return ReasonCanceled
	default:
		return ""
	}
}

// announce tells the listeners that a guard or the budget sees a host differently.
func (c *call) announce(change Change) {
	change.Route = c.policy.route
	for _, l := range c.policy.listeners {
		if l.OnChange != nil {
			l.OnChange(c.caller.Context(), change)
		}
	}
}

// finish turns the end of the loop into what RoundTrip returns.
func (c *call) finish(final *try, reason Reason) (resp *http.Response, err error) {
	defer func() {
		if resp != final.Response {
			final.discard()
			c.body.Finish(&final.upload, nil)
			return
		}
		final.keeper.HandOver()
		c.body.Finish(&final.upload, resp)
	}()
	if reason == ReasonAnswered {
		return c.answer(final), nil
	}
	return c.giveUp(final, reason)
}

func (c *call) answer(final *try) *http.Response {
	var record Record
	worthKeeping := c.granted.Load() > 1 || c.turns.waited > 0 || !c.policy.plainAnswer(final.Response)
	if worthKeeping || slices.ContainsFunc(c.policy.listeners, func(l Listener) bool { return l.OnDone != nil }) {
		record = c.conclude(final, ReasonAnswered)
	}
	resp := final.Response // only now, since a listener's preview may replace it
	c.policy.watchForBreak(c.caller, final.Request, resp)
	if worthKeeping {
		tag.Attach(resp, c.caller, record)
	} else {
		restoreRequest(resp, c.caller)
	}
	return resp
}

func (c *call) giveUp(final *try, reason Reason) (resp *http.Response, err error) {
	fallsBack := c.policy.fallback != nil && reason != ReasonCanceled
	if fallsBack {
		final.hold() // the fallback may need the connection
	}
	record := c.conclude(final, reason)
	if resp = final.Response; resp == nil || reason == ReasonCanceled {
		resp, err = nil, c.failure(final, record)
	}
	if fallsBack {
		resp, err = c.policy.fallback.run(c.caller, record, &final.keeper, err)
	}
	if resp != nil {
		tag.Attach(resp, c.caller, record)
	}
	return resp, err
}

// restoreRequest puts the caller's request in place of the attempt's copy, unless that
// carries the record of a transport further in.
func restoreRequest(resp *http.Response, caller *http.Request) {
	if recordIn(resp, nil) == nil {
		resp.Request = caller
	}
}

// conclude makes the record of the call, and tells the listeners.
func (c *call) conclude(final *try, reason Reason) Record {
	record := Record{Attempts: c.history.snapshot(), Reason: reason, Elapsed: c.elapsed(), Waited: c.turns.waited, WaitedFor: c.turns.waitedFor}
	if inner := recordIn(final.Response, final.Err); inner != nil && len(record.Attempts) == 1 && len(inner.Attempts) > 1 {
		record.Attempts, record.Reason = inner.Attempts, inner.Reason
	}
	for _, l := range c.policy.listeners {
		if l.OnGiveUp != nil && reason != ReasonAnswered {
			final.show(func(a Attempt) { record.Final = a; l.OnGiveUp(c.caller.Context(), record) })
		}
		if l.OnDone != nil && !c.resume {
			final.show(func(a Attempt) { record.Final = a; l.OnDone(c.caller.Context(), record) })
		}
	}
	if record.Final = final.public(); record.Exhausted() {
		spent.Mark(c.caller.Context())
	}
	return record
}

// failure returns the error of a call that ends with no response.
func (c *call) failure(final *try, record Record) error {
	failure := &Error{Record: record, err: final.Err}
	if inner, ok := final.Err.(*Error); ok { //nolint:errorlint // Only a direct one says nothing more.
		failure.err = inner.err
	}
	ctx := c.req.Context()
	switch c.callerGone() {
	case ReasonCanceled:
		failure.gone = []error{context.Canceled, context.Cause(ctx)}
	case ReasonDeadline:
		failure.gone = []error{context.DeadlineExceeded, context.Cause(ctx)}
	}

	_, ourTimeout := final.Err.(watchdog.Error) //nolint:errorlint // The watch returns it bare.
	switch {
	case failure.gone != nil && final.Outcome != OutcomeAborted: // the caller left during a wait
		failure.err = failure.gone[0]
	case final.sent && !ourTimeout && c.sends.Load() == 1:
		return final.Err // as without rebound, for code that compares it or asserts its type
	case c.metOnlyASentinel(record):
		return final.Err
	}
	return failure
}

// metOnlyASentinel reports whether a pool gave each attempt the same error value from the
// user's own dialer or connection. That value is there to be compared.
func (c *call) metOnlyASentinel(record Record) bool {
	sentinel := neterr.Sentinel(record.Final.Err)
	return sentinel != nil && record.Reason == ReasonAttempts && sendonce.PoolOf(c.transport.base, c.req) != nil &&
		!slices.ContainsFunc(record.Attempts, func(a Attempt) bool { return !errors.Is(a.Err, sentinel) })
}
