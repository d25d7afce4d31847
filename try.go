package rebound

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/rebound/rebound/internal/access"
	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/method"
	"github.com/rebound/rebound/internal/neterr"
	"github.com/rebound/rebound/internal/readahead"
	"github.com/rebound/rebound/internal/replay"
	"github.com/rebound/rebound/internal/respbody"
	"github.com/rebound/rebound/internal/reuse"
	"github.com/rebound/rebound/internal/sendonce"
	"github.com/rebound/rebound/internal/watchdog"
)

// A try is an attempt as the loop knows it: what users are shown, and what the loop
// needs to send it and to decide on the next. The goroutine that sends it owns it
// until it is returned.
type try struct {
	Attempt
	call     *call
	previous *try // the failure before it, if any

	plan    *reuse.Plan
	upload  replay.Upload
	keeper  readahead.Keeper
	claimed atomic.Bool // its permission to send has been used
	sent    bool        // it reached the base transport

	errorKind   neterr.Kind
	bodyBroke   bool // Err is from the body of a response
	decision    Decision
	failedInRow int // at its host, counting itself

	// What the guards have told the loop.
	elsewhere    bool
	repeatUnsent bool
	leases       *respbody.Lease
}

func newTry(c *call, number int, previous *try) *try {
	t := &try{call: c, previous: previous, keeper: readahead.Keeper{Memory: c.policy.memory}}
	t.Number, t.Request, t.Route, t.Resume, t.origin = number, c.req, c.policy.route, c.resume, t
	return t
}

// send is the innermost step of an attempt, past every guard.
func (t *try) send(req *http.Request) {
	c, p := t.call, t.call.policy
	t.Request, t.Outcome, t.Err = req, OutcomeAborted, context.Canceled // if the call ends first
	c.history.put(&t.Attempt)

	watch, ctx := watchdog.New(req.Context(), p.timeouts)
	var base http.RoundTripper
	var out *http.Request
	err := t.prepareRequest(ctx)
	if err == nil {
		out, base, err = t.forWire()
	}
	if t.Err = err; err != nil {
		watch.End()
		t.Elapsed = c.elapsed()
		t.addToHistory()
		return
	}

	sender := sendonce.Sender{Base: base, Hosts: c.transport.hosts}
	sender.Prove = !method.Safe(req.Method) && (t.repeatUnsent || p.allowWhen != nil || p.timeouts.Connect > 0)
	if replay.Has(t.Request) {
		sender.Upload = &t.upload
	}
	began := c.elapsed()
	t.plan = c.transport.conns.Plan(t.Request, p.maxIdle, t.repeatUnsent && p.permission(c.req) == "")
	resp, unsent, err := t.plan.Send(&sender, watch.Start(out))
	access.Conceal(resp, out, t.Request)
	t.Response, t.Err = watch.Finish(resp, err)
	t.unsent = unsent
	if t.Response != nil && t.worthBuffering() {
		t.Response, t.Err = t.keeper.Buffer(t.Response, p.bufferUpTo)
		t.bodyBroke = t.Err != nil
	}
	t.end(req.Context(), began)
}

// prepareRequest makes t.Request ready for the wire, on a copy if anything must change.
func (t *try) prepareRequest(ctx context.Context) (err error) {
	c, req := t.call, t.Request
	hooked := len(c.policy.hooks) > 0
	switch {
	case hooked:
		trailer := req.Trailer // never cloned here: its values may be set as the body streams
		req = req.WithContext(ctx)
		req.Trailer = nil
		req = req.Clone(ctx)
		req.Trailer = trailer
	case c.body != nil || c.policy.timeouts != watchdog.Timeouts{}:
		req = req.WithContext(ctx)
	}
	t.Request = req

	if !t.Hedge {
		c.body.CutOffBefore(t.Number)
	}
	if t.upload, err = c.body.Attach(req, t.Number, hooked); err != nil {
		return err
	}
	if hooked {
		err = t.runHooks()
	}
	if t.previous != nil && err == nil {
		t.previous.keeper.FreeConnection() // only now is it sure that it will not be returned
	}
	return err
}

// noteConnection tells the transport what t, which is judged, says about the connections
// to its host.
func (t *try) noteConnection() {
	result := reuse.Nothing
	switch {
	case t.errorKind == neterr.Timeout, t.Err != nil && t.call.callerGone() == ReasonDeadline:
		result = reuse.Silent
	case t.Outcome != OutcomeTransient && t.Err != nil:
	case t.errorKind == neterr.Broken, t.errorKind == neterr.HungUp:
		result = reuse.Broke
	case t.Outcome == OutcomeTransient && t.StatusCode >= 500:
		result = reuse.Failed
	case t.Err == nil:
		result = reuse.Answered
	}
	t.failedInRow = 1
	if last := t.previous; last != nil && hostkey.SameOrigin(t.Request.URL, last.Request.URL) {
		t.failedInRow += last.failedInRow
	}
	t.call.transport.conns.Note(t.Request.URL, t.plan, result, t.failedInRow)
}

// worthBuffering reports whether a break in the response's body could be retried.
func (t *try) worthBuffering() bool {
	c, p := t.call, t.call.policy
	return p.bufferUpTo > 0 && !c.resume && p.maxAttempts > 1 && !p.statuses.Has(t.Response.StatusCode) &&
		p.permission(c.req) != "" && !c.body.Streaming()
}

// end times, judges and records a result of the base transport.
func (t *try) end(ctx context.Context, began time.Duration) {
	t.claimed.Store(true)
	t.sent = true
	t.call.sends.Add(1)
	t.Elapsed = t.call.elapsed()
	t.Duration = t.Elapsed - began
	t.judge(ctx)
	t.noteConnection()
	t.addToHistory()
}

// addToHistory adds t, which has ended, to the history, and tells the listeners.
func (t *try) addToHistory() {
	c := t.call
	c.history.put(&t.Attempt)
	for _, l := range c.policy.listeners {
		if l.OnAttempt != nil {
			t.show(func(a Attempt) { l.OnAttempt(c.caller.Context(), a) })
		}
	}
}

// public returns the attempt with nothing of the loop's in it.
func (t *try) public() Attempt {
	a := t.Attempt
	a.origin = nil
	return a
}

// show gives the attempt to a user's function, with a preview for its response.
func (t *try) show(to func(Attempt)) {
	a := t.public()
	if a.Response == nil {
		to(a)
		return
	}
	preview := t.keeper.Preview(t.Response)
	a.Response = &preview.Response
	to(a)
	if resp := preview.End(); resp != t.Response { // never once it is held, when hedges share it
		t.Response = resp
	}
}

// hold keeps the response fit to return, and frees what it occupies. That includes the
// guards' slots, which the next attempt may have to wait for.
func (t *try) hold() {
	t.Response = t.keeper.Hold(t.Response, t.call.timeLeft())
	t.leases.End()
}

// discard closes the response of t, which may be nil.
func (t *try) discard() {
	if t != nil {
		respbody.Discard(t.Response)
	}
}
