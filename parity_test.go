package rebound_test

import (
	"errors"
	"net/http"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
)

// These tests set rebound up as docs/migrating.md says, and check it against the
// values that each system's own tests assert.

// waitsOf returns the waits of a GET, in virtual time.
func waitsOf(t *testing.T, base http.RoundTripper, opts ...rebound.Option) []time.Duration {
	var w waits
	synctest.Test(t, func(t *testing.T) {
		get(t, &http.Client{Transport: rebound.NewTransport(base, append(opts, w.option())...)}, anyURL)
	})
	for i := range w.list {
		w.list[i] = w.list[i].Truncate(ms)
	}
	return w.list
}

func TestParityHandWrittenLoop(t *testing.T) {
	var final []rebound.Record
	got := waitsOf(t, statuses(503), rebound.WithMaxAttempts(3), everySecond,
		rebound.WithFallback(func(_ *http.Request, r rebound.Record) (*http.Response, error) {
			final = append(final, r)
			return nil, nil
		}))

	assert.Equal(t, []time.Duration{time.Second, time.Second}, got)
	require.Len(t, final, 1)
	assert.Len(t, final[0].Attempts, 3)
}

func TestParityApacheHttpClient5(t *testing.T) {
	apache := func(interval time.Duration) []rebound.Option {
		return []rebound.Option{
			rebound.WithMaxAttempts(2), rebound.WithStatusCodes(429, 503),
			rebound.WithBackoff(rebound.Constant(interval)), rebound.WithMaxRetryAfter(time.Hour),
		}
	}
	assert.Equal(t, []int{429, 503}, retriedStatuses(t, apache(0)...))
	assert.Equal(t, []time.Duration{time.Second}, waitsOf(t, statuses(503), apache(time.Second)...))
	waitedAsAsked(t, 321*time.Second, waitsOf(t, asking(503, header("Retry-After", "321")), apache(1234*ms)...)[0])
	for _, value := range []string{"Stuff", "Fri, 31 Dec 1999 23:00:00 GMT"} {
		assert.Equal(t, []time.Duration{1234 * ms}, waitsOf(t, asking(503, header("Retry-After", value)), apache(1234*ms)...))
	}
	do(clientOn(statuses(503), apache(0)...), request(t, "POST", anyURL, nil)).is(t, 503, 1, rebound.ReasonUnsafe)
}

func TestParityRibbonStatusCodesAndAllOperations(t *testing.T) {
	codes, err := rebound.ParseStatusCodes("404, 418,502, ,")
	require.NoError(t, err)
	assert.Equal(t, []int{404, 418, 502}, retriedStatuses(t, rebound.WithStatusCodes(codes...)))

	post := func(opts ...rebound.Option) int {
		return len(do(clientOn(statuses(502), opts...), request(t, "POST", anyURL, nil)).Attempts)
	}
	assert.Equal(t, 1, post())
	assert.Equal(t, 3, post(rebound.AllowMethods("POST", "PATCH")))
}

func TestParityOpenFeign(t *testing.T) {
	feign := rebound.WithBackoff(rebound.Exponential(150*ms, 1.5).Cap(time.Second))

	assert.Equal(t, []time.Duration{150 * ms, 225 * ms, 337 * ms, 506 * ms}, waitsOf(t, statuses(503), feign))
	assert.Empty(t, waitsOf(t, statuses(503), feign, rebound.WithMaxAttempts(1)), "NEVER_RETRY")
	assert.Empty(t, waitsOf(t, rebound.NewTransport(statuses(503)), feign), "stacked on another retrying layer")
}

func TestParitySpringRetry(t *testing.T) {
	assert.Equal(t, []time.Duration{2 * time.Second, 4 * time.Second, 8 * time.Second},
		waitsOf(t, statuses(503), rebound.WithMaxAttempts(4), rebound.WithBackoff(rebound.Exponential(2*time.Second, 2))))

	byType := rebound.WithStrategy(func(a rebound.Attempt) rebound.Decision {
		if errors.Is(a.Err, syscall.ECONNRESET) {
			return rebound.Retry()
		}
		return rebound.Stop()
	})
	for err, recovered := range map[error]string{syscall.ECONNRESET: "cached after attempts", syscall.EACCES: "cached after strategy"} {
		failing := baseFunc(func(*http.Request) (*http.Response, error) { return nil, err })
		assert.Equal(t, recovered, get(t, clientOn(failing, byType, cached), anyURL).body)
	}
}

func TestParityGuavaRetrying(t *testing.T) {
	assert.Equal(t, []time.Duration{ms, ms, 2 * ms, 3 * ms, 5 * ms, 8 * ms},
		waitsOf(t, statuses(503), rebound.WithMaxAttempts(7), rebound.WithBackoff(rebound.Fibonacci(ms))))
	assert.Equal(t, []time.Duration{500 * ms, 600 * ms, 700 * ms},
		waitsOf(t, statuses(503), rebound.WithMaxAttempts(99), rebound.WithMaxElapsed(2*time.Second), rebound.WithBackoff(rebound.Linear(500*ms, 100*ms))))
}

func TestParityBackgroundCallsWaitSideBySide(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, futures := time.Now(), make(chan result)
		for range 1000 {
			req := request(t, "GET", anyURL, nil)
			go func() { futures <- do(clientOn(statuses(503, 200), everySecond), req) }()
		}
		synctest.Wait() // returns only when every call is parked, and so holds no thread

		for range 1000 {
			(<-futures).is(t, 200, 2, rebound.ReasonAnswered)
		}
		assert.Equal(t, time.Second, time.Since(start))
	})
}
