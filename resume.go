package rebound

import (
	"math"
	"net/http"
	"slices"

	"github.com/rebound/rebound/internal/flow"
	"github.com/rebound/rebound/internal/ranges"
	"github.com/rebound/rebound/internal/respbody"
	"github.com/rebound/rebound/internal/spool"
	"github.com/rebound/rebound/internal/timing"
)

// WithResume says whether the answer to a GET that breaks midway goes on from where it
// stopped. It is on by default. The reader gets the exact bytes of one response, or an
// error. A break is treated as a failed first attempt, so any progress renews the limits
// on attempts and elapsed time.
//
// With a strong ETag or, with no ETag, a Last-Modified at least a second before its Date,
// only the rest is asked for. Without, a body of up to 64 MiB is asked for again, and must
// begin with the bytes already delivered. A live stream is never continued.
//
// The rest is asked for with Range and If-Range, then with Range alone, and then by
// sending the original request and skipping what has been read. The last serves a signed
// Range, and a body that net/http unzipped. A way that is refused uses up no attempt. The
// validator, encoding, length and Content-Range of each piece are checked.
//
// A second copy must have the same status, length, encoding, Content-Type, ETag,
// Last-Modified and Link, and a body with no length is fetched again only once. The caller
// keeps the first response's other headers. If one of them must agree with the body, as an
// API's own cursor might, use [WithBufferedResponse].
//
// If a link from a redirect is refused, the GETs that led to it are sent again. Each must
// lead to the same origin as before. If the link has a new path, or the validator is a
// date, the response is checked as a second copy is.
//
// A live stream is an event stream, NDJSON with no length, or a body with neither length
// nor validator that brings less than 64 KiB a second or takes over 10 seconds. The break of
// an HTTP/1 response with neither a length nor chunks looks like its end, as in net/http.
func WithResume(on bool) Option {
	return Option{name: "WithResume", apply: func(p *policy) { p.resume = on }}
}

// watchForBreak wraps the body of resp if it could go on after a break, or else if a
// listener would want to hear of one. sent is req as its attempt sent it.
func (p *policy) watchForBreak(req, sent *http.Request, resp *http.Response) {
	if p.resume && p.maxAttempts > 1 && ranges.Wrap(req, resp, downloads{p}) {
		return
	}
	if slices.ContainsFunc(p.listeners, func(l Listener) bool { return l.OnAttempt != nil || l.OnGiveUp != nil }) {
		respbody.OnBreak(req.Context(), sent, resp, nil, func(err error) { p.reportBreak(req, err) })
	}
}

// reportBreak tells the listeners of a download that cannot go on, as they are told of one
// that tried to.
func (p *policy) reportBreak(req *http.Request, err error) {
	c := newCall(p, req, timing.Now())
	c.resume = true
	broken := newTry(c, 1, nil)
	broken.Outcome, broken.Err = OutcomeTransient, err
	broken.addToHistory()
	c.conclude(broken, ReasonPermanent)
}

// downloads is the [ranges.Origin] of the bodies that come under one policy.
type downloads struct{ policy *policy }

func (d downloads) NewRetrier() ranges.Retrier {
	return &download{Transport: d.policy.transport, policy: d.policy}
}

func (d downloads) Lost(req *http.Request, broke error) {
	if !respbody.CallerCaused(req.Context(), req, broke) {
		d.policy.reportBreak(req, broke)
	}
}

// A download is the [ranges.Retrier] that takes the breaks of one body to the retry loop.
type download struct {
	*Transport
	policy *policy
	call   *call // the retries since the last progress
	answer *try  // the latest of them that was answered
}

func (d *download) Begin(req *http.Request) spool.Limit {
	d.call = newCall(d.policy, req, timing.Now())
	d.call.resume = true
	return d.policy.memory
}

func (d *download) Retry(req *http.Request, broke error) (*http.Response, error) {
	c := d.callWith(req)
	if c.callerGone() != "" {
		return nil, broke
	}
	return d.retry(c.enter(Attempt{Err: broke}, c.elapsed()), broke)
}

// Instead costs no attempt and no back-off: the host is well, and the question is another.
func (d *download) Instead(req *http.Request, why error) (*http.Response, error) {
	c := d.callWith(req)
	switch {
	case d.answer.Stopped:
		return nil, d.fail(d.answer, ReasonStrategy, why)
	case c.untilMaxElapsed() <= 0:
		return nil, d.fail(d.answer, ReasonElapsed, why)
	}
	d.Progress()
	c.policy = new(*c.policy)
	c.policy.maxAttempts = min(c.policy.maxAttempts, math.MaxInt-1) + 1
	if stop := c.wait(d.answer, 0); stop != "" {
		return nil, d.fail(d.answer, stop, why)
	}
	defer d.answer.discard()
	return d.retry(c.attempt(d.answer), why)
}

// GiveUp counts as a failure, so that a host whose second copies never fit is soon asked
// for few.
func (d *download) GiveUp(why error) error {
	d.call.turns.flow.Done(flow.Result{Outcome: flow.Failed})
	return d.fail(d.answer, ReasonPermanent, why)
}

// Progress is when a piece counts as an answer. Its header does not, or a host that
// cuts every body would pay for all the retries.
func (d *download) Progress() { d.call.turns.flow.Done(flow.Result{Outcome: flow.Answered}) }

func (d *download) callWith(req *http.Request) *call {
	d.call.caller, d.call.req = req, req
	d.call.prepare()
	return d.call
}

func (d *download) retry(last *try, broke error) (*http.Response, error) {
	final, reason := d.call.retry(last)
	if reason != ReasonAnswered {
		return nil, d.fail(final, reason, broke)
	}
	final.keeper.HandOver()
	d.answer = final
	return final.Response, nil
}

// fail returns the reader's error, in which broke takes the place of a response.
func (d *download) fail(final *try, reason Reason, broke error) error {
	if final.discard(); final.Err == nil {
		final.Response, final.Err = nil, broke
	}
	return d.call.failure(final, d.call.conclude(final, reason))
}
