package rebound_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound"
)

func TestTheBodySurvivesARefusedDialAndIsClosedOnce(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		srv := p.serve(t, ok)
		var dials atomic.Int32
		srv.Transport().DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if dials.Add(1) == 1 {
				addr = refusedAddr(t)
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		}
		body := streamOf("data")

		do(clientOf(srv), request(t, "PUT", srv.URL, body)).is(t, 200, 2, rebound.ReasonAnswered)

		received(t, srv, 0, strings.NewReader("data"))
		body.closedOnce(t)
	})
}

func TestTheBodyIsClosedOnceHoweverTheCallEnds(t *testing.T) {
	failingHook := rebound.WithBeforeAttempt(func(*http.Request, rebound.Attempt) error { return errors.New("no token") })
	options := []rebound.Option{{}, rebound.WithMaxAttempts(1), rebound.WithMaxAttempts(0), failingHook, rebound.WithAttemptTimeout(time.Minute)}
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, answer := range []step{ok, unavailable, reset, {Status: 503, Early: true}} {
			srv := p.serve(t, answer)
			for i, option := range options {
				for _, method := range []string{"PUT", "POST"} {
					body := streamOf("data")
					req := request(t, method, srv.URL, body)
					if i%2 == 1 {
						req.GetBody = func() (io.ReadCloser, error) { return streamOf("data"), nil }
					}
					if resp, err := clientOf(srv, option).Transport.RoundTrip(req); err == nil {
						resp.Body.Close()
					}
					body.closedOnce(t)
				}
			}
		}
	})
}

func TestTheBodysOwnErrorIsNotRetried(t *testing.T) {
	sentinel := errors.New("the disk is on fire")
	broken := func() io.ReadCloser {
		return io.NopCloser(io.MultiReader(strings.NewReader("start"), iotest.ErrReader(sentinel)))
	}
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, length := range []int64{-1, 100} {
			for _, getBody := range []func() (io.ReadCloser, error){nil, func() (io.ReadCloser, error) { return broken(), nil }} {
				srv := p.serve(t, ok)
				client := clientOf(srv)
				get(t, client, srv.URL) // warms the connection
				req := request(t, "PUT", srv.URL, broken())
				req.ContentLength, req.GetBody = length, getBody

				r := do(client, req)

				r.fails(t, 1, rebound.ReasonPermanent)
				assert.ErrorIs(t, r.err, sentinel)
				srv.Close()
				for _, got := range srv.Requests()[1:] {
					assert.False(t, got.Complete)
				}
			}
		}
	})
}

func TestWhenGetBodyFailsTheLastResponseStands(t *testing.T) {
	page := noiseText(1, 1<<20) // too long to have been kept in memory
	srv := h1.serve(t, step{Status: 503, Body: page}, ok)
	req := request(t, "PUT", srv.URL, strings.NewReader("data"))
	req.GetBody = func() (io.ReadCloser, error) { return nil, errors.New("gone") }

	r := do(clientOf(srv), req)

	r.is(t, 503, 2, rebound.ReasonBody)
	sameBytes(t, page, r.body)
	assert.ErrorContains(t, r.Attempts[1].Err, "gone")
	assert.Len(t, srv.Requests(), 1)
}

func TestAFileThatChangedIsNotSentAgain(t *testing.T) {
	file := fileWith(t, "first version")
	srv := h1.serve(t, step{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		assert.NoError(t, os.WriteFile(file.Name(), []byte("second"), 0o600))
		w.WriteHeader(http.StatusServiceUnavailable)
	})})

	do(clientOf(srv), request(t, "PUT", srv.URL, file)).is(t, 503, 1, rebound.ReasonBody)
}

// failsOnClose is like the output of a command that turns out to have failed.
type failsOnClose struct{ io.Reader }

var errExit = errors.New("exit status 2")

func (failsOnClose) Close() error { return errExit }

func TestAStreamThatFailsOnCloseIsNotCommitted(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		srv := p.serve(t, ok)

		r := do(clientOf(srv), request(t, "PUT", srv.URL, failsOnClose{strings.NewReader("half an archive")}))

		r.fails(t, 1, rebound.ReasonPermanent)
		assert.ErrorIs(t, r.err, errExit)
		srv.Close()
		for _, got := range srv.Requests() {
			assert.False(t, got.Complete)
		}
	})
}

func TestABodyThatAMockReadsOnlyInPartIsClosed(t *testing.T) {
	for _, answer := range []io.ReadCloser{nil, streamOf("answer")} {
		body := streamOf(noiseText(1, 1<<20))
		do(clientOn(baseFunc(func(req *http.Request) (*http.Response, error) {
			_, err := req.Body.Read(make([]byte, 10))
			return &http.Response{StatusCode: 200, Body: answer}, err
		})), request(t, "PUT", anyURL, body))

		body.closedOnce(t)
	}
}
