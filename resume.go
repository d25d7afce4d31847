package rebound

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/rebound/rebound/internal/flow"
	"github.com/rebound/rebound/internal/ranges"
	"github.com/rebound/rebound/internal/respbody"
	"github.com/rebound/rebound/internal/timing"
)

// WithResume says whether a download that breaks midway goes on from where it
// stopped. It is on by default.
//
// It applies to the answer to a GET that has a strong ETag or, with no ETag, a
// Last-Modified at least a second before its Date. The reader gets the exact
// bytes of that one representation, or an error. A break is treated as a failed
// first attempt, so any progress renews the limits on attempts and elapsed time.
func WithResume(on bool) Option {
	return Option{name: "WithResume", apply: func(p *policy) { p.resume = on }}
}

// watchForBreak wraps the body of resp if it could go on after a break, or else if a
// listener would want to hear of one. sent is req as its attempt sent it.
func watchForBreak(t *Transport, p *policy, req, sent *http.Request, resp *http.Response) {
	if makeResumable(t, p, req, resp) {
		return
	}
	if slices.ContainsFunc(p.listeners, func(l Listener) bool { return l.OnAttempt != nil || l.OnGiveUp != nil }) {
		respbody.OnBreak(req.Context(), sent, resp, nil, func(err error) { reportBreak(t, p, req, err) })
	}
}

// makeResumable reports whether it has wrapped the body of resp.
func makeResumable(t *Transport, p *policy, req *http.Request, resp *http.Response) bool {
	if !p.resume || p.maxAttempts == 1 {
		return false
	}
	validator, ok := ranges.Resumable(req, resp)
	if !ok {
		return false
	}
	d := &download{transport: t, policy: p}
	return d.body.Wrap(req, resp, validator, d)
}

// reportBreak tells the listeners of a download that cannot go on, as they are told of one
// that tried to.
func reportBreak(t *Transport, p *policy, req *http.Request, err error) {
	c := newCall(t, p, req, timing.Now())
	c.resume = true
	broken := newTry(c, 1, nil)
	broken.Outcome, broken.Err = OutcomeTransient, err
	broken.addToHistory()
	c.conclude(broken, ReasonPermanent)
}

// A download is a resumable body, and the [ranges.Retrier] that takes its breaks to the
// retry loop.
type download struct {
	body      ranges.Body
	transport *Transport
	policy    *policy
	call      *call // the retries since the last progress
}

func (d *download) Begin(req *http.Request) {
	d.call = newCall(d.transport, d.policy, req, timing.Now())
	d.call.resume = true
}

// Progress is when a piece counts as an answer. Its header does not, or a host that
// cuts every body would pay for all the retries.
func (d *download) Progress() { d.call.turns.flow.Done(flow.Result{Outcome: flow.Answered}) }

func (d *download) Retry(broke error, check func(*http.Response) error) (*http.Response, error) {
	c := d.call
	if c.callerGone() != "" {
		return nil, broke
	}
	final, reason := c.retry(c.enter(Attempt{Err: broke}, c.elapsed()))
	if reason == ReasonAnswered {
		err := check(final.Response)
		if err == nil {
			final.keeper.HandOver()
			return final.Response, nil
		}
		broke, reason = fmt.Errorf("%w; cannot resume: %w", broke, err), ReasonPermanent
	}
	if final.discard(); final.Err == nil {
		final.Response, final.Err = nil, broke
	}
	return nil, c.failure(final, c.conclude(final, reason))
}
