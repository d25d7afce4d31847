package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/breaker"
	"github.com/rebound/rebound/reboundtest"
)

// A sight is what a caller and a server see of one GET.
type sight struct {
	requests, status int
	body             string
	err              error
}

func see(t *testing.T, do func(*http.Request) (*http.Response, error), script ...reboundtest.Step) (s sight) {
	srv := serve(t, script...)
	resp, err := do(newRequest(http.MethodGet, srv.URL, nil))
	if err == nil {
		defer resp.Body.Close()
		var body []byte
		body, err = io.ReadAll(resp.Body)
		s.status, s.body = resp.StatusCode, string(body)
	}
	s.requests, s.err = len(srv.Requests()), err
	return s
}

func quickRetryable() *retryablehttp.Client {
	c := retryablehttp.NewClient()
	c.Logger, c.RetryWaitMin, c.RetryWaitMax = nil, time.Millisecond, time.Millisecond
	return c
}

func TestMigratingACheckRetryThatReturnsAnError(t *testing.T) {
	errSuspended := errors.New("the account is suspended")
	suspended := func(resp *http.Response) bool { return resp != nil && resp.Header.Get("X-Suspended") != "" }
	before := quickRetryable()
	before.CheckRetry = func(ctx context.Context, resp *http.Response, err error) (bool, error) {
		if suspended(resp) {
			return false, errSuspended
		}
		return retryablehttp.DefaultRetryPolicy(ctx, resp, err)
	}

	after := rebound.NewClient(quick,
		rebound.WithStrategy(func(a rebound.Attempt) rebound.Decision {
			if suspended(a.Response) {
				return rebound.Stop()
			}
			return rebound.Decision{}
		}),
		rebound.WithFallback(func(_ *http.Request, r rebound.Record) (*http.Response, error) {
			if suspended(r.Final.Response) {
				return nil, errSuspended
			}
			return nil, nil
		}))
	script := func(status int) []reboundtest.Step {
		return []reboundtest.Step{{Status: 502}, jsonStep(status, "", "X-Suspended", "1")}
	}

	for _, got := range []sight{
		see(t, before.StandardClient().Do, script(503)...),
		see(t, before.StandardClient().Do, script(403)...),
		see(t, after.Do, script(503)...),
	} {
		assert.ErrorIs(t, got.err, errSuspended)
		assert.Equal(t, 2, got.requests)
	}
	assert.Equal(t, sight{requests: 2, status: 403}, see(t, after.Do, script(403)...), "an answer never reaches the fallback")
}

func TestMigratingAResponseHandler(t *testing.T) {
	var reply struct{ Name string }
	before := func(req *http.Request) (*http.Response, error) {
		wrapped, err := retryablehttp.FromRequest(req)
		require.NoError(t, err)
		wrapped.SetResponseHandler(func(resp *http.Response) error { return json.NewDecoder(resp.Body).Decode(&reply) })
		return quickRetryable().Do(wrapped)
	}
	after := rebound.NewClient(quick, rebound.WithBufferedResponse(1<<20), rebound.WithStrategy(func(a rebound.Attempt) rebound.Decision {
		if a.StatusCode == http.StatusOK && json.NewDecoder(a.Response.Body).Decode(new(struct{})) != nil {
			return rebound.Retry()
		}
		return rebound.Decision{}
	}))
	cut := aRepo
	cut.CutAfter = 5
	script := []reboundtest.Step{cut, jsonStep(200, "<html>"), aRepo}

	assert.Equal(t, sight{requests: 3, status: 200}, see(t, before, script...))
	assert.Equal(t, "rebound", reply.Name)
	assert.Equal(t, sight{requests: 3, status: 200, body: aRepo.Body}, see(t, after.Do, script...))

	// When the attempts run out, the caller meets the bad body itself.
	assert.ErrorAs(t, see(t, before, script[1]).err, new(*json.SyntaxError))
	assert.Equal(t, sight{requests: attempts, status: 200, body: "<html>"}, see(t, after.Do, script[1]))
}

func TestMigratingAResponseLogHookThatReadsTheBody(t *testing.T) {
	var logged []string
	logBody := func(resp *http.Response) {
		body, _ := io.ReadAll(resp.Body)
		logged = append(logged, string(body))
	}
	before := quickRetryable()
	before.ResponseLogHook = func(_ retryablehttp.Logger, resp *http.Response) { logBody(resp) }
	after := rebound.NewClient(quick, rebound.WithListener(rebound.Listener{OnAttempt: func(_ context.Context, a rebound.Attempt) {
		if a.Response != nil {
			logBody(a.Response)
		}
	}}))
	long := strings.Repeat("x", 300<<10)
	script := []reboundtest.Step{{Reset: true}, {Status: 503, Body: "busy"}, {Body: long}}

	assert.Equal(t, sight{requests: 3, status: 200}, see(t, before.StandardClient().Do, script...), "the hook has taken the body")
	assert.Equal(t, []string{"busy", long}, logged)

	logged = nil
	assert.Equal(t, sight{requests: 3, status: 200, body: long}, see(t, after.Do, script...))
	assert.Equal(t, []string{"busy", long[:256<<10]}, logged)
}

func TestMigratingALeveledLogger(t *testing.T) {
	var out bytes.Buffer
	logger := slog.New(slog.NewJSONHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug}))
	lines := func(client *http.Client) (lines []string) {
		see(t, client.Do, reboundtest.Step{Reset: true}, reboundtest.Step{Status: 503})
		for line := range bytes.Lines(out.Next(out.Len())) {
			var entry struct{ Level, Msg string }
			require.NoError(t, json.Unmarshal(line, &entry))
			lines = append(lines, entry.Level+" "+entry.Msg)
		}
		return lines
	}
	before := quickRetryable()
	before.RetryMax, before.Logger = 1, retryablehttp.LeveledLogger(logger)

	assert.Equal(t, []string{"DEBUG performing request", "ERROR request failed", "DEBUG retrying request"}, lines(before.StandardClient()))
	assert.Equal(t, []string{"INFO retrying", "WARN giving up"}, lines(rebound.NewClient(quick, rebound.WithMaxAttempts(2), rebound.WithLogger(logger))))
}

func TestMigratingFailsafesRetryPolicy(t *testing.T) {
	codes, err := rebound.ParseStatusCodes("429, 500, 502-599")
	require.NoError(t, err)
	after := rebound.NewClient(rebound.WithMaxAttempts(3), rebound.WithStatusCodes(codes...), rebound.WithBackoff(rebound.Constant(0)), rebound.WithBudget(nil))
	before := &http.Client{Transport: failsafehttp.NewRoundTripper(rebound.NewPool(), failsafehttp.NewRetryPolicyBuilder().ReturnLastFailure().Build())}
	defer after.CloseIdleConnections()

	for status, requests := range map[int]int{200: 1, 408: 1, 429: 3, 500: 3, 501: 1, 507: 3} {
		want := sight{requests: requests, status: status}
		assert.Equal(t, want, see(t, before.Do, reboundtest.Step{Status: status}))
		assert.Equal(t, want, see(t, after.Do, reboundtest.Step{Status: status}))
	}
}

func TestMigratingFailsafesBreakerByHand(t *testing.T) {
	srv := serve(t)
	req := newRequest(http.MethodGet, srv.URL, nil)
	theirs := circuitbreaker.NewWithDefaults[*http.Response]()
	mine, err := breaker.New(breaker.Config{})
	require.NoError(t, err)
	before, after := failsafehttp.NewRoundTripper(srv.Transport(), theirs), rebound.NewTransport(srv.Transport(), rebound.WithGuard(mine))

	theirs.Open()
	mine.Trip(req.URL, time.Minute)
	assert.InDelta(t, theirs.RemainingDelay().Seconds(), mine.Hosts()[0].RetryAfter.Seconds(), 20)
	_, err = before.RoundTrip(req)
	assert.ErrorIs(t, err, circuitbreaker.ErrOpen)
	_, err = after.RoundTrip(req)
	assert.ErrorIs(t, err, breaker.ErrOpen)
	assert.Empty(t, srv.Requests())

	theirs.Close()
	mine.Reset(req.URL)
	mustSucceed(before, req)
	mustSucceed(after, req)
	assert.Len(t, srv.Requests(), 2)
}
