package rebound_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/internal/h2test"
	"github.com/rebound/rebound/internal/testenv"
)

// wrapped hides a pool, as tracing and authentication do.
func wrapped(pool http.RoundTripper) http.RoundTripper { return baseFunc(pool.RoundTrip) }

// withClosableBody gives req a body that is spoilt by a Close, and a GetBody for more.
func withClosableBody(req *http.Request, text string) *http.Request {
	req.Body, req.ContentLength = streamOf(text), int64(len(text))
	req.GetBody = func() (io.ReadCloser, error) { return streamOf(text), nil }
	return req
}

func TestAHealthyServersGoAwaysLoseAndDoubleNoPost(t *testing.T) {
	t.Parallel()
	type post func(url, id string) *http.Request
	ofBytes := func(url, id string) *http.Request { return request(t, "POST", url+"?"+id, strings.NewReader(id)) }
	ofStream := func(url, id string) *http.Request { return request(t, "POST", url+"?"+id, streamOf(id)) }
	for name, c := range map[string]struct {
		post   post
		wrap   bool
		option rebound.Option
	}{
		"bytes":                     {post: ofBytes},
		"bytes, wrapped base":       {post: ofBytes, wrap: true},
		"bytes, timeout":            {post: ofBytes, option: rebound.WithAttemptTimeout(time.Minute)},
		"bytes, listener":           {post: ofBytes, option: listening},
		"a stream that may be kept": {post: ofStream, option: rebound.AllowWhen(rebound.NeverSent)},
		"no body":                   {post: func(url, id string) *http.Request { return request(t, "POST", url+"?"+id, nil) }},
		"a body that closes": {post: func(url, id string) *http.Request {
			return withClosableBody(request(t, "POST", url+"?"+id, nil), id)
		}},
		"a hook's body": {post: ofBytes, option: rebound.WithBeforeAttempt(func(req *http.Request, _ rebound.Attempt) error {
			req.Body = io.NopCloser(strings.NewReader(req.URL.RawQuery))
			return nil
		})},
	} {
		t.Run(name, func(t *testing.T) {
			srv := h2test.StartRenewing(t)
			base := srv.Client().Transport
			if c.wrap {
				base = wrapped(base)
			}
			client := &http.Client{Transport: rebound.NewTransport(base, c.option)}

			srv.Check(t, testenv.Scale(testenv.Size(300, 1600), 100_000), func(id string) error {
				r := do(client, c.post(srv.URL, id))
				if r.err == nil && r.StatusCode != http.StatusOK {
					return fmt.Errorf("status %d", r.StatusCode)
				}
				return r.err
			})
		})
	}
}

func TestAProtocolErrorNeverDoublesAPost(t *testing.T) {
	servers := map[string]func(testing.TB, h2test.Fault, int) *h2test.Server{"TLS": h2test.Start, "cleartext": h2test.StartCleartext}
	bodies := map[string]func(*http.Request) *http.Request{
		"no body": func(req *http.Request) *http.Request { return req },
		"a body":  func(req *http.Request) *http.Request { return withClosableBody(req, "pay") },
	}
	for server, start := range servers {
		for body, withBody := range bodies {
			for _, wrap := range []bool{false, true} {
				for _, warm := range []bool{false, true} {
					t.Run(fmt.Sprintf("%s/%s/wrapped %v/warm %v", server, body, wrap, warm), func(t *testing.T) {
						srv := start(t, h2test.ProtocolError, 0)
						client := clientOn(map[bool]http.RoundTripper{false: srv.Pool, true: wrapped(srv.Pool)}[wrap])
						if warm {
							get(t, client, srv.URL).is(t, 200, 1, rebound.ReasonAnswered)
						}
						before := srv.Requests()
						srv.FailNext(3)

						r := do(client, withBody(request(t, "POST", srv.URL, nil)))

						r.fails(t, 1, rebound.ReasonUnsafe)
						assert.Equal(t, 1, srv.Requests()-before)
						assert.True(t, r.MaybeApplied())
					})
				}
			}
		}
	}
}

func TestAHostThatAnsweredInHTTP1MayYetSpeakHTTP2(t *testing.T) {
	for name, firstIn1 := range map[string]func(*h2test.Server) (http.RoundTripper, http.Header){
		"a WebSocket handshake": func(srv *h2test.Server) (http.RoundTripper, http.Header) {
			return srv.Pool, header("Connection", "Upgrade", "Upgrade", "websocket")
		},
		"an older replica": func(srv *h2test.Server) (http.RoundTripper, http.Header) {
			old := &http.Transport{TLSClientConfig: srv.Pool.TLSClientConfig.Clone(), DisableKeepAlives: true}
			old.TLSClientConfig.NextProtos = nil
			return baseFunc(func(req *http.Request) (*http.Response, error) {
				return map[string]*http.Transport{"GET": old, "POST": srv.Pool}[req.Method].RoundTrip(req)
			}), http.Header{}
		},
	} {
		for _, fault := range []h2test.Fault{h2test.ProtocolError, h2test.GoAway} {
			for _, body := range []string{"", "pay"} {
				t.Run(name+"/"+fault.Name+"/"+body, func(t *testing.T) {
					srv := h2test.Start(t, fault, 1)
					base, h := firstIn1(srv)
					client, first := clientOn(base), request(t, "GET", srv.URL, nil)
					first.Header = h
					require.Equal(t, 1, do(client, first).ProtoMajor)

					r := do(client, request(t, "POST", srv.URL, strings.NewReader(body)))

					if fault.Unprocessed {
						r.is(t, 200, 1, rebound.ReasonAnswered)
						assert.Equal(t, body, r.body)
					} else {
						r.fails(t, 1, rebound.ReasonUnsafe)
						assert.Equal(t, 1, srv.Requests())
					}
				})
			}
		}
	}
}

func TestOverHTTP2APostWithNoBodyKeepsItsLengthAndCanBeCancelled(t *testing.T) {
	srv := h2.serve(t, ok, ok, step{Delay: time.Minute})
	client := clientOf(srv, rebound.WithBudget(nil)) // which would stop sending to a host that lets all time out
	for i := range 2 {
		do(client, request(t, "POST", srv.URL, nil)).is(t, 200, 1, rebound.ReasonAnswered)
		assert.Equal(t, "0", srv.Requests()[i].Header.Get("Content-Length"))
	}
	for i := range 200 { // for the race detector, at every point of the send
		client.Timeout = time.Duration(1+i) * 2 * time.Microsecond
		looksLikeATimeout(t, do(client, request(t, "POST", srv.URL, nil)).err)
		client.CloseIdleConnections()
	}
}

func TestOverHTTP1APostWithNoBodyLooksAsItDoesWithoutRebound(t *testing.T) {
	srv := quietTLSServer(t, nil)
	srv.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header["Content-Length"], r.TransferEncoding)
	})
	for _, base := range []http.RoundTripper{srv.Client().Transport, wrapped(srv.Client().Transport)} {
		client := clientOn(base)
		for range 2 {
			assert.Equal(t, "[0] []", do(client, request(t, "POST", srv.URL, nil)).body)
		}
	}
}

func TestWhatAServerDidNotProcessWasNeverSent(t *testing.T) {
	for _, fault := range h2test.Faults {
		guardtest.Bubble(t, fault.Name, func(t *testing.T) {
			srv := h2test.StartInMemory(t, fault, 6) // more than are resent within one attempt

			r := do(clientOn(srv.Pool, rebound.AllowWhen(rebound.NeverSent)), request(t, "POST", srv.URL, streamOf("pay")))

			if fault.Unprocessed {
				r.is(t, 200, 2, rebound.ReasonAnswered)
				assert.Equal(t, "pay", r.body)
				assert.False(t, r.MaybeApplied())
			} else {
				r.fails(t, 1, rebound.ReasonUnsafe)
			}
		})
	}
}

func TestEveryResendOfAKeyedOrConditionalWriteIsOnTheRecord(t *testing.T) {
	for _, body := range []string{"", "pay"} {
		srv := h1.serve(t, ok, reset, ok)
		get(t, clientOf(srv), srv.URL) // net/http is bolder on a warm connection
		req := request(t, "POST", srv.URL, strings.NewReader(body))
		req.Header.Set("Idempotency-Key", "7")

		do(clientOf(srv), req).is(t, 200, 2, rebound.ReasonAnswered)

		assert.Equal(t, "7", srv.Requests()[2].Header.Get("Idempotency-Key"))
	}

	for method, body := range map[string]string{"PUT": "mine", "DELETE": "", "MKCOL": ""} {
		srv := h2test.Start(t, h2test.ProtocolError, 0)
		for _, base := range []http.RoundTripper{srv.Pool, wrapped(srv.Pool)} {
			srv.FailNext(1)
			req := request(t, method, srv.URL, strings.NewReader(body))
			req.Header.Set("If-Match", "*")
			do(clientOn(base), req).is(t, 200, 2, rebound.ReasonAnswered)
		}
	}
}

func TestAnErrorThatOnlyQuotesAGoAwayIsNoLeaveToResend(t *testing.T) {
	var sent int
	client := clientOn(baseFunc(func(*http.Request) (*http.Response, error) {
		sent++
		return nil, errors.New("500 from the server: http2: Transport received Server's graceful shutdown GOAWAY")
	}), rebound.AllowWhen(rebound.NeverSent))

	r := do(client, request(t, "POST", "https://service.test/", strings.NewReader("pay")))

	assert.Equal(t, 1, sent)
	assert.True(t, r.MaybeApplied())
}

func TestADialersOwnRequestsDoNotDisturbAPostWithNoBody(t *testing.T) {
	srv, resolver := h2.serve(t, ok), h2.serve(t, ok)
	srv.Transport().DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		do(&http.Client{Transport: resolver.Transport()}, request(t, "POST", resolver.URL, nil).WithContext(ctx))
		return new(net.Dialer).DialContext(ctx, network, addr)
	}

	do(clientOf(srv), request(t, "POST", srv.URL, nil)).is(t, 200, 1, rebound.ReasonAnswered)

	assert.Equal(t, "0", srv.Requests()[0].Header.Get("Content-Length"))
}

func TestACachesAnswerSaysNothingOfTheVersion(t *testing.T) {
	srv := h2test.StartCleartext(t, h2test.ProtocolError, 3)
	client := clientOn(baseFunc(func(req *http.Request) (*http.Response, error) {
		if req.Method == http.MethodGet {
			return &http.Response{StatusCode: 200, ProtoMajor: 1}, nil
		}
		return srv.Pool.RoundTrip(req)
	}))
	get(t, client, srv.URL)

	do(client, request(t, "POST", srv.URL, strings.NewReader("pay"))).fails(t, 1, rebound.ReasonUnsafe)

	assert.Equal(t, 1, srv.Requests())
}

func TestWhatIsTurnedAwayIsResentWhateverMadeItsBody(t *testing.T) {
	srv := h2test.Start(t, h2test.GoAway, 1)
	keyed := request(t, "PUT", srv.URL, strings.NewReader("pay"))
	keyed.Header.Set("Idempotency-Key", "7")
	do(clientOn(srv.Pool, rebound.WithMaxAttempts(1)), keyed).is(t, 200, 1, rebound.ReasonAnswered)

	srv.FailNext(1)
	r := do(clientOn(srv.Pool, rebound.WithBeforeAttempt(func(req *http.Request, _ rebound.Attempt) error {
		req.Body = &stream{Reader: req.Body}
		return nil
	})), request(t, "POST", srv.URL, strings.NewReader("pay")))
	r.is(t, 200, 2, rebound.ReasonAnswered)
	assert.Equal(t, "pay", r.body)
}

func TestAStreamIsNotLostToAConnectionThatGoesOutOfUseAsItIsChosen(t *testing.T) {
	for name, warm := range map[string]bool{"to a known host": true, "as the first request": false} {
		t.Run(name, func(t *testing.T) {
			srv := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { _, _ = io.Copy(w, req.Body) }))
			srv.EnableHTTP2 = true
			srv.StartTLS()
			t.Cleanup(srv.Close)
			client := clientOn(srv.Client().Transport)
			if warm {
				require.NoError(t, get(t, client, srv.URL).err)
			}

			// The POST has chosen the connection, and another request makes itself the last on it.
			retire := sync.OnceFunc(func() {
				last := request(t, "GET", srv.URL, nil)
				last.Close = true
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				do(client, last.WithContext(ctx))
			})
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { retire() }})
			r := do(client, request(t, "POST", srv.URL, streamOf("pay")).WithContext(ctx))

			require.NoError(t, r.err)
			assert.Equal(t, "pay", r.body)
		})
	}
}
