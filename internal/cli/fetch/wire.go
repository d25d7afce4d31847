package fetch

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/rebound/rebound/internal/credential"
	"github.com/rebound/rebound/internal/replay"
	"github.com/rebound/rebound/internal/sendonce"
	"github.com/rebound/rebound/internal/tlsname"
)

var errHandshake = errors.New("TLS handshake")

// A wire lies beneath the retries, where it sees each attempt as it is sent.
type wire struct {
	pool                   *http.Transport
	stderr                 *console
	showsHeaders, progress bool
	tls                    *tlsFlags
	meter                  *meter // nil without -w
	stalls                 stallWatch

	latest          atomic.Pointer[http.Request]
	handshakeFailed atomic.Bool
}

var (
	_ sendonce.Relay    = (*wire)(nil)
	_ tlsname.Relay     = (*wire)(nil)
	_ tlsname.Overruler = (*wire)(nil)
)

// PoolFor makes w a [sendonce.Relay], which must not copy a request that has no body. That is
// why its trace is in the context of the whole call.
func (w *wire) PoolFor(*http.Request) *http.Transport { return w.pool }

// traced returns the context for the requests that go through w.
func (w *wire) traced(ctx context.Context) context.Context {
	trace := &httptrace.ClientTrace{
		TLSHandshakeDone: func(_ tls.ConnectionState, err error) { w.handshakeFailed.Store(err != nil) },
	}
	if w.showsHeaders {
		w.showRequests(trace)
	}
	return httptrace.WithClientTrace(w.meter.traced(ctx), trace)
}

func (w *wire) RoundTrip(req *http.Request) (*http.Response, error) { return w.attempt(w.pool, req) }

// Through makes w a [tlsname.Relay].
func (w *wire) Through(pool *http.Transport) http.RoundTripper { return wireThrough{w, pool} }

// Overrule makes w a [tlsname.Overruler], so that --cacert and --cert win over a route's tls.
// CURL_CA_BUNDLE is no flag, and does not.
func (w *wire) Overrule(route *tls.Config) {
	flags := w.pool.TLSClientConfig
	if w.tls.caFile != "" {
		route.RootCAs = flags.RootCAs
	}
	route.GetClientCertificate = flags.GetClientCertificate // which comes before Certificates
}

type wireThrough struct {
	wire *wire
	pool *http.Transport
}

func (t wireThrough) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.wire.attempt(t.pool, req)
}

func (w *wire) attempt(pool *http.Transport, req *http.Request) (*http.Response, error) {
	if req.URL.Scheme == "https" {
		w.tls.prepare()
	}
	if httptrace.ContextClientTrace(req.Context()) == nil { // a health check, and no part of the call
		return pool.RoundTrip(req)
	}
	w.latest.Store(req)
	w.handshakeFailed.Store(false)
	if (w.progress || w.meter != nil) && replay.Has(req) {
		req = new(*req)
		req.Body = w.meter.countUpload(req.Body)
		if w.progress {
			req.Body = w.stderr.track("uploading", req.Body, 0, req.ContentLength)
		}
	}

	resp, err := w.stalls.roundTrip(pool, req)
	if err != nil && w.handshakeFailed.Load() {
		err = fmt.Errorf("%w: %w", errHandshake, err) // a hang-up in it is a bare EOF
	}
	if err == nil && resp.Body != http.NoBody {
		resp.Body = markedBody{resp.Body}
	}
	if err == nil && w.showsHeaders {
		for _, line := range headLines(resp, masked) {
			w.stderr.println(strings.TrimSpace("< " + line))
		}
	}
	return resp, err
}

// A bodyError broke a response that had begun. Under --buffer-response it ends an
// attempt, where it would otherwise look like a failure to get any answer.
type bodyError struct{ error }

func (e bodyError) Unwrap() error { return e.error }

type markedBody struct{ io.ReadCloser }

func (b markedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = bodyError{err}
	}
	return n, err
}

// showRequests makes trace print the headers that are really written.
func (w *wire) showRequests(trace *httptrace.ClientTrace) {
	trace.GotConn = func(conn httptrace.GotConnInfo) {
		req, how := w.latest.Load(), "connected to"
		if conn.Reused {
			how = "still connected to"
		}
		w.stderr.println(fmt.Sprintf("* %s %s", how, conn.Conn.RemoteAddr()))
		w.stderr.println(fmt.Sprintf("> %s %s", req.Method, maskURL(req.URL.RequestURI())))
	}
	trace.WroteHeaderField = func(name string, values []string) {
		if name == ":authority" || !strings.HasPrefix(name, ":") {
			w.stderr.println("> " + name + ": " + masked(name, strings.Join(values, ", ")))
		}
	}
	trace.WroteHeaders = func() { w.stderr.println(">") }
}

const mask = "***"

var urlSecret = regexp.MustCompile(`(//)[^\s/?#]*(@)|([?#])[^>"]+`)

// masked returns the value of a header as it may be shown. Any may hold a URL.
func masked(name, value string) string {
	if credential.InHeader(name) {
		return mask
	}
	return maskURL(value)
}

// maskURL hides the userinfo, query and fragment of a URL, which may be relative.
func maskURL(text string) string { return urlSecret.ReplaceAllString(text, "${1}${3}"+mask+"${2}") }
