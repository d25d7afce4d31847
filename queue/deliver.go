package queue

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/redact"
)

const (
	maxRetryAfter  = 7 * 24 * time.Hour
	maxRefusalWait = time.Minute // unless the guard asks for more
	maxRedirects   = 10
	maxErrorText   = 1 << 10

	// The rest of a response is read to keep its connection, if that is cheap.
	maxDrain      = 64 << 10
	drainPatience = 250 * time.Millisecond
)

var (
	// asStored sends a request with the key it has, and lets its failure show.
	asStored = []rebound.Option{rebound.WithIdempotencyKeys(false), rebound.WithFallback(nil)}

	// oneDelivery also leaves every repeat to the queue, which counts them.
	oneDelivery = slices.Concat(asStored, []rebound.Option{rebound.WithMaxAttempts(1), rebound.WithResume(false)})
)

// A Result is the outcome of one try at a request.
type Result struct {
	// Item is the request as it stands after the try.
	Item

	// Response is the server's answer, or nil. Its body may be read until
	// [Config.OnResult] returns. Its Request holds the credentials that were sent.
	Response *http.Response

	// Err is the error that took the place of a response.
	Err error
}

// deliver tries e once, tells the handler, and returns what is to be stored.
// When ctx ends the try is abandoned, and does not count.
func (q *Queue) deliver(ctx context.Context, e Entry) Progress {
	r, err := decode(e.Request)
	if err != nil {
		e.Progress = Progress{State: Dead, Deliveries: e.Deliveries, Error: errorText(err)}
		q.cfg.OnResult(ctx, Result{Item: describe(e, nil), Err: err})
		return e.Progress
	}

	attempt, cancel := context.WithTimeout(ctx, q.cfg.Timeout)
	defer cancel()
	resp, record, err := q.send(rebound.Override(attempt, oneDelivery...), r)
	if err != nil && ctx.Err() != nil {
		return e.Progress
	}
	before := e.Deliveries
	e.Progress = q.judge(before, time.Since(e.Added), record)
	if e.State == Pending && e.Deliveries > before && e.Deliveries >= q.cfg.MaxDeliveries {
		e.State, e.Due = Dead, time.Time{}
	}
	q.cfg.OnResult(ctx, Result{Item: describe(e, r), Response: resp, Err: err})
	if resp != nil {
		defer time.AfterFunc(drainPatience, cancel).Stop()
		_, _ = io.CopyN(io.Discard, resp.Body, maxDrain)
		_ = resp.Body.Close()
	}
	return e.Progress
}

// send makes one call, and also returns how it ended. The record has only its
// Final attempt and Reason for certain.
func (q *Queue) send(ctx context.Context, r *request) (*http.Response, rebound.Record, error) {
	var record rebound.Record
	listener := rebound.Listener{OnGiveUp: func(_ context.Context, r rebound.Record) { record = r }}
	resp, err := q.client.Do(r.build(rebound.Override(ctx, rebound.WithListener(listener))))
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err // the client's own text quotes the query string
	}
	switch {
	case err != nil && record.Final.Err == nil: // an invalid option fails a call that has no attempt
		record = rebound.Record{Final: rebound.Attempt{Err: err}, Reason: rebound.ReasonInvalid}
	case err == nil && record.Final.StatusCode != resp.StatusCode: // any record is of an earlier redirect
		record = rebound.Record{Final: rebound.Attempt{StatusCode: resp.StatusCode}, Reason: rebound.ReasonAnswered}
	}
	return resp, record, err
}

// judge turns the transport's verdict on a call into the progress of a request
// of some age, that had been delivered so many times before. It knows no limit on
// those.
func (q *Queue) judge(before int, age time.Duration, record rebound.Record) Progress {
	final := record.Final
	p := Progress{State: Dead, Deliveries: before + 1, Status: final.StatusCode, Error: errorText(final.Err)}
	wait := q.cfg.Backoff(p.Deliveries)
	switch {
	case record.Reason == rebound.ReasonAnswered:
		if final.StatusCode/100 == 2 {
			p.State = Delivered
		}
		return p
	case final.Outcome == rebound.OutcomeRefused && refusalPasses(final):
		// With no count to grow by, the wait grows with age. Otherwise the backlog
		// of a host behind an open breaker would be rewritten every second.
		spread := rand.N(min(max(age/10, 1), maxRefusalWait))
		p.Deliveries, wait = before, min(max(wait, spread), maxRefusalWait)
	case record.Reason == rebound.ReasonStrategy,
		record.Reason == rebound.ReasonPermanent && final.Outcome == rebound.OutcomePermanent:
		// An attempt that was aborted is not among these, though it ends a call: the
		// request was valid when it was stored, and a hook that fails may recover.
		return p
	case final.RetryAfter > maxRetryAfter:
		p.Error = fmt.Sprintf("the server asked for a wait of more than %d days", maxRetryAfter/(24*time.Hour))
		return p
	}
	p.State, p.Due = Pending, time.Now().Add(max(wait, final.RetryAfter))
	return p
}

// refusalPasses reports whether a guard named a time to come back, or only lacked
// a free slot. Any other refusal may last for ever, and so has to be counted.
func refusalPasses(a rebound.Attempt) bool {
	refusal, ok := errors.AsType[*rebound.RefusedError](a.Err)
	return a.RetryAfter > 0 || ok && refusal.Stage == rebound.StageBulkhead
}

// soundLocations removes a Location that is no URL from each response. The client
// would replace that response with an error, which looks transient and quotes it.
type soundLocations struct{ http.RoundTripper }

func (t soundLocations) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.RoundTripper.RoundTrip(req)
	if err == nil && resp.StatusCode/100 == 3 {
		if _, err := resp.Location(); err != nil {
			resp.Header.Del("Location")
		}
	}
	return resp, err
}

// checkRedirect follows a redirect only if the same request goes to the same
// origin. A POST turned into a GET would look delivered, and the hooks would
// hand their credentials to whatever host was named.
func checkRedirect(req *http.Request, via []*http.Request) error {
	first := via[0]
	sameRequest := req.Method == first.Method && req.ContentLength == first.ContentLength
	sameOrigin := req.URL.Scheme == first.URL.Scheme && strings.EqualFold(req.URL.Host, first.URL.Host)
	if !sameRequest || !sameOrigin || len(via) > maxRedirects {
		return http.ErrUseLastResponse
	}
	return nil
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	text := redact.Error(err)
	return strings.ToValidUTF8(text[:min(len(text), maxErrorText)], "")
}
