package rebound_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/weather"
)

func TestWeathers(t *testing.T) {
	const s = time.Second
	steady, outage, down := weather.Steady, weather.Outage, weather.Unavailable
	refused := weather.Answer{Err: &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}, After: ms}
	throttled := weather.Answer{Status: 429, Header: header("Retry-After", "2"), After: weather.Latency}
	spread := func(w weather.Weather, url func(int) string) weather.Weather { w.URL = url; return w }
	failingIf := func(bad func(*http.Request) bool) func() weather.Host {
		return func() weather.Host {
			flaky := weather.Random(0.02, down)()
			return func(req *http.Request, at time.Duration) weather.Answer {
				if bad(req) {
					return down
				}
				return flaky(req, at)
			}
		}
	}
	slow := func(host func() weather.Host) func() weather.Host {
		return func() weather.Host {
			h := host()
			return func(req *http.Request, at time.Duration) weather.Answer {
				a := h(req, at)
				a.After = 200 * ms
				return a
			}
		}
	}

	for _, tc := range []struct {
		weather.Weather
		success, load float64
	}{
		{weather.Down, 0, 1.05},
		{weather.Blip, 0.999, 1.30},
		{weather.Burst, 0.999, 2.25},
		{weather.Flaky, 0.998, 1.30},
		{weather.Stall, 0.75, 1.10},

		{steady("down for good, 2,000 a second", 2000, 5*s, outage(0, time.Hour, down)), 0, 1.03},
		{steady("down for good, 50 a second", 50, 60*s, outage(0, time.Hour, down)), 0, 1.07},
		{steady("refusing for good", 500, 20*s, outage(0, time.Hour, refused)), 0, 1.05},
		{steady("refusing for a second", 500, 5*s, outage(s, 2*s, refused)), 0.999, 1.30},
		{steady("blip, 20 a second", 20, 10*s, outage(s, 2*s, down)), 0.999, 1.35},
		{steady("blip, 3,000 a second", 3000, 3*s, outage(s, 2*s, down)), 0.999, 1.40},
		{steady("blip, 200 ms answers", 500, 5*s, slow(outage(s, 2*s, down))), 0.99, 1.30},
		{steady("down for 10 s", 500, 20*s, outage(5*s, 15*s, down)), 0.60, 1.20},
		{steady("429 for a second", 500, 5*s, outage(s, 2*s, throttled)), 0.999, 1.25},
		{steady("one in twenty fails", 1000, 5*s, weather.Random(0.05, down)), 0.9995, 1.07},
		{steady("two in five fail", 500, 10*s, weather.Random(0.4, down)), 0.98, 1.70},
		{steady("one 504 in ten", 1000, 5*s, weather.Random(0.1, weather.Answer{Status: 504, After: s})), 0.99, 1.13},
		{steady("FIFO at 50% load", 500, 20*s, weather.FIFO(1000, 2*s, 3*s)), 0.75, 1.10},
		{steady("FIFO at 80% load, 100 a second", 100, 60*s, weather.FIFO(125, 2*s, 2*s)), 0.70, 1.15},
		{steady("FIFO at 80% load, 50 a second", 50, 60*s, weather.FIFO(63, 2*s, 2*s)), 0.70, 1.10},
		{steady("FIFO at 80% load, 20 a second", 20, 120*s, weather.FIFO(25, 2*s, 2*s)), 0.60, 1.10},
		{steady("FIFO at 90% load", 900, 30*s, weather.FIFO(1000, 2*s, 2*s)), 0.50, 1.10},
		{weather.Weather{Name: "burst of 10,000", Calls: 10_000, NewHost: outage(0, s, down)}, 0.999, 2.05},
		{spread(steady("blip on 50 hosts", 500, 5*s, outage(s, 2*s, down)), weather.Hosts(50)), 0.999, 1.50},
		{spread(steady("one host in five down", 1000, 10*s, failingIf(func(r *http.Request) bool { return r.Host == "host0.test" })), weather.Hosts(5)), 0.799, 1.05},
		{spread(steady("one path in ten broken", 500, 20*s, failingIf(func(r *http.Request) bool { return r.URL.Path == "/0" })),
			func(i int) string { return fmt.Sprint("http://service.test/", i%10) }), 0.89, 1.20},
	} {
		t.Run(tc.Name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				got := tc.Run(func(base http.RoundTripper) http.RoundTripper { return rebound.NewTransport(base) })

				t.Logf("%.2f%% succeed, load %.3f, slowest call %v", 100*got.Success, got.Load, got.Slowest.Round(ms))
				assert.GreaterOrEqual(t, got.Success, tc.success)
				assert.LessOrEqual(t, got.Load, tc.load)
			})
		})
	}
}

// spent returns a budget whose one token for anyURL has been used.
func spent(t *testing.T, perSecond float64) rebound.Option {
	option := rebound.WithBudget(rebound.NewBudget(rebound.BudgetConfig{Burst: 1, PerSecond: perSecond}))
	get(t, clientOn(statuses(503), option, rebound.WithMaxAttempts(2), rebound.WithBackoff(rebound.Constant(0))), anyURL).is(t, 503, 2, rebound.ReasonAttempts)
	return option
}

var everySecond = rebound.WithBackoff(rebound.Constant(time.Second))

func TestACallThatTheBudgetStopsReturnsItsLastResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := memory.serve(t, unavailable)
		client := clientOf(srv, spent(t, 0.001), everySecond, rebound.WithMaxAttempts(5)) // shared with another transport

		r := get(t, client, anyURL)
		r.is(t, 503, 1, rebound.ReasonBudget)
		assert.Equal(t, "unavailable", r.body)
		assert.Equal(t, 4*time.Second, r.took, "the whole of its schedule")

		client.Timeout = 2 * time.Second
		r = get(t, client, anyURL)
		require.NoError(t, r.err)
		assert.Equal(t, "unavailable", r.body, "with time left to read it")
		assert.Less(t, r.took, 2*time.Second)
	})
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

func TestWaitersAreServedInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order []string
		var mu sync.Mutex
		client := clientOn(statuses(503), spent(t, 0.1), rebound.WithMaxAttempts(100), everySecond)
		var callers sync.WaitGroup
		for name := range strings.FieldsSeq("a b c d e") {
			ctx, cancel := context.WithCancel(t.Context())
			ctx = rebound.Override(ctx, rebound.WithListener(rebound.Listener{OnAttempt: func(_ context.Context, a rebound.Attempt) {
				mu.Lock()
				defer mu.Unlock()
				if a.Number == 2 {
					order = append(order, name)
					cancel()
				}
			}}))
			if name == "b" {
				time.AfterFunc(5*time.Second, cancel) // leaves the line
			}
			callers.Go(func() { do(client, request(t, "GET", anyURL, nil).WithContext(ctx)) })
			time.Sleep(ms)
		}
		time.Sleep(31 * time.Second)
		callers.Wait()

		assert.Equal(t, []string{"a", "c", "d"}, order, "e ran out of patience")
	})
}

func TestWaitingForTheBudgetNeverLengthensTheSchedule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := get(t, clientOn(statuses(503), spent(t, 0.4), everySecond, rebound.WithMaxAttempts(5)), anyURL)
		r.is(t, 503, 2, rebound.ReasonBudget)
		assert.Equal(t, 4*time.Second, r.took)
	})
}

func TestAfterAnOverloadARetryDoesNotWaitForAToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := spent(t, 0.5)
		r := get(t, clientOn(statuses(504), budget, everySecond), anyURL)
		r.is(t, 504, 1, rebound.ReasonBudget)
		assert.Zero(t, r.took)

		srv := memory.serve(t, step{Delay: time.Hour})
		r = get(t, clientOf(srv, budget, everySecond, rebound.WithAttemptTimeout(ms)), anyURL)
		r.fails(t, 1, rebound.ReasonBudget)
		assert.Equal(t, ms, r.took)
	})
}

func TestAHostThatRecoveredIsForgottenAndRetriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := rebound.NewBudget(rebound.BudgetConfig{})
		outage := clientOn(statuses(503), rebound.WithBudget(budget))
		for range 60 {
			assert.Equal(t, 503, get(t, outage, "http://SERVICE.test").StatusCode)
		}
		require.Len(t, budget.Hosts(), 1)
		assert.Equal(t, "service.test", budget.Hosts()[0].Host)
		assert.Less(t, budget.Hosts()[0].Tokens, 1.0)
		get(t, clientOn(statuses(503, 200), rebound.WithBudget(budget)), "http://other.test").is(t, 200, 2, rebound.ReasonAnswered)

		time.Sleep(time.Minute)

		assert.Empty(t, budget.Hosts())
		get(t, clientOn(statuses(503, 200), rebound.WithBudget(budget)), anyURL).is(t, 200, 2, rebound.ReasonAnswered)
	})
}

func TestWithoutABudgetEveryRetryIsMade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := weather.Steady("down", 500, time.Second, weather.Outage(0, time.Hour, weather.Unavailable)).
			Run(func(base http.RoundTripper) http.RoundTripper {
				return rebound.NewTransport(base, rebound.WithBudget(nil))
			})
		assert.InDelta(t, 5, got.Load, 0)
	})
}

func TestAMillionFailingHostsTakeBoundedMemoryAndNoGoroutine(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	budget := rebound.NewBudget(rebound.BudgetConfig{PerSecond: 1e-9}) // no bucket fills up again
	failure := &http.Response{StatusCode: 503, Body: http.NoBody}
	transport := rebound.NewTransport(baseFunc(func(*http.Request) (*http.Response, error) { failure.Request = nil; return failure, nil }),
		rebound.WithBudget(budget), rebound.WithMaxAttempts(2), rebound.WithBackoff(rebound.Constant(0)))
	req := request(t, "GET", anyURL, nil)
	before, goroutines := heap(), runtime.NumGoroutine()

	for i := range 1_000_000 {
		req.URL.Host = fmt.Sprintf("host%d.test", i)
		_, _ = transport.RoundTrip(req)
	}

	grown := heap() - before
	t.Logf("%d buckets, %.1f MiB", len(budget.Hosts()), float64(grown)/(1<<20))
	assert.Less(t, grown, int64(8<<20))
	assert.NotEmpty(t, budget.Hosts())
	assert.LessOrEqual(t, runtime.NumGoroutine(), goroutines)
}
