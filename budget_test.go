package rebound_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/internal/storm"
)

// spent returns a budget whose one token for anyURL has been used.
func spent(t *testing.T, perSecond float64) rebound.Option {
	option := rebound.WithBudget(rebound.NewBudget(rebound.BudgetConfig{Burst: 1, PerSecond: perSecond}))
	get(t, clientOn(statuses(503), option, rebound.WithMaxAttempts(2), rebound.WithBackoff(rebound.Constant(0))), anyURL).is(t, 503, 2, rebound.ReasonAttempts)
	return option
}

var everySecond = rebound.WithBackoff(rebound.Constant(time.Second))

// announcing is a base that answers 200 with these headers, and counts the requests.
func announcing(sent *atomic.Int64, pairs ...string) baseFunc {
	return func(req *http.Request) (*http.Response, error) {
		sent.Add(1)
		resp := respond(req, 200)
		resp.Header = header(pairs...)
		return resp, nil
	}
}

func nothingLeftFor(seconds string) []string {
	return []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Limit", "1000000", "X-RateLimit-Reset", seconds}
}

func TestACallThatTheBudgetStopsReturnsItsLastResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := memory.serve(t, unavailable)
		client := clientOf(srv, spent(t, 0.001), everySecond, rebound.WithMaxAttempts(5)) // shared with another transport

		r := get(t, client, anyURL)
		r.is(t, 503, 1, rebound.ReasonBudget)
		assert.Equal(t, "unavailable", r.body)
		assert.Equal(t, rebound.HostFailing, r.WaitedFor)
		assert.Equal(t, r.took-time.Second, r.Waited, "all but its back-off")
		assert.InDelta(t, 7, r.took.Seconds(), 0.7, "its schedule, and 3 s more for news")

		client.Timeout = 2 * time.Second
		r = get(t, client, anyURL)
		require.NoError(t, r.err)
		assert.Equal(t, "unavailable", r.body, "with time left to read it")
		assert.Less(t, r.took, 2*time.Second)
	})
}

func TestACallToABusyDeadHostEndsWhenItsRetriesWouldHave(t *testing.T) {
	got := play(t, storm.Storm{PerSecond: 100, For: 20 * time.Second, NewHost: storm.Always(storm.Status(503, storm.Latency))}, everySecond)
	const (
		schedule = 4 * (time.Second + storm.Latency) // until its fifth attempt would have left
		news     = 3 * time.Second * 25 / 16         // it looks up at steps of a quarter, and once more if a probe is under way
		lastTry  = storm.Latency + time.Second       // it may be the next probe itself, and then backs off
		longest  = schedule + news + lastTry
	)
	assert.Less(t, got.Slowest, longest, "its schedule, the wait for news, and one attempt with its back-off")
	assert.Less(t, got.Took, 20*time.Second+longest)
}

func TestALoggerDoesNotChangeACall(t *testing.T) {
	for _, option := range []rebound.Option{{}, rebound.WithLogger(slog.New(slog.DiscardHandler))} {
		synctest.Test(t, func(t *testing.T) {
			srv := memory.serve(t, step{Status: 503, Delay: 800 * ms})
			client := &http.Client{Timeout: 2 * time.Second, Transport: rebound.NewTransport(srv.Transport(), spent(t, 0.6), option)}

			r := get(t, client, anyURL)

			require.NoError(t, r.err)
			assert.Equal(t, 503, r.StatusCode)
			assert.Equal(t, 800*ms, r.Attempts[0].Duration)
		})
	}
}

func TestABatchStopsAtTheQuotaThatHeadersAnnounce(t *testing.T) {
	for name, tc := range map[string]struct {
		header []string
		wait   time.Duration
	}{
		"X-RateLimit":        {nothingLeftFor("30"), 30 * time.Second},
		"as a Unix time":     {nothingLeftFor("946684830"), 30 * time.Second},
		"RateLimit":          {[]string{"RateLimit", `"day";r=400;t=5000, "minute";r=0;t=30`}, 30 * time.Second},
		"its earlier draft":  {[]string{"RateLimit", "limit=10, remaining=0, reset=30"}, 30 * time.Second},
		"OpenAI":             {[]string{"x-ratelimit-remaining-requests", "0", "x-ratelimit-limit-requests", "30", "x-ratelimit-reset-requests", "1m0s"}, 2 * time.Second},
		"Anthropic":          {[]string{"anthropic-ratelimit-requests-remaining", "0", "anthropic-ratelimit-requests-limit", "30", "anthropic-ratelimit-requests-reset", "2000-01-01T00:01:00Z"}, 2 * time.Second},
		"some are left":      {[]string{"X-RateLimit-Remaining", "1", "X-RateLimit-Reset", "30"}, 0},
		"no time to wait to": {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "soon"}, 0},
	} {
		guardtest.Bubble(t, name, func(t *testing.T) {
			client := clientOn(announcing(new(atomic.Int64), tc.header...))
			assert.Zero(t, get(t, client, anyURL).took)

			r := do(client, request(t, "POST", anyURL, strings.NewReader("once")))

			r.is(t, 200, 1, rebound.ReasonAnswered)
			assert.Equal(t, tc.wait, r.took)
			assert.Equal(t, tc.wait, r.Waited)
			assert.Equal(t, tc.wait, r.Attempts[0].Waited)
		})
	}
}

func TestACallThatGetsNoTurnIsNeverSentAndSaysWhenToComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent atomic.Int64
		var changes []rebound.Change
		transport := rebound.NewTransport(announcing(&sent, nothingLeftFor("3600")...), rebound.WithListener(rebound.Listener{
			OnChange: func(_ context.Context, c rebound.Change) { changes = append(changes, c) },
		}))
		client := &http.Client{Transport: transport}
		get(t, client, anyURL)
		get(t, client, anyURL) // the probe that confirms it
		body := streamOf("never read")

		r := do(client, request(t, "POST", anyURL+"?key=secret", body))

		r.fails(t, 0, rebound.ReasonBudget)
		refusal, _ := errors.AsType[*rebound.RefusedError](r.err)
		assert.Equal(t, &rebound.RefusedError{Guard: "budget", Host: "service.test", RetryAfter: time.Hour, Err: rebound.ErrThrottled}, refusal)
		assert.Equal(t, rebound.HostOutOfQuota, r.WaitedFor)
		assert.Zero(t, r.took)
		assert.EqualValues(t, 2, sent.Load())
		body.closedOnce(t)
		assert.Equal(t, []rebound.Change{{Guard: "budget", Host: "service.test", State: "out_of_quota"}}, changes)
		plan, err := transport.Explain(request(t, "GET", anyURL, nil))
		require.NoError(t, err)
		assert.Equal(t, rebound.HostOutOfQuota, plan.HostState)

		get(t, client, "http://service.test/other").is(t, 200, 1, rebound.ReasonAnswered) // which may have a quota of its own
	})
}

func TestAQuotaHoldsUpOnlyItsOwnCredential(t *testing.T) {
	for _, name := range []string{"Authorization", "X-Api-Key", "X-Goog-Api-Key", "Cookie"} {
		guardtest.Bubble(t, name, func(t *testing.T) {
			client := clientOn(announcing(new(atomic.Int64), nothingLeftFor("30")...))
			waitOf := func(secret string) time.Duration {
				req := request(t, "GET", anyURL, nil)
				req.Header.Set(name, secret)
				return do(client, req).took
			}
			waitOf("key=a, signature=1")
			assert.Zero(t, waitOf("key=b, signature=1"))
			assert.Equal(t, 30*time.Second, waitOf("key=a, signature=2"))
		})
	}
}

func TestTheLineIsServedInOrderAndMayBeLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := clientOn(announcing(new(atomic.Int64), "RateLimit", `"api";r=0;t=10`))
		get(t, client, anyURL)
		results := make([]result, 4)
		var callers sync.WaitGroup
		for i := range results {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if i == 1 {
				time.AfterFunc(time.Second, cancel)
			}
			callers.Go(func() { results[i] = do(client, request(t, "GET", anyURL, nil).WithContext(ctx)) })
			time.Sleep(ms)
		}
		callers.Wait()

		results[1].fails(t, 0, rebound.ReasonCanceled)
		require.ErrorIs(t, results[1].err, context.Canceled)
		for i, seconds := range []float64{10, 1, 20, 30} {
			assert.InDelta(t, seconds, results[i].took.Seconds(), 0.01)
		}
	})
}

func TestAPanicLeavesNoAttemptCountedAsUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := rebound.WithBudget(rebound.NewBudget(rebound.BudgetConfig{}))
		client := clientOn(announcing(new(atomic.Int64), "RateLimit", `"api";r=1;t=30`), budget)
		get(t, client, anyURL)
		assert.Panics(t, func() {
			get(t, clientOn(baseFunc(func(*http.Request) (*http.Response, error) { panic("base") }), budget), anyURL)
		})
		assert.Zero(t, get(t, client, anyURL).took)
	})
}

func TestAMoveToAHealthyEndpointDoesNotWaitForTheSickOne(t *testing.T) {
	oneHung := storm.Storm{Jobs: 1000, Deadline: 1500 * ms, NewHost: storm.Endpoint("a", storm.Status(200, storm.Forever), storm.Healthy(storm.Latency))}
	allDown := storm.Storm{PerSecond: 100, For: 60 * time.Second, NewHost: storm.Always(storm.Status(503, storm.Latency))}
	pool := func() rebound.Option {
		return rebound.WithGuard(guardtest.Must(failover.New(failover.Config{Endpoints: []string{"http://a", "http://b", "http://c"}})))
	}
	assert.Empty(t, storm.Target{Success: 1}.Misses(play(t, oneHung, pool(), rebound.WithAttemptTimeout(time.Second))))
	assert.Empty(t, storm.Target{Load: 1.1}.Misses(play(t, allDown, pool())))
}

func TestDownloadsThatAreAlwaysCutAreNotAllRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent atomic.Int64
		client := &http.Client{Transport: rebound.NewTransport(baseFunc(func(req *http.Request) (*http.Response, error) {
			sent.Add(1)
			resp := respond(req, 200)
			resp.Header, resp.ContentLength = header("ETag", `"v1"`), 100
			resp.Body = io.NopCloser(io.MultiReader(strings.NewReader("the same start"), iotest.ErrReader(io.ErrUnexpectedEOF)))
			return resp, nil
		}))}
		var callers sync.WaitGroup
		for range 1000 {
			callers.Go(func() { assert.ErrorIs(t, get(t, client, anyURL).readErr, io.ErrUnexpectedEOF) })
			time.Sleep(50 * ms)
		}
		callers.Wait()
		assert.Less(t, sent.Load(), int64(1150))
	})
}

func TestAHostThatRecoveredIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := rebound.NewBudget(rebound.BudgetConfig{})
		outage := clientOn(statuses(503), rebound.WithBudget(budget))
		for range 60 {
			assert.Equal(t, 503, get(t, outage, "http://SERVICE.test").StatusCode)
		}
		assert.Equal(t, []rebound.HostBudget{{Host: "service.test", State: rebound.HostFailing}}, budget.Hosts())
		get(t, clientOn(statuses(503, 200), rebound.WithBudget(budget)), "http://other.test").is(t, 200, 2, rebound.ReasonAnswered)

		time.Sleep(time.Minute)

		assert.Empty(t, budget.Hosts())
		get(t, clientOn(statuses(503, 200), rebound.WithBudget(budget)), anyURL).is(t, 200, 2, rebound.ReasonAnswered)
	})
}

func TestManyFailingHostsAndCredentialsTakeBoundedMemoryAndNoGoroutine(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	for status, vary := range map[int]func(*http.Request, int){
		503: func(req *http.Request, i int) { req.URL.Host = fmt.Sprintf("host%d.test", i) },
		429: func(req *http.Request, i int) { req.Header.Set("Authorization", fmt.Sprint(i)) },
	} {
		synctest.Test(t, func(t *testing.T) {
			budget := rebound.NewBudget(rebound.BudgetConfig{})
			client := clientOn(statuses(status), rebound.WithBudget(budget), rebound.WithMaxAttempts(2), rebound.WithBackoff(rebound.Constant(0)))
			req := request(t, "GET", anyURL, nil)
			before, goroutines := heap(), runtime.NumGoroutine()

			var last result
			for i := range 30_000 {
				vary(req, i)
				last = do(client, req)
			}

			grown := heap() - before
			t.Logf("%d hosts, %.1f MiB", len(budget.Hosts()), float64(grown)/(1<<20))
			assert.Less(t, grown, int64(16<<20), "with no limit it would be three times as much")
			assert.LessOrEqual(t, runtime.NumGoroutine(), goroutines)
			assert.Equal(t, status == 429, last.Reason == rebound.ReasonBudget, "past the limit on credentials a 429 is not retried")
		})
	}
}

// BenchmarkLine shows that the work for each call does not grow with the line.
func BenchmarkLine(b *testing.B) {
	for _, calls := range []int{1000, 10_000, 100_000} {
		b.Run(fmt.Sprint(calls), func(b *testing.B) {
			var times []time.Duration
			for b.Loop() {
				times = append(times, drainLine(b, calls))
			}
			slices.Sort(times)
			b.ReportMetric(float64(times[len(times)/2])/float64(calls), "ns/call")
		})
	}
}

// drainLine fills a line while a quota is spent, and times its emptying, from the first
// request that leaves.
func drainLine(b *testing.B, calls int) time.Duration {
	budget := rebound.WithBudget(rebound.NewBudget(rebound.BudgetConfig{}))
	get(b, clientOn(announcing(new(atomic.Int64), nothingLeftFor("5")...), budget), anyURL)
	began := sync.OnceValue(time.Now)
	client := &http.Client{Transport: rebound.NewTransport(baseFunc(func(req *http.Request) (*http.Response, error) {
		began()
		return respond(req, 200), nil
	}), budget)}
	var callers sync.WaitGroup
	for range calls {
		callers.Go(func() {
			resp, err := client.Get(anyURL)
			if err != nil || resp.Body.Close() != nil || rebound.RecordOf(resp, nil).Waited == 0 {
				b.Error("a call failed, or did not wait:", err)
			}
		})
	}
	callers.Wait()
	return time.Since(began())
}
