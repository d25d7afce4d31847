package rebound_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
)

func looksLikeATimeout(t *testing.T, err error) {
	t.Helper()
	var timeout net.Error
	require.ErrorAs(t, err, &timeout)
	assert.True(t, timeout.Timeout())
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.NotErrorIs(t, err, context.Canceled)
}

func TestTimeoutsLookLikeTimeouts(t *testing.T) {
	eachInVirtualTime(t, func(t *testing.T, p protocol) {
		srv := p.serve(t, step{Delay: time.Minute})

		r := get(t, clientOf(srv, rebound.WithAttemptTimeout(30*ms)), srv.URL)
		r.fails(t, 3, rebound.ReasonAttempts)
		looksLikeATimeout(t, r.err)
		assert.Equal(t, "timeout", r.Final.Cause())

		ctx, cancel := context.WithTimeout(t.Context(), 30*ms)
		defer cancel()
		r = do(clientOf(srv), request(t, "GET", srv.URL, nil).WithContext(ctx))
		r.fails(t, 1, rebound.ReasonDeadline)
		looksLikeATimeout(t, r.err)
	})
}

func TestClientTimeoutIsNeverRetried(t *testing.T) {
	for range 50 { // its deadline and its Cancel channel race
		synctest.Test(t, func(t *testing.T) {
			srv := memory.serve(t, unavailable, step{Delay: time.Minute})
			client := clientOf(srv, rebound.WithMaxAttempts(9))
			client.Timeout = time.Second

			r := get(t, client, srv.URL)

			looksLikeATimeout(t, r.err)
			assert.Equal(t, rebound.ReasonDeadline, r.Reason)
			assert.ErrorContains(t, r.err, "2 attempts (503, ")
			assert.Len(t, srv.Requests(), 2)
		})
	}
}

func trickle(pause time.Duration, pieces int) step {
	return step{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for range pieces {
			_, _ = io.WriteString(w, ".")
			_ = http.NewResponseController(w).Flush()
			time.Sleep(pause)
		}
	})}
}

func TestTheAttemptTimeoutNeverCutsABody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := memory.serve(t, step{Delay: time.Hour}, trickle(time.Minute, 3))

		r := get(t, clientOf(srv, rebound.WithAttemptTimeout(time.Second)), srv.URL)

		r.is(t, 200, 2, rebound.ReasonAnswered)
		assert.Equal(t, "...", r.body)
		assert.Equal(t, time.Second+ms+3*time.Minute, r.took)
	})
}

func TestTheConnectTimeoutCoversOnlyTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := memory.serve(t, step{Delay: time.Minute})
		dial, hang := srv.Transport().DialContext, make(chan struct{}, 1)
		hang <- struct{}{}
		srv.Transport().DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			select {
			case <-hang:
				time.Sleep(30 * time.Second)
				return nil, io.EOF
			default:
				return dial(ctx, network, addr)
			}
		}
		client := clientOf(srv, rebound.WithConnectTimeout(time.Second), rebound.AllowWhen(rebound.NeverSent))

		r := do(client, request(t, "POST", srv.URL, nil))

		r.is(t, 200, 2, rebound.ReasonAnswered)
		looksLikeATimeout(t, r.Attempts[0].Err)
		assert.Equal(t, time.Second+ms+time.Minute, r.took)
	})
}

func TestTheReadTimeoutMeasuresOnlySilenceDuringARead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := memory.serve(t, trickle(900*ms, 5), step{Body: "ab", CutAfter: 1, Stall: true}, ok)
		client := clientOf(srv, rebound.WithReadTimeout(time.Second), rebound.WithResume(false))

		assert.Equal(t, ".....", get(t, client, srv.URL).body)

		r := get(t, client, srv.URL)
		looksLikeATimeout(t, r.readErr)
		assert.Equal(t, time.Second, r.took)

		resp, err := client.Get(srv.URL)
		require.NoError(t, err)
		defer resp.Body.Close()
		time.Sleep(time.Hour) // a slow reader
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Equal(t, "ok", string(body))
	})
}

// listening gives a call its state before the first attempt. Without, it has none until that fails.
var listening = rebound.WithListener(rebound.Listener{OnAttempt: func(context.Context, rebound.Attempt) {}})

func TestAnAttemptsContextEndsWithItsBody(t *testing.T) {
	for _, option := range []rebound.Option{{}, listening} {
		var attempt context.Context
		client := clientOn(baseFunc(func(req *http.Request) (*http.Response, error) {
			attempt = req.Context()
			return &http.Response{StatusCode: 200, Body: streamOf("body"), Request: req}, nil
		}), rebound.WithAttemptTimeout(time.Minute), option)

		resp, err := client.Do(request(t, "GET", anyURL, nil))
		require.NoError(t, err)
		assert.NoError(t, attempt.Err())
		resp.Body.Close()
		assert.Error(t, attempt.Err())
		assert.NoError(t, resp.Request.Context().Err(), "the response carries the caller's context")
	}
}

func TestATimeoutEndsTheSameWayWithAndWithoutAListener(t *testing.T) {
	neverConnects := baseFunc(func(req *http.Request) (*http.Response, error) {
		if trace := httptrace.ContextClientTrace(req.Context()); trace != nil {
			trace.GetConn(req.URL.Host)
		}
		<-req.Context().Done()
		return nil, req.Context().Err()
	})
	for _, timeout := range []rebound.Option{rebound.WithAttemptTimeout(time.Second), rebound.WithConnectTimeout(time.Second)} {
		for _, method := range []string{"GET", "PUT", "POST"} {
			synctest.Test(t, func(t *testing.T) {
				ending := func(option rebound.Option) string {
					r := do(clientOn(neverConnects, timeout, option, rebound.WithBudget(nil)), request(t, method, anyURL, strings.NewReader("data")))
					require.ErrorIs(t, r.err, context.DeadlineExceeded)
					return fmt.Sprint(r.err, r.Elapsed, r.Attempts[0].Duration, r.MaybeApplied())
				}

				assert.Equal(t, ending(listening), ending(rebound.Option{}), method)
			})
		}
	}
}
