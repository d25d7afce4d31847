package rebound_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
)

func TestWhenNothingWasRetriedTheErrorIsTheBasesOwn(t *testing.T) {
	hangsUp := baseFunc(func(*http.Request) (*http.Response, error) { return nil, io.EOF })
	for _, c := range []struct {
		method string
		option rebound.Option
		reason rebound.Reason
	}{
		{"POST", rebound.Option{}, rebound.ReasonUnsafe},
		{"POST", rebound.WithAttemptTimeout(time.Minute), rebound.ReasonUnsafe},
		{"POST", listening, rebound.ReasonUnsafe},
		{"GET", rebound.WithMaxAttempts(1), rebound.ReasonAttempts},
		{"GET", rebound.WithStrategy(func(rebound.Attempt) rebound.Decision { return rebound.Stop() }), rebound.ReasonStrategy},
	} {
		client := clientOn(hangsUp, c.option)

		r := do(client, request(t, c.method, anyURL, nil))

		assert.Same(t, io.EOF, errors.Unwrap(r.err))
		assert.Equal(t, c.reason, r.Reason, "listeners are told why")
		fromError := rebound.RecordOf(nil, r.err)
		assert.Equal(t, "1 attempt (connection)", fromError.String())
		assert.Equal(t, c.method == "POST", fromError.MaybeApplied())
	}
}

func TestADialersOwnSentinelComesBackAsItIs(t *testing.T) {
	blocked := errors.New("blocked by policy")
	pool := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return nil, blocked }}

	r := get(t, clientOn(pool), anyURL)

	assert.Same(t, blocked, errors.Unwrap(r.err))
	assert.Zero(t, rebound.RecordOf(nil, r.err))
	assert.Len(t, r.Attempts, 3, "listeners are told")
}

func TestTheBasesErrorIsKeptWhenTheCallerHasGone(t *testing.T) {
	aborted := errors.New("the base's own words")
	for failures := range 2 {
		ctx, cancel := context.WithCancel(t.Context())
		left := failures
		r := do(clientOn(baseFunc(func(req *http.Request) (*http.Response, error) {
			if left--; left >= 0 {
				return respond(req, 503), nil
			}
			cancel()
			return nil, aborted
		})), request(t, "GET", anyURL, nil).WithContext(ctx))

		assert.ErrorContains(t, r.err, aborted.Error())
		assert.ErrorIs(t, r.err, aborted)
		assert.Equal(t, failures > 0, errors.Is(r.err, context.Canceled))
		cancel()
	}
}

func TestCancellingAFullDuplexUploadAlwaysSaysSo(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		srv := p.serve(t, step{Early: true, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).Flush()
			_, _ = io.Copy(io.Discard, r.Body)
		})})
		for range 100 {
			ctx, cancel := context.WithCancel(t.Context())
			body, writer := io.Pipe()
			go fmt.Fprint(writer, "first")
			resp, err := clientOf(srv).Do(request(t, "PUT", srv.URL, body).WithContext(ctx))
			require.NoError(t, err)

			cancel()
			_, err = io.ReadAll(resp.Body)

			resp.Body.Close()
			if resp.ProtoMajor == 2 || err != nil { // an HTTP/1 server may end the response first
				require.ErrorIs(t, err, context.Canceled)
			}
		}
	})
}

func TestARequestStoppedByCancelRequestIsNotSentAgain(t *testing.T) {
	req := request(t, "GET", anyURL, nil)
	pool := new(http.Transport)
	srv := h1.serve(t, step{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		pool.CancelRequest(req) //nolint:staticcheck // Deprecated, and still in use.
		<-r.Context().Done()
	})}, ok)
	req.URL.Host = srv.URL[len("http://"):]

	_, err := clientOn(pool).Transport.RoundTrip(req)

	assert.EqualError(t, err, "net/http: request canceled")
	assert.Len(t, srv.Requests(), 1)
}
