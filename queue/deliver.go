package queue

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/redact"
)

const (
	maxRedirects = 10
	maxErrorText = 1 << 10

	// A request that a paced host has no room for by then goes back to the store, so
	// that its worker can serve other hosts.
	maxWaitForTurn = 2 * time.Second

	// The rest of a response is read to keep its connection, if that is cheap.
	maxDrain      = 64 << 10
	drainPatience = 250 * time.Millisecond
)

var (
	// asStored sends a request with the key it has, and lets its failure show.
	asStored = []rebound.Option{rebound.WithIdempotencyKeys(false), rebound.WithFallback(nil)}

	// oneDelivery also leaves every repeat to the queue, which counts them.
	oneDelivery = slices.Concat(asStored, []rebound.Option{rebound.WithMaxAttempts(1), rebound.WithResume(false), rebound.WithMaxRetryAfter(maxWaitForTurn)})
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
func (q *Queue) deliver(ctx context.Context, e Entry) (next Progress, answered bool) {
	r, err := decode(e.Request)
	if err != nil {
		e.Progress = Progress{State: Dead, Deliveries: e.Deliveries, Error: errorText(err)}
		q.cfg.OnResult(ctx, Result{Item: describe(e, nil), Err: err})
		return e.Progress, false
	}

	attempt, cancel := context.WithTimeout(ctx, q.cfg.Timeout)
	defer cancel()
	resp, end, err := q.send(rebound.Override(attempt, oneDelivery...), r)
	if err != nil && ctx.Err() != nil {
		e.Due = time.Now() // the stored time may be that of a clock which has since been set back
		return e.Progress, false
	}
	before := e.Deliveries
	e.Progress = q.judge(e.Progress, time.Since(e.Added), end)
	if e.State == Pending && e.Deliveries > before && e.Deliveries >= q.cfg.MaxDeliveries {
		e.State, e.Due = Dead, time.Time{}
	}
	q.cfg.OnResult(ctx, Result{Item: describe(e, r), Response: resp, Err: err})
	if resp != nil {
		defer time.AfterFunc(drainPatience, cancel).Stop()
		_, _ = io.CopyN(io.Discard, resp.Body, maxDrain)
		_ = resp.Body.Close()
	}
	return e.Progress, resp != nil
}

// send makes one call, and also returns how it ended.
func (q *Queue) send(ctx context.Context, r *request) (*http.Response, ending, error) {
	var end ending
	var answer atomic.Pointer[rebound.Attempt] // hedges end side by side
	answer.Store(new(rebound.Attempt))
	client := http.Client{Transport: soundLocations{q.transport.Load()}, CheckRedirect: checkRedirect}
	resp, err := client.Do(r.build(rebound.Override(ctx, rebound.WithListener(rebound.Listener{
		OnAttempt: func(_ context.Context, a rebound.Attempt) {
			if a.Outcome == rebound.OutcomeAnswered {
				answer.Store(&a)
			}
		},
		OnGiveUp: func(_ context.Context, r rebound.Record) { end = ending{r.Final, r.Reason} },
	}))))
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err // the client's own text quotes the query string
	}
	switch {
	case err != nil && end.Err == nil: // an invalid option fails a call that has no attempt
		end = ending{rebound.Attempt{Err: err}, rebound.ReasonInvalid}
	case err == nil && end.StatusCode != resp.StatusCode: // the transport gave up on an earlier redirect at most
		end = ending{*answer.Load(), rebound.ReasonAnswered}
	}
	return resp, end, err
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
