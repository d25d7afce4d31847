package rebound_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/h2test"
	"github.com/rebound/rebound/internal/neterr"
	"github.com/rebound/rebound/internal/testdns"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/reboundtest"
)

func refusedAddr(t testing.TB) string { return testenv.FreeAddr(t) }

func TestConnectionErrorsAreRetried(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		srv := p.serve(t, reset, reset, ok)
		r := get(t, clientOf(srv), srv.URL)
		r.is(t, 200, 3, rebound.ReasonAnswered)
		assert.Equal(t, "connection", r.Attempts[0].Cause())
	})

	r := get(t, rebound.NewClient(quick()...), "http://"+refusedAddr(t))
	r.fails(t, 3, rebound.ReasonAttempts)
	assert.Equal(t, "connect", r.Final.Cause())
	assert.ErrorAs(t, r.err, new(*net.OpError))
}

func quietTLSServer(t *testing.T, config *tls.Config) *httptest.Server {
	srv := httptest.NewUnstartedServer(http.NotFoundHandler())
	srv.TLS, srv.Config.ErrorLog = config, log.New(io.Discard, "", 0)
	srv.StartTLS()
	t.Cleanup(srv.Close)
	return srv
}

func TestTLSRejectionsAreNotRetried(t *testing.T) {
	once := func(base http.RoundTripper, url string) error {
		r := get(t, clientOn(base), url)
		r.fails(t, 1, rebound.ReasonPermanent)
		return r.err
	}
	srv := quietTLSServer(t, nil)
	err := once(rebound.NewPool(), srv.URL)
	assert.ErrorAs(t, err, new(x509.UnknownAuthorityError))
	assert.IsType(t, &tls.CertificateVerificationError{}, errors.Unwrap(err), "as it is without rebound") //nolint:testifylint // The direct child is the point.

	wrongName := srv.Client().Transport.(*http.Transport).Clone()
	wrongName.TLSClientConfig.ServerName = "wrong.test"
	assert.ErrorAs(t, once(wrongName, srv.URL), new(x509.HostnameError))

	strict := quietTLSServer(t, &tls.Config{ClientAuth: tls.RequireAnyClientCert, MaxVersion: tls.VersionTLS12})
	assert.ErrorContains(t, once(strict.Client().Transport, strict.URL), "remote error")

	assert.ErrorIs(t, once(rebound.NewPool(), strings.Replace(h1.serve(t).URL, "http:", "https:", 1)), http.ErrSchemeMismatch)
}

// fakeDNS is a pool whose every lookup gets this code, from no server at all.
func fakeDNS(code uint16) *http.Transport {
	resolver := testdns.Resolver(func(string, uint16) (uint16, [][]byte) { return code, nil })
	return &http.Transport{DialContext: (&net.Dialer{Resolver: resolver}).DialContext}
}

func TestAnUnknownHostIsPermanentButAFailedLookupIsNot(t *testing.T) {
	get(t, clientOn(fakeDNS(testdns.NoSuchName)), "http://service.test./").fails(t, 1, rebound.ReasonPermanent)

	r := get(t, clientOn(fakeDNS(testdns.ServerFailure)), "http://service.test./")
	r.fails(t, 3, rebound.ReasonAttempts)
	assert.Equal(t, "dns", r.Final.Cause())
}

func TestEachUntypedErrorIsProvokedAndNotRetried(t *testing.T) {
	withBody := func(length int64) func(*http.Request, *reboundtest.Server) {
		return func(r *http.Request, _ *reboundtest.Server) { r.Body, r.ContentLength = streamOf("12345"), length }
	}
	withHeader := func(name, value string) func(*http.Request, *reboundtest.Server) {
		return func(r *http.Request, _ *reboundtest.Server) { r.Header.Set(name, value) }
	}
	provoke := map[string]struct {
		over  protocol
		spoil func(*http.Request, *reboundtest.Server)
	}{
		"unsupported protocol scheme":             {h1, func(r *http.Request, _ *reboundtest.Server) { r.URL.Scheme = "gopher" }},
		"http: no Host in request URL":            {h1, func(r *http.Request, _ *reboundtest.Server) { r.URL.Host = "" }},
		"http: nil Request.Header":                {h1, func(r *http.Request, _ *reboundtest.Server) { r.Header = nil }},
		"net/http: invalid method":                {h1, func(r *http.Request, _ *reboundtest.Server) { r.Method = "A B" }},
		"net/http: invalid header":                {h1, withHeader("X-Name", "a\r\nb")},
		"net/http: invalid trailer":               {h1, func(r *http.Request, _ *reboundtest.Server) { r.Trailer = header("X-Name", "a\nb") }},
		"net/http: can't write control character": {h1, func(r *http.Request, _ *reboundtest.Server) { r.URL.RawQuery = "a\nb" }},
		"http: ContentLength=":                    {h1, withBody(10)},
		"http: Request.ContentLength=":            {h1, func(r *http.Request, _ *reboundtest.Server) { r.ContentLength = 5 }},
		"invalid request :path":                   {h2, func(r *http.Request, _ *reboundtest.Server) { r.URL.Opaque = "no-slash" }},
		"invalid Trailer key": {h1, func(r *http.Request, _ *reboundtest.Server) {
			r.Body, r.Trailer = streamOf("data"), header("Content-Length", "4")
		}},
		"invalid Host header":                               {h2, func(r *http.Request, _ *reboundtest.Server) { r.Host = "a b" }},
		"invalid Connection request header":                 {h2, withHeader("Connection", "other")},
		"invalid Transfer-Encoding request header":          {h2, withHeader("Transfer-Encoding", "gzip")},
		"invalid Upgrade request header":                    {h2, withHeader("Upgrade", "other")},
		"request body larger than specified content length": {h2, withBody(2)},
		"request header list larger than peer's advertised limit": {h2, func(r *http.Request, srv *reboundtest.Server) {
			get(t, clientOf(srv), srv.URL) // the limit comes with the connection's settings
			r.Header.Set("X-Large", strings.Repeat("a", 2<<20))
		}},
		"net/http: server response headers exceeded": {h1, func(_ *http.Request, srv *reboundtest.Server) {
			srv.Transport().MaxResponseHeaderBytes = 10
		}},
		"http2: response header list larger than advertised limit": {h2, func(_ *http.Request, srv *reboundtest.Server) {
			srv.Transport().MaxResponseHeaderBytes = 1 << 10
		}},
	}

	for _, known := range neterr.Texts {
		text := known.Part
		if known.Kind != neterr.Invalid && known.Kind != neterr.HugeHeaders || known.Foreign {
			continue // the bench module has the other libraries, and the rest have tests of their own
		}
		t.Run(text, func(t *testing.T) {
			require.Contains(t, provoke, text)
			srv := provoke[text].over.serve(t, step{Header: header("X-A", strings.Repeat("a", 700), "X-B", strings.Repeat("b", 700))})
			req := request(t, "PUT", srv.URL, nil)
			provoke[text].spoil(req, srv)

			resp, err := clientOf(srv).Transport.RoundTrip(req)

			assert.ErrorContains(t, err, text)
			result{Record: rebound.RecordOf(resp, err), err: err}.fails(t, 1, rebound.ReasonPermanent)
		})
	}
}

type tokenError struct{ Response *http.Response }

func (*tokenError) Error() string { return "cannot fetch a token" }

func TestAnErrorMadeFromAResponseIsJudgedByItsStatus(t *testing.T) {
	failing := func(status int) *http.Client {
		return clientOn(baseFunc(func(req *http.Request) (*http.Response, error) {
			return nil, fmt.Errorf("auth: %w", &tokenError{respond(req, status)})
		}))
	}
	get(t, failing(401), anyURL).fails(t, 1, rebound.ReasonPermanent)
	get(t, failing(503), anyURL).fails(t, 3, rebound.ReasonAttempts)
}

func TestHTTP2FaultsAreRetriedWithTheWholeBody(t *testing.T) {
	for _, fault := range h2test.Faults {
		t.Run(fault.Name, func(t *testing.T) {
			for _, body := range []io.Reader{strings.NewReader("data"), streamOf("data")} {
				srv := h2test.Start(t, fault, 1)

				r := do(clientOn(srv.Pool), request(t, "PUT", srv.URL, body))

				require.NoError(t, r.err)
				assert.Equal(t, "data", r.body)
				assert.Equal(t, 2, srv.Requests())
			}
		})
	}
}

// flipper spoils one byte of what a client writes, once it is well into its upload.
type flipper struct {
	net.Conn
	left *atomic.Int64
}

func (c flipper) Write(p []byte) (int, error) {
	if left := c.left.Add(-int64(len(p))); left < 0 && left >= -int64(len(p)) {
		p = slices.Clone(p)
		p[len(p)-1] ^= 1
	}
	return c.Conn.Write(p)
}

func TestOneFlippedByteInAnUploadIsRetried(t *testing.T) {
	srv := h2.serve(t, ok)
	var left atomic.Int64
	left.Store(8 << 10)
	srv.Transport().DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return flipper{conn, &left}, err
	}

	do(clientOf(srv), request(t, "PUT", srv.URL, strings.NewReader(noiseText(1, 9<<10)))).is(t, 200, 2, rebound.ReasonAnswered)
}

func TestANameThatHasWorkedIsRetriedWhenItIsMissing(t *testing.T) {
	srv := h1.serve(t, ok)
	var missing atomic.Int32
	pool := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
		if missing.Add(-1) >= 0 {
			return fakeDNS(testdns.NoSuchName).DialContext(ctx, network, addr)
		}
		return new(net.Dialer).DialContext(ctx, network, strings.TrimPrefix(srv.URL, "http://"))
	}}
	client := clientOn(pool)
	get(t, client, "http://service.test./").is(t, 200, 1, rebound.ReasonAnswered)

	missing.Store(3)
	get(t, client, "http://sevrice.test./").fails(t, 1, rebound.ReasonPermanent)
	get(t, client, "http://service.test./").is(t, 200, 3, rebound.ReasonAnswered)
}

func TestAProxysRefusalIsJudgedByItsStatus(t *testing.T) {
	for _, c := range []struct {
		answer            string
		ourPool, anyOther int // attempts
	}{
		{"403 Forbidden", 1, 1},
		{"407 Log In First", 1, 1},
		{"407 Service Unavailable", 1, 3}, // another pool keeps only the words
		{"502 Bad Gateway", 3, 3},
		{"503 Come Back Later", 3, 1},
	} {
		proxy := h1.serve(t, step{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			fmt.Fprintf(conn, "HTTP/1.1 %s\r\nContent-Length: 0\r\n\r\n", c.answer)
			_ = conn.Close()
		})})
		for pool, attempts := range map[*http.Transport]int{rebound.NewPool(): c.ourPool, new(http.Transport): c.anyOther} {
			pool.Proxy = func(*http.Request) (*url.URL, error) { return url.Parse(proxy.URL) }
			assert.Len(t, get(t, clientOn(pool), "https://service.test/").Attempts, attempts, c.answer)
		}
	}
}

func TestHeadersThatEndAnHTTP2ConnectionAreTriedTwice(t *testing.T) {
	srv := h2.serve(t, step{Header: header("X-Large", strings.Repeat("a", 64<<10))})
	srv.Transport().MaxResponseHeaderBytes = 1 << 10

	get(t, clientOf(srv, rebound.WithMaxAttempts(5)), srv.URL).fails(t, 2, rebound.ReasonPermanent)
}

func TestAnInvalidRequestIsSeenThroughAClosedConnection(t *testing.T) {
	closed := baseFunc(func(*http.Request) (*http.Response, error) { return nil, &net.OpError{Op: "read", Err: net.ErrClosed} })
	req := request(t, "PUT", anyURL, streamOf("data"))
	do(clientOn(closed), req).fails(t, 3, rebound.ReasonAttempts)

	req = request(t, "PUT", anyURL, streamOf("data"))
	req.Trailer = header("Content-Length", "4")
	r := do(clientOn(closed), req)
	r.fails(t, 1, rebound.ReasonPermanent)
	assert.ErrorContains(t, r.err, "invalid Trailer key")
}
