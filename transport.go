package rebound

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rebound/rebound/internal/defaultbase"
	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/method"
	"github.com/rebound/rebound/internal/replay"
	"github.com/rebound/rebound/internal/reuse"
	"github.com/rebound/rebound/internal/sendonce"
	"github.com/rebound/rebound/internal/timing"
	"github.com/rebound/rebound/internal/tlsname"
	"github.com/rebound/rebound/internal/watchdog"
)

// Transport is an [http.RoundTripper] that retries. Make one with
// [NewTransport]. It is safe for concurrent use.
type Transport struct {
	base     http.RoundTripper
	hosts    hostkey.Memo // that have answered through base
	conns    *reuse.Tracker
	named    tlsname.Pools // copies of base
	options  []Option
	policy   *policy
	recorded atomic.Int64 // bytes of request bodies held for replay
}

// NewTransport returns a transport that sends each attempt through base.
// A nil base means [http.DefaultTransport] as it is at the time of each
// request; the new transport may itself be installed there.
//
// A library that asserts http.DefaultTransport.(*http.Transport) panics under any
// wrapper, so it is safer to replace [http.DefaultClient].
func NewTransport(base http.RoundTripper, opts ...Option) *Transport {
	t := &Transport{base: base, hosts: hostkey.NewMemo(base), options: slices.Clone(opts)}
	t.policy = newPolicy(t, opts)
	if base == nil {
		t.base, t.hosts = defaultbase.New(t), hostkey.NewMemo(http.DefaultTransport)
	}
	t.conns = reuse.NewTracker(t.hosts)
	return t
}

// RoundTrip sends req until it is answered or may not be sent again.
//
// When it gives up it returns what the last attempt met: a readable response
// with a nil error, or an error. [RecordOf] tells the story of either.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if d, ok := t.base.(*defaultbase.Base); ok && d.Reentered(req) {
		return d.Earlier.RoundTrip(req)
	}
	p, err := t.policy.resolve(req)
	if err != nil {
		replay.Close(req)
		return nil, &Error{Record: Record{Reason: ReasonInvalid}, err: err}
	}
	start := timing.Now()
	sender := sendonce.Sender{Base: t.base, Hosts: t.hosts}
	if !p.sendsAsIs(req) || sender.NeedsUpload(req) || t.conns.Wary(req) || p.flow.Watches(req.URL) {
		c := newCall(p, req, start)
		c.prepare()
		if !c.turns.await(nil) {
			return c.finish(c.turns.refusal())
		}
		return c.finish(c.retry(c.attempt(nil)))
	}

	// An ordinary call has no state until it fails.
	resp, unsent, err := p.sendAsIs(&sender, req)
	if err == nil && p.plainAnswer(resp) && !p.flow.Wants(req.URL, resp, start) {
		p.watchForBreak(req, req, resp)
		return resp, nil
	}
	c := newCall(p, req, start)
	c.body = replay.AfterFirst(req)
	return c.finish(c.retry(c.enter(Attempt{Response: resp, Err: err, unsent: unsent}, 0)))
}

// sendAsIs sends a first attempt that has no state, within its timeouts.
func (p *policy) sendAsIs(sender *sendonce.Sender, req *http.Request) (resp *http.Response, unsent bool, err error) {
	watch, ctx := watchdog.New(req.Context(), p.timeouts)
	if watch == nil {
		return sender.Send(req)
	}
	resp, unsent, err = sender.Send(watch.Start(req.WithContext(ctx)))
	if resp, err = watch.Finish(resp, err); err == nil {
		restoreRequest(resp, req)
	}
	return resp, unsent, err
}

// retry is the retry loop. It starts from an attempt that has ended, and
// returns the attempt whose result stands and the reason it was the last.
func (c *call) retry(last *try) (*try, Reason) {
	for {
		wait, stop := c.decide(last)
		if stop == "" {
			stop = c.wait(last, wait)
		}
		if stop != "" {
			return c.settle(last, stop)
		}

		if last.MaybeApplied {
			c.uncertain.discard()
			c.uncertain = last
		}
		next := c.attempt(last)

		// A retry that never left has less to tell than the failure before it.
		if next.Outcome == OutcomeRefused && c.callerGone() == "" {
			return c.settle(last, ReasonRefused)
		}
		if errors.Is(next.Err, replay.ErrSpent) && c.callerGone() == "" {
			return c.settle(last, ReasonBody)
		}
		if last != c.uncertain {
			last.discard()
		}
		last = next
	}
}

// settle chooses between the last result and an earlier write that may have been
// applied. A conflict that the write may have caused says nothing about what became of
// it, and would tell the caller that it lost a lock which it holds.
func (c *call) settle(last *try, reason Reason) (*try, Reason) {
	earlier := c.uncertain
	switch {
	case earlier == nil || earlier == last:
	case method.RefusesRepeat(c.req.Method, last.StatusCode) && reason != ReasonCanceled:
		last.discard()
		return earlier, ReasonUnknown
	default:
		earlier.discard()
	}
	return last, reason
}

// wait sits out the back-off after a failed attempt, and then waits for the turn of
// the next. It returns a reason if the call must end instead.
func (c *call) wait(last *try, d time.Duration) Reason {
	c.retries++
	for _, l := range c.policy.listeners {
		if l.OnRetry != nil {
			last.show(func(a Attempt) { l.OnRetry(c.caller.Context(), a, d) })
		}
	}
	began := timing.Now()
	last.hold()
	timing.Sleep(c.req, d-(timing.Now()-began), nil)

	if c.callerGone() == "" && c.turns.await(last) {
		return ""
	}
	return cmp.Or(c.callerGone(), ReasonBudget)
}

// CloseIdleConnections closes the idle connections of the base transport. It first calls the
// method of that name on each guard that has one, which stops health checks until the next request.
func (t *Transport) CloseIdleConnections() {
	t.policy.restGuards()
	(&http.Client{Transport: t.base}).CloseIdleConnections()
	t.named.CloseIdleConnections()
}
