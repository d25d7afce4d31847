package queue_test

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/queue"
	"github.com/rebound/rebound/reboundtest"
)

var pretendSuccess = rebound.WithFallback(func(*http.Request, rebound.Record) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK}, nil
})

func TestTheTransportsRulesDecideWhatBecomesOfARequest(t *testing.T) {
	always := func(d rebound.Decision) rebound.Option {
		return rebound.WithStrategy(func(rebound.Attempt) rebound.Decision { return d })
	}
	redirect := func(status int, to string) step { return step{Status: status, Header: http.Header{"Location": {to}}} }
	retryAfter := func(v string) step { return step{Status: 429, Header: http.Header{"Retry-After": {v}}} }
	type script = []step
	for name, c := range map[string]struct {
		script           script
		option           rebound.Option
		state            queue.State
		status, requests int
		seconds          float64
		says             string
	}{
		"2xx":                        {script: script{{Status: 202}}, state: queue.Delivered, status: 202, requests: 1},
		"404 during a deployment":    {script: script{{Status: 404}, {Status: 401}, {}}, state: queue.Delivered, status: 200, requests: 3, seconds: 30},
		"410":                        {script: script{{Status: 410}}, state: queue.Dead, status: 410, requests: 1},
		"5xx that is not retried":    {script: script{{Status: 501}, {Status: 521}, {}}, state: queue.Delivered, status: 200, requests: 3, seconds: 30},
		"Retry-After on a 403":       {script: script{{Status: 403, Header: http.Header{"Retry-After": {"90"}}}, {}}, state: queue.Delivered, status: 200, requests: 2, seconds: 90},
		"503 to the end":             {script: script{{Status: 503}}, state: queue.Dead, status: 503, requests: 3, seconds: 30},
		"a reset":                    {script: script{{Reset: true}, {}}, state: queue.Delivered, status: 200, requests: 2, seconds: 10},
		"silence":                    {script: script{{Delay: time.Hour}}, state: queue.Dead, requests: 3, seconds: 210, says: "deadline exceeded"},
		"an answer that stalls":      {script: script{{Body: "long", CutAfter: 1, Stall: true}}, state: queue.Delivered, status: 200, requests: 1},
		"Retry-After over a minute":  {script: script{retryAfter("90"), {}}, state: queue.Delivered, status: 200, requests: 2, seconds: 90},
		"Retry-After under the wait": {script: script{retryAfter("1"), {}}, state: queue.Delivered, status: 200, requests: 2, seconds: 10},
		"statuses of its own":        {script: script{{Status: 410}, {Status: 503}, {}}, option: rebound.WithStatusCodes(410), state: queue.Delivered, status: 200, requests: 3, seconds: 30},
		"a strategy that stops":      {script: script{{Status: 503}}, option: always(rebound.Stop()), state: queue.Dead, status: 503, requests: 1},
		"a strategy that retries":    {script: script{{}}, option: always(rebound.Retry()), state: queue.Dead, status: 200, requests: 3, seconds: 30},
		"a fallback":                 {script: script{{Status: 503}}, option: pretendSuccess, state: queue.Dead, status: 503, requests: 3, seconds: 30},
		"a budget of one":            {script: script{{Status: 504}, {Status: 504}, {}}, option: rebound.WithBudget(rebound.NewBudget(rebound.BudgetConfig{Burst: 1, PerSecond: 1e-9})), state: queue.Delivered, status: 200, requests: 3, seconds: 30},
		"307 on the same origin":     {script: script{redirect(307, "/new"), {}}, state: queue.Delivered, status: 200, requests: 2},
		"307 to another host":        {script: script{redirect(307, "http://other.test/")}, state: queue.Dead, status: 307, requests: 3, seconds: 30},
		"302, which drops the body":  {script: script{redirect(302, "/login")}, state: queue.Dead, status: 302, requests: 3, seconds: 30},
		"a Location that is no URL":  {script: script{redirect(307, "%zz?key=SECRET")}, state: queue.Dead, status: 307, requests: 3, seconds: 30},
		"a loop of redirects":        {script: script{redirect(308, "/")}, state: queue.Dead, status: 308, requests: 33, seconds: 30},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cfg := queue.Config{Backoff: rebound.Linear(10*time.Second, 10*time.Second), MaxDeliveries: 3}
				r := newRig(t, reboundtest.NewMemoryServer(c.script...), cfg, c.option)
				r.put()

				assert.InDelta(t, c.seconds, r.drain().Seconds(), 1)
				assert.Len(t, r.server.Requests(), c.requests)
				assert.Equal(t, c.state, r.last().State)
				assert.Equal(t, c.status, r.last().Status)
				assert.Contains(t, r.last().Error, c.says)
				assert.Len(t, r.results, r.last().Deliveries, "the handler hears of each delivery")
				if c.state == queue.Delivered {
					assert.Empty(t, r.items())
				} else {
					assert.Equal(t, []queue.Item{r.last().Item}, r.items())
				}
			})
		})
	}
}

func TestTheDefaultScheduleRunsFromASecondToHoursAndLastsDays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, reboundtest.NewMemoryServer(step{Status: 503}), queue.Config{})
		r.put()
		var waits []time.Duration
		for r.items()[0].State == queue.Pending {
			time.Sleep(time.Until(r.items()[0].Due))
			began := time.Now()
			r.workBriefly()
			if due := r.items()[0].Due; !due.IsZero() {
				waits = append(waits, due.Sub(began))
			}
		}
		require.Len(t, waits, 32)
		var total time.Duration
		for _, wait := range waits {
			total += wait
		}
		assert.InDelta(t, 1, waits[0].Seconds(), 0.21)
		assert.InDelta(t, 4, slices.Max(waits).Hours(), 0.81)
		assert.InDelta(t, 3.2, total.Hours()/24, 0.7)
	})
}

func TestARetryAfterIsKeptUpToAWeek(t *testing.T) {
	for seconds, wait := range map[string]time.Duration{"36000": 10 * time.Hour, "99999999": 7 * 24 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, reboundtest.NewMemoryServer(step{Status: 503, Header: http.Header{"Retry-After": {seconds}}}), queue.Config{})
			r.put()
			want := time.Now().Add(wait)
			r.workBriefly()
			assert.WithinDuration(t, want, r.items()[0].Due, 0)
		})
	}
}

func TestARejectionIsFinalOnlyAfterItsGrace(t *testing.T) {
	outage := slices.Repeat([]step{{Status: 503}}, 12)
	for name, c := range map[string]struct {
		script     []step
		state      queue.State
		deliveries int
	}{
		"a 404 for good":                  {[]step{{Status: 404}}, queue.Dead, 8},
		"a 302 for good":                  {[]step{{Status: 302}}, queue.Dead, 8},
		"a 501 for good":                  {[]step{{Status: 501}}, queue.Dead, 33},
		"one 404 at the end of an outage": {slices.Concat(outage, []step{{Status: 404}, {}}), queue.Delivered, 14},
		"a 404 for good after an outage":  {slices.Concat(outage, []step{{Status: 404}}), queue.Dead, 14},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, reboundtest.NewMemoryServer(c.script...), queue.Config{Backoff: rebound.Constant(0)})
				r.put()
				r.drain()
				assert.Equal(t, c.state, r.last().State)
				assert.Equal(t, c.deliveries, r.last().Deliveries)
			})
		})
	}
}

func TestAnErrorThatEndsACallDoesNotEndARequest(t *testing.T) {
	for says, spoil := range map[string]func(*http.Transport){
		"certificate": func(pool *http.Transport) { pool.TLSClientConfig.RootCAs = x509.NewCertPool() },
		"no such host": func(pool *http.Transport) {
			pool.DialContext = func(context.Context, string, string) (net.Conn, error) {
				return nil, &net.DNSError{Err: "no such host", IsNotFound: true}
			}
		},
	} {
		r := newRig(t, reboundtest.NewHTTP2Server(), queue.Config{Backoff: rebound.Constant(0), MaxDeliveries: 10})
		spoil(r.server.Transport())
		_, id, err := r.Do(r.request(t.Context(), http.MethodPut))
		require.NoError(t, err)
		assert.NotEmpty(t, id)
		r.drain()

		require.Len(t, r.results, 10)
		assert.Equal(t, queue.Dead, r.last().State)
		assert.Contains(t, r.last().Error, says)
		assert.NotContains(t, r.last().Error+r.last().Err.Error(), "SECRET")
	}
}

// refuseUntil is a guard that lets nothing through before a time.
type refuseUntil struct {
	time.Time
	stage    rebound.Stage
	comeBack time.Duration
}

func (g refuseUntil) Stage() rebound.Stage { return g.stage }

func (g refuseUntil) Send(req *http.Request, next rebound.Next) rebound.Attempt {
	if time.Now().Before(g.Time) {
		return next.Refuse(req, errors.New("not yet"), g.comeBack)
	}
	return next.Send(req)
}

func TestARefusalByAGuardIsNotADelivery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guard := rebound.WithGuard(refuseUntil{time.Now().Add(290 * time.Second), rebound.StageBreaker, 30 * time.Second})
		r := newRig(t, reboundtest.NewMemoryServer(), queue.Config{MaxDeliveries: 1}, guard)
		r.put()
		r.drain()

		require.Len(t, r.results, 11, "it comes back when the guard says")
		assert.Contains(t, r.results[0].Error, "not yet")
		assert.Equal(t, queue.Progress{State: queue.Delivered, Deliveries: 1, Status: 200}, r.last().Progress)
	})
}

func TestARequestThatIsRefusedForLongComesBackLessOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const outage = 10 * time.Minute
		guard := rebound.WithGuard(refuseUntil{Time: time.Now().Add(outage), stage: rebound.StageBulkhead})
		r := newRig(t, reboundtest.NewMemoryServer(), queue.Config{MaxDeliveries: 1}, guard)
		r.put()

		assert.Less(t, r.drain(), outage+2*time.Minute)
		assert.Equal(t, queue.Delivered, r.last().State)
		assert.Less(t, len(r.results), 200, "once a second would make 600")
	})
}

func TestARefusalWithNoEndInSightMakesADeadLetter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guard := rebound.WithGuard(refuseUntil{Time: time.Now().Add(time.Minute), stage: rebound.StageFailover})
		r := newRig(t, reboundtest.NewMemoryServer(), queue.Config{MaxDeliveries: 3}, guard)
		r.put()
		r.drain()

		assert.Equal(t, queue.Dead, r.last().State)
		assert.Equal(t, 3, r.last().Deliveries)
		assert.Contains(t, r.last().Error, "not yet")
	})
}

func TestAHookThatFailsForAWhileLosesNothing(t *testing.T) {
	for _, failure := range []error{errors.New("the token server is down"), &net.DNSError{IsNotFound: true}} {
		synctest.Test(t, func(t *testing.T) {
			recovery := time.Now().Add(time.Minute)
			hook := rebound.WithBeforeAttempt(func(req *http.Request, _ rebound.Attempt) error {
				if time.Now().Before(recovery) {
					return failure
				}
				req.Header.Set("Authorization", "Bearer TOKEN")
				return nil
			})
			r := newRig(t, reboundtest.NewMemoryServer(step{Status: 410}), queue.Config{}, hook)
			r.put()
			r.drain()

			require.Len(t, r.server.Requests(), 1, failure)
			assert.Equal(t, "Bearer TOKEN", r.server.Requests()[0].Header.Get("Authorization"))
			for e, err := range r.store.Entries(t.Context(), queue.Filter{}) {
				require.NoError(t, err)
				assert.NotContains(t, string(e.Request), "TOKEN")
			}
		})
	}
}

func TestShutdownLetsAQuickDeliveryFinishAndHandsBackASlowOneUncounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := reboundtest.NewMemoryServer(step{Delay: 3 * time.Second}, step{Delay: time.Hour}, step{})
		r := newRig(t, server, queue.Config{MaxDeliveries: 1})
		r.put()
		r.put()
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		began := time.Now()
		assert.ErrorIs(t, r.Work(ctx), context.Canceled)
		assert.Equal(t, 6*time.Second, time.Since(began))

		require.Len(t, r.items(), 1)
		assert.Zero(t, r.items()[0].Deliveries)
		assert.Len(t, r.results, 1)
		assert.Less(t, r.drain(), time.Second, "it does not wait for a lease")
		assert.Equal(t, queue.Delivered, r.last().State)
	})
}

func TestTheHandlerReadsTheResponseWhileTheRequestIsStillStored(t *testing.T) {
	var r *rig
	var body []byte
	r = newRig(t, reboundtest.NewServer(step{Body: "receipt"}), queue.Config{OnResult: func(_ context.Context, result queue.Result) {
		body, _ = io.ReadAll(result.Response.Body)
		assert.Len(t, r.items(), 1)
	}})
	r.put()
	r.drain()
	assert.Equal(t, "receipt", string(body))
}

func TestOneHostGetsHalfOfTheSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, reboundtest.NewMemoryServer(step{Delay: 10 * time.Second}), queue.Config{Concurrency: 10})
		for range 20 {
			r.put()
		}
		assert.InDelta(t, 40, r.drain().Seconds(), 1)
	})
}

func TestRetryStartsADeadLetterAfreshAndAnEmptyFilterTouchesNothing(t *testing.T) {
	r := newRig(t, reboundtest.NewServer(step{Status: 410}, step{}), atOnce, rebound.WithIdempotencyKeys(true))
	id := r.enqueue(r.request(t.Context(), http.MethodPost))
	r.drain()

	_, err := r.Drop(t.Context(), queue.Filter{IDs: []string{}})
	assert.ErrorContains(t, err, "filter is empty")
	_, err = r.Retry(t.Context(), queue.Filter{})
	assert.ErrorContains(t, err, "filter is empty")
	ids, err := r.Retry(t.Context(), queue.Filter{State: queue.Pending})
	require.NoError(t, err)
	assert.Empty(t, ids)
	ids, err = r.Retry(t.Context(), queue.Filter{IDs: []string{id}})
	require.NoError(t, err)
	assert.Equal(t, []string{id}, ids)

	r.drain()
	assert.Equal(t, queue.Progress{State: queue.Delivered, Deliveries: 1, Status: 200}, r.last().Progress)
	assert.Equal(t, []string{r.last().Key, r.last().Key}, r.keys())
}

// troubled is a store that meets some errors before it can be consumed.
type troubled struct {
	queue.Store
	errs []error
}

func (s *troubled) Consume(ctx context.Context, capacity int) (c queue.Consumer, err error) {
	if len(s.errs) == 0 {
		return s.Store.Consume(ctx, capacity)
	}
	err, s.errs = s.errs[0], s.errs[1:]
	return nil, err
}

func TestAWorkerRidesOutAFailingStoreButNotADamagedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		store := &troubled{newFile(t), []error{io.EOF, io.EOF, fmt.Errorf("f: %w", queue.ErrFormat)}}
		q := newQueue(t, store, queue.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		assert.ErrorIs(t, q.Drain(t.Context()), queue.ErrFormat)
		assert.Equal(t, 2, bytes.Count(log.Bytes(), []byte("the store failed")))
		assert.NoError(t, q.Drain(t.Context()))
	})
}
