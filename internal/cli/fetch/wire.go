package fetch

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"os"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/spf13/pflag"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/credential"
	"github.com/rebound/rebound/internal/dial"
	"github.com/rebound/rebound/internal/replay"
	"github.com/rebound/rebound/internal/sendonce"
	"github.com/rebound/rebound/internal/tlsname"
)

// connectionFlags are the flags that set up the base transport.
type connectionFlags struct {
	caFile     string
	insecure   bool
	compressed bool
}

func (c *connectionFlags) register(flags *pflag.FlagSet) {
	flags.BoolVar(&c.compressed, "compressed", false, "ask for gzip, and unzip the response")
	flags.Func("cacert", "trust the certificates in this PEM `file`, not the system's", cli.SetPath(&c.caFile))
	flags.BoolVarP(&c.insecure, "insecure", "k", false, "do not verify the server's certificate")
}

func (c *connectionFlags) newPool() (*http.Transport, error) {
	pool := rebound.NewPool()
	pool.DisableCompression = !c.compressed
	pool.TLSClientConfig = &tls.Config{InsecureSkipVerify: c.insecure}
	if c.caFile != "" {
		pem, err := os.ReadFile(c.caFile)
		if err != nil {
			return nil, exit.Errorf(exit.CertificateCAs, "--cacert: %w", err)
		}
		pool.TLSClientConfig.RootCAs = x509.NewCertPool()
		if !pool.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem) {
			return nil, exit.Errorf(exit.CertificateCAs, "--cacert: %s holds no PEM certificate", c.caFile)
		}
	}
	// The pool's own limits would cut a longer --connect-timeout short.
	pool.DialContext, pool.TLSHandshakeTimeout = dial.New(0).DialContext, 0
	return pool, nil
}

var errHandshake = errors.New("TLS handshake")

// A wire lies beneath the retries, where it sees each attempt as it is sent.
type wire struct {
	pool              *http.Transport
	stderr            *console
	verbose, progress bool

	latest          atomic.Pointer[http.Request]
	handshakeFailed atomic.Bool
}

var (
	_ sendonce.Relay = (*wire)(nil)
	_ tlsname.Relay  = (*wire)(nil)
)

// PoolFor makes w a [sendonce.Relay], which must not copy a request that has no body. That is
// why its trace is in the context of the whole call.
func (w *wire) PoolFor(*http.Request) *http.Transport { return w.pool }

// traced returns the context for the requests that go through w.
func (w *wire) traced(ctx context.Context) context.Context {
	trace := &httptrace.ClientTrace{
		TLSHandshakeDone: func(_ tls.ConnectionState, err error) { w.handshakeFailed.Store(err != nil) },
	}
	if w.verbose {
		w.showRequests(trace)
	}
	return httptrace.WithClientTrace(ctx, trace)
}

func (w *wire) RoundTrip(req *http.Request) (*http.Response, error) { return w.send(w.pool, req) }

// Through makes w a [tlsname.Relay].
func (w *wire) Through(pool *http.Transport) http.RoundTripper { return wireThrough{w, pool} }

type wireThrough struct {
	wire *wire
	pool *http.Transport
}

func (t wireThrough) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.wire.send(t.pool, req)
}

func (w *wire) send(pool *http.Transport, req *http.Request) (*http.Response, error) {
	if httptrace.ContextClientTrace(req.Context()) == nil { // a health check, and no part of the call
		return pool.RoundTrip(req)
	}
	w.latest.Store(req)
	w.handshakeFailed.Store(false)
	if w.progress && replay.Has(req) {
		req = new(*req)
		req.Body = w.stderr.track("uploading", req.Body, req.ContentLength)
	}

	resp, err := pool.RoundTrip(req)
	if err != nil && w.handshakeFailed.Load() {
		err = fmt.Errorf("%w: %w", errHandshake, err) // a hang-up in it is a bare EOF
	}
	if err == nil && resp.Body != http.NoBody {
		resp.Body = markedBody{resp.Body}
	}
	if err == nil && w.verbose {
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
