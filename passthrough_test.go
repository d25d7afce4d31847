package rebound_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
)

func TestTheCallersRequestIsUnchangedAndHeadersDoNotAccumulate(t *testing.T) {
	srv := h1.serve(t, unavailable, unavailable, ok)
	client := clientOf(srv, rebound.WithIdempotencyKeys(true), rebound.WithAttemptTimeout(time.Minute),
		rebound.WithBeforeAttempt(func(req *http.Request, _ rebound.Attempt) error {
			req.Header.Add("X-Signature", "signed")
			req.URL.RawQuery += "signed"
			return nil
		}))
	client.Jar, _ = cookiejar.New(nil)
	req := request(t, "POST", srv.URL, streamOf("data"))
	client.Jar.SetCookies(req.URL, []*http.Cookie{{Name: "a", Value: "1"}})
	var before *http.Request
	inner := client.Transport
	client.Transport = baseFunc(func(req *http.Request) (*http.Response, error) {
		before = req.Clone(req.Context())
		defer func() { assert.Equal(t, before, req) }()
		return inner.RoundTrip(req)
	})

	r := do(client, req)

	r.is(t, 200, 3, rebound.ReasonAnswered)
	assert.Equal(t, before.URL, r.Request.URL, "the response names the caller's request")
	got := srv.Requests()
	assert.Equal(t, []string{"signed"}, got[0].Header["X-Signature"])
	assert.Equal(t, []string{"a=1"}, got[0].Header["Cookie"])
	assert.Equal(t, got[0].Header, got[2].Header)
	assert.Equal(t, "/?signed", got[2].URI)
}

func TestRedirectsStayWithTheClient(t *testing.T) {
	found := step{Status: 302, Header: header("Location", "/elsewhere", "Set-Cookie", "a=1")}
	srv := h1.serve(t, unavailable, found, unavailable, found)
	client := clientOf(srv)
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	plain := *client
	plain.Transport = srv.Transport()

	for _, r := range []result{get(t, client, srv.URL), get(t, &plain, reverseProxy(t, srv.URL, client.Transport))} {
		require.NoError(t, r.err)
		assert.Equal(t, 302, r.StatusCode)
		assert.Equal(t, "a=1", r.Header.Get("Set-Cookie"))
	}
	assert.Len(t, srv.Requests(), 4)
}

func reverseProxy(t *testing.T, target string, transport http.RoundTripper) string {
	u, err := url.Parse(target)
	require.NoError(t, err)
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(u) }, Transport: transport})
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func TestReplaysUploadsInsideReverseProxy(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, p protocol) {
		srv := p.serve(t, step{Status: 503, Early: true}, reset, ok)
		proxy := reverseProxy(t, srv.URL, clientOf(srv).Transport)

		r := do(&http.Client{Transport: rebound.NewPool()}, request(t, "PUT", proxy, noise(1, 3<<20)))

		r.is(t, 200, 1, rebound.ReasonAnswered)
		received(t, srv, 2, noise(1, 3<<20))
	})
}

// everyWrapper turns on each feature that may put a wrapper around a response body.
func everyWrapper() []rebound.Option {
	return []rebound.Option{
		rebound.WithAttemptTimeout(time.Minute), rebound.WithReadTimeout(time.Minute), rebound.WithBufferedResponse(1 << 20),
		rebound.WithStrategy(func(a rebound.Attempt) rebound.Decision {
			if a.Response != nil {
				_, _ = io.ReadAll(a.Response.Body)
			}
			return rebound.Decision{}
		}),
	}
}

func TestUpgradedConnectionsStayWritable(t *testing.T) {
	echo := step{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		defer conn.Close() //nolint:errcheck // The client checks what arrives.
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		_, _ = io.Copy(conn, buffered)
	})}
	srv := h1.serve(t, unavailable, echo)
	client := clientOf(srv, everyWrapper()...)

	for _, url := range []string{srv.URL, reverseProxy(t, srv.URL, client.Transport)} {
		req := request(t, "GET", url, nil)
		req.Header = header("Connection", "Upgrade", "Upgrade", "echo")
		resp, err := client.Do(req)
		require.NoError(t, err)
		conn, writable := resp.Body.(io.ReadWriteCloser)
		require.True(t, writable)

		fmt.Fprint(conn, "hello")
		require.NoError(t, conn.(interface{ CloseWrite() error }).CloseWrite())
		echoed, err := io.ReadAll(conn)

		require.NoError(t, err)
		assert.Equal(t, "hello", string(echoed))
		conn.Close()
	}
}

func TestEventStreamsAreNotHeldUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := memory.serve(t, unavailable, step{
			Header: header("Content-Type", "Text/Event-Stream; charset=utf-8", "Transfer-Encoding", "chunked"),
			Body:   "data: 1\ndata: 2\n", CutAfter: 8, Stall: true,
		})
		start := time.Now()

		resp, err := clientOf(srv, everyWrapper()...).Get(srv.URL)
		require.NoError(t, err)
		defer resp.Body.Close()
		line, err := bufio.NewReader(resp.Body).ReadString('\n')

		require.NoError(t, err)
		assert.Equal(t, "data: 1\n", line)
		assert.Equal(t, time.Millisecond, time.Since(start), "only the back-off")
	})
}

// trailing sets a trailer when it has been read to its end, as a checksum would.
type trailing struct {
	io.Reader
	trailer http.Header
}

func (r trailing) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err == io.EOF {
		r.trailer.Set("X-Sum", "sent")
	}
	return n, err
}

func TestTrailersPassBothWays(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		srv := p.serve(t, unavailable, step{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "body")
			_ = http.NewResponseController(w).Flush()
			w.Header().Set(http.TrailerPrefix+"X-Undeclared", "answered")
		})})
		trailer := http.Header{"X-Sum": nil}
		req := request(t, "PUT", srv.URL, trailing{strings.NewReader("data"), trailer})
		req.Trailer = trailer
		hook := rebound.WithBeforeAttempt(func(*http.Request, rebound.Attempt) error { return nil })

		r := do(clientOf(srv, append(everyWrapper(), hook)...), req)

		r.is(t, 200, 2, rebound.ReasonAnswered)
		assert.Equal(t, "answered", r.Trailer.Get("X-Undeclared"))
		for _, got := range srv.Requests() {
			assert.Equal(t, "sent", got.Trailer.Get("X-Sum"))
		}
	})
}

func TestReadingAheadDoesNotWriteTrailersUnderTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := memory.serve(t, step{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "X-Sum")
			_ = http.NewResponseController(w).Flush()
			time.Sleep(time.Minute) // longer than a preview waits
			w.Header().Set("X-Sum", "late")
		})})
		resp, err := clientOf(srv, retryOnCode).Get(srv.URL)
		require.NoError(t, err)
		defer resp.Body.Close()

		time.Sleep(time.Hour)
		assert.Equal(t, http.Header{"X-Sum": nil}, resp.Trailer)
		_, err = io.ReadAll(resp.Body)

		require.NoError(t, err)
		assert.Equal(t, "late", resp.Trailer.Get("X-Sum"))
	})
}
