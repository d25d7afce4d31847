package gateway

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"

	"github.com/rebound/rebound/internal/replay"
	"github.com/rebound/rebound/internal/sendonce"
	"github.com/rebound/rebound/internal/tlsname"
)

// rewrite addresses a request to its route, whose failover guard picks the
// endpoint, scheme and all. Of the client's URL it keeps only the path and the query.
func (x *exchange) rewrite(r *httputil.ProxyRequest) {
	if len(r.In.Trailer) > 0 {
		r.Out = r.Out.WithContext(context.WithValue(r.Out.Context(), trailerKey{}, r.In.Trailer))
	}
	out := r.Out
	path := x.path.Without(x.route.stripped)
	*out.URL = url.URL{
		Scheme:     "http",
		Host:       x.route.Outer.Name,
		Path:       path.Decoded,
		RawPath:    path.Escaped,
		RawQuery:   r.In.URL.RawQuery, // ReverseProxy drops the parts that it cannot parse
		ForceQuery: r.In.URL.ForceQuery,
	}
	out.Host = ""
	switch {
	case x.body == nil:
	case x.route.UsesTLS || x.route.H2C:
		out.Body = relayedBody{x.body}
	default:
		out.Body = x.body
	}

	// A tunnel that carried HTTP would take requests past the routes.
	if upgrade := out.Header["Upgrade"]; len(upgrade) > 0 && carriesHTTP(upgrade[0]) {
		out.Header.Del("Upgrade")
		out.Header.Del("Connection")
	}
	setForwarded(out.Header, r.In)
}

func carriesHTTP(upgrade string) bool {
	for protocol := range strings.SplitSeq(strings.ToLower(upgrade), ",") {
		switch name, _, _ := strings.Cut(strings.TrimSpace(protocol), "/"); name {
		case "h2c", "h2", "http", "tls":
			return true
		}
	}
	return false
}

// setForwarded replaces all that a client claims about where a request came from.
func setForwarded(h http.Header, in *http.Request) {
	for name := range h {
		if isClaim(name) {
			delete(h, name)
		}
	}
	values := []string{"", in.Host, "http"} // one allocation serves all three
	if ip, _, err := net.SplitHostPort(in.RemoteAddr); err == nil {
		values[0] = ip
	}
	if in.TLS != nil {
		values[2] = "https"
	}
	for i, name := range [...]string{"X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values[i] != "" {
			h[name] = values[i : i+1 : i+1]
		}
	}
}

// isClaim takes an underscore for a dash, as servers in the CGI tradition do.
func isClaim(name string) bool {
	if strings.Contains(name, "_") {
		name = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
	}
	switch name {
	case "Forwarded", "X-Real-Ip", "X-Client-Ip", "True-Client-Ip", "X-Original-Url", "X-Rewrite-Url":
		return true
	}
	return strings.HasPrefix(name, "X-Forwarded")
}

// wire is the base transport of a route. It sees each attempt.
type wire struct{ usual, upgrades *http.Transport }

func (w wire) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil && len(req.Trailer) > 0 {
		req = withTrailers(req)
	}
	return w.PoolFor(req).RoundTrip(req)
}

// PoolFor makes w a [sendonce.Relay].
func (w wire) PoolFor(req *http.Request) *http.Transport {
	if _, ok := req.Header["Upgrade"]; ok {
		return w.upgrades
	}
	return w.usual
}

// Through makes w a [tlsname.Relay].
func (wire) Through(pool *http.Transport) http.RoundTripper { return wire{pool, pool} }

var (
	_ sendonce.Relay = wire{}
	_ tlsname.Relay  = wire{}
	_ replay.Relayed = relayedBody{}
)

// A relayedBody may go over HTTP/2, where a healthy endpoint turns requests away each time
// it renews a connection. The transport keeps its start, to send it on the next.
type relayedBody struct{ *clientBody }

func (relayedBody) Relayed() {}

type trailerKey struct{}

// withTrailers gives an attempt the client's trailers when its body ends. It has
// a map of its own, since the server may be writing to the client's.
func withTrailers(req *http.Request) *http.Request {
	client, _ := req.Context().Value(trailerKey{}).(http.Header)
	req = new(*req)
	req.Trailer = req.Trailer.Clone()
	req.Body = atEOF{req.Body, sync.OnceFunc(func() {
		for name := range req.Trailer {
			if !isClaim(name) {
				req.Trailer[name] = client[name]
			}
		}
	})}
	return req
}

type atEOF struct {
	io.ReadCloser
	do func()
}

func (b atEOF) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.do()
	}
	return n, err
}
