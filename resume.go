package rebound

import (
	"fmt"
	"net/http"

	"github.com/rebound/rebound/internal/ranges"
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

// makeResumable wraps the body of resp, if it could go on after a break.
func makeResumable(t *Transport, p *policy, req *http.Request, resp *http.Response) {
	if !p.resume || p.maxAttempts == 1 {
		return
	}
	if validator, ok := ranges.Resumable(req, resp); ok {
		d := &download{transport: t, policy: p}
		d.body.Wrap(req, resp, validator, d)
	}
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
