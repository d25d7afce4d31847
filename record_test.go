package rebound_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
)

func TestTheRecordTellsWhatEachAttemptMet(t *testing.T) {
	srv := h1.serve(t, reset, unavailable, ok)
	client := clientOf(srv, rebound.WithRoute(rebound.Route{Name: "all"}))
	client.Timeout = time.Minute // wraps the body, so the record cannot live there

	r := get(t, client, srv.URL)

	assert.Equal(t, "3 attempts (connection, 503, 200), answered", r.String())
	assert.Equal(t, rebound.OutcomeTransient, r.Attempts[1].Outcome)
	assert.Equal(t, "all", r.Attempts[0].Route)
	assert.Equal(t, 3, r.Final.Number)
	assert.Equal(t, "1 attempt (200), answered", get(t, client, srv.URL).String())
}

func TestARecordDoesNotTravelWithAReusedContext(t *testing.T) {
	client := clientOn(statuses(503, 200))
	first := get(t, client, anyURL)
	first.is(t, 200, 2, rebound.ReasonAnswered)

	do(client, request(t, "GET", anyURL, nil).WithContext(first.Request.Context())).is(t, 200, 1, rebound.ReasonAnswered)
	do(client, first.Request).is(t, 200, 1, rebound.ReasonAnswered)
}

func TestAnErrorKeepsTheCauseOfEveryAttempt(t *testing.T) {
	errs := []error{errors.New("first"), errors.New("second"), errors.New("third")}
	var n int
	r := get(t, clientOn(baseFunc(func(*http.Request) (*http.Response, error) { n++; return nil, errs[n-1] })), anyURL)

	for _, err := range errs {
		assert.ErrorIs(t, r.err, err)
	}
	assert.EqualError(t, errors.Unwrap(r.err), "rebound: 3 attempts (other, other, other), no attempts left: third")
}

func TestTheRecordOfAnEndlessCallIsBounded(t *testing.T) {
	codes := make([]int, 3000)
	for i := range codes {
		codes[i] = 503
	}
	client := clientOn(statuses(append(codes, 200)...), rebound.WithMaxAttempts(math.MaxInt), rebound.WithBackoff(rebound.Constant(0)), rebound.WithBudget(nil))

	r := get(t, client, anyURL)

	r.is(t, 200, 1000, rebound.ReasonAnswered)
	assert.Contains(t, r.String(), "3001 attempts (..., 503")
}

func TestListenersHearOfEverythingWithTheCallersContext(t *testing.T) {
	type key struct{}
	srv := h1.serve(t, reset)
	var heard []string
	hear := func(ctx context.Context, format string, args ...any) {
		assert.Equal(t, "mine", ctx.Value(key{}))
		heard = append(heard, fmt.Sprintf(format, args...))
	}
	client := clientOf(srv, rebound.WithMaxAttempts(2), rebound.WithListener(rebound.Listener{}), rebound.WithListener(rebound.Listener{
		OnAttempt: func(ctx context.Context, a rebound.Attempt) { hear(ctx, "attempt %d: %d", a.Number, a.StatusCode) },
		OnRetry: func(ctx context.Context, a rebound.Attempt, d time.Duration) {
			hear(ctx, "retry %d in %v", a.Number, d)
		},
		OnGiveUp: func(ctx context.Context, r rebound.Record) { hear(ctx, "give up: %s", r.Reason) },
	}))

	do(client, request(t, "GET", srv.URL, nil).WithContext(context.WithValue(t.Context(), key{}, "mine")))

	assert.Equal(t, []string{"attempt 1: 0", "retry 1 in 1ms", "attempt 2: 0", "give up: attempts"}, heard)
}

func TestSecretsStayOutOfErrorsAndLogs(t *testing.T) {
	srv := h1.serve(t, reset)
	target := strings.Replace(srv.URL, "://", "://user:s3cret@", 1) + "/path?token=s3cret"
	quoting := baseFunc(func(req *http.Request) (*http.Response, error) {
		return nil, fmt.Errorf("line one\n\x1b[31m%w", &url.Error{Op: "Get", URL: req.URL.String(), Err: io.EOF})
	})
	var unasked bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&unasked, nil)))

	for _, base := range []http.RoundTripper{srv.Transport(), quoting} {
		var log bytes.Buffer
		req := request(t, "GET", target, nil)
		req.Header.Set("Authorization", "Bearer s3cret")

		_, err := rebound.NewTransport(base, quick(rebound.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))...).RoundTrip(req)

		require.Error(t, err)
		assert.NotContains(t, err.Error()+log.String(), "s3cret")
		assert.NotRegexp(t, `[\n\x1b]`, err.Error())
		assert.Equal(t, 2, strings.Count(log.String(), "level=INFO msg=retrying method=GET url="+srv.URL+"/path attempt="))
		assert.Equal(t, 1, strings.Count(log.String(), `level=WARN msg="giving up"`))
		get(t, clientOn(base), target)
	}
	assert.Empty(t, unasked.String())
}

func TestARecordIsNotMadeUp(t *testing.T) {
	assert.Zero(t, rebound.RecordOf(nil, errors.New("sdk: the bucket name is invalid")))
	assert.Zero(t, rebound.RecordOf(nil, errors.New("not found")))
	assert.True(t, rebound.RecordOf(nil, io.EOF).MaybeApplied(), "it cannot be ruled out")
	assert.Zero(t, rebound.RecordOf(nil, fmt.Errorf("sdk: waiting for the job: %w", context.DeadlineExceeded)))

	failed := get(t, clientOn(baseFunc(func(*http.Request) (*http.Response, error) { return nil, io.EOF })), anyURL)
	assert.Zero(t, rebound.RecordOf(nil, errors.New(failed.err.Error())))

	type key struct{}
	resp := get(t, clientOn(statuses(503)), anyURL).Response
	resp.Request = resp.Request.Clone(context.WithValue(resp.Request.Context(), key{}, 1))
	assert.Equal(t, "3 attempts (503, 503, 503), no attempts left", rebound.RecordOf(resp, nil).String())
	assert.Len(t, rebound.RecordOf(new(*resp), nil).Attempts, 3)
	resp.Request = request(t, "GET", anyURL, nil)
	assert.Zero(t, rebound.RecordOf(resp, nil))

	get(t, clientOn(statuses(503), rebound.WithStatusCodes(429)), anyURL).is(t, 503, 1, rebound.ReasonAnswered)
}

func TestWhoeverReadsAResponseLeavesItWholeForTheCaller(t *testing.T) {
	var seen []string
	read := func(a rebound.Attempt) {
		if a.Response != nil {
			body, _ := io.ReadAll(a.Response.Body)
			a.Response.Body.Close()
			seen = append(seen, string(body))
		}
	}
	for name, option := range map[string]rebound.Option{
		"OnAttempt": rebound.WithListener(rebound.Listener{OnAttempt: func(_ context.Context, a rebound.Attempt) { read(a) }}),
		"OnRetry":   rebound.WithListener(rebound.Listener{OnRetry: func(_ context.Context, a rebound.Attempt, _ time.Duration) { read(a) }}),
		"OnGiveUp":  rebound.WithListener(rebound.Listener{OnGiveUp: func(_ context.Context, r rebound.Record) { read(r.Final) }}),
		"OnDone":    rebound.WithListener(rebound.Listener{OnDone: func(_ context.Context, r rebound.Record) { read(r.Final) }}),
		"AllowWhen": rebound.AllowWhen(func(a rebound.Attempt) bool { read(a); return true }),
		"hook":      rebound.WithBeforeAttempt(func(_ *http.Request, last rebound.Attempt) error { read(last); return nil }),
	} {
		seen = nil
		srv := h1.serve(t, unavailable, step{Status: 412, Body: "conflict"})

		r := do(clientOf(srv, option, rebound.AllowWhen(func(rebound.Attempt) bool { return true })), request(t, "POST", srv.URL, nil))

		r.is(t, 503, 2, rebound.ReasonUnknown) // so the caller gets the very response that was read
		assert.Equal(t, "unavailable", r.body, name)
		assert.Contains(t, seen, "unavailable", name)
	}
}

func TestOnDoneFollowsEveryCallOnce(t *testing.T) {
	var heard []string
	srv := h1.serve(t, ok, unavailable, ok, reset)
	client := clientOf(srv, rebound.WithListener(rebound.Listener{OnDone: func(_ context.Context, r rebound.Record) {
		if heard = append(heard, r.String()); r.Final.Response != nil {
			_, _ = io.ReadAll(r.Final.Response.Body)
		}
		assert.GreaterOrEqual(t, r.Elapsed, r.Final.Elapsed)
	}}))

	assert.Equal(t, "ok", get(t, client, srv.URL).body)
	assert.Equal(t, "ok", get(t, client, srv.URL).body)
	do(client, request(t, "POST", srv.URL, nil))

	assert.Equal(t, []string{"1 attempt (200), answered", "2 attempts (503, 200), answered", "1 attempt (connection), the request is not safe to repeat"}, heard)
}
