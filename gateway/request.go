package gateway

import (
	"context"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/rebound/rebound/internal/idemkey"
	"github.com/rebound/rebound/internal/method"
)

// rewrite makes the request that is sent on.
func (x *exchange) rewrite(r *httputil.ProxyRequest) {
	out := r.Out
	ctx := context.WithValue(out.Context(), exchangeKey{}, x)
	if !x.route.TrustIdempotencyKey && !method.Idempotent(out.Method) {
		ctx = idemkey.Distrust(ctx)
	}
	*out = *out.WithContext(ctx)
	*out.URL = x.target()
	x.setHost(out)
	switch {
	case x.body == nil:
	case x.body.whole != nil:
		out.GetBody = x.body.open
		out.Body, _ = out.GetBody()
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
	x.gateway.trusted.setForwarded(out.Header, r.In)
	// Some servers merge trailers into the headers, and some reset a stream over a forbidden one.
	maps.DeleteFunc(out.Trailer, func(name string, _ []string) bool { return isClaim(name) || !httpguts.ValidTrailerHeader(name) })

	// The route has vouched for one header alone, and makes no key if it finds the other.
	if x.route.makesKeys && !method.Idempotent(out.Method) && strings.TrimSpace(out.Header.Get(idemkey.Header)) == "" {
		if key, ok := idemkey.Find(out.Header); ok {
			out.Header.Set(idemkey.Header, key)
		}
	}
}

// target addresses the request to its route, whose failover guard picks the endpoint,
// scheme and all. Of the client's URL it keeps only the path and the query.
func (x *exchange) target() url.URL {
	path := x.path.Without(x.route.stripped)
	return url.URL{
		Scheme:     "http",
		Host:       x.route.Outer.Name,
		Path:       path.Decoded,
		RawPath:    path.Escaped,
		RawQuery:   x.req.URL.RawQuery, // ReverseProxy drops the parts that it cannot parse
		ForceQuery: x.req.URL.ForceQuery,
	}
}

// setHost chooses the Host header. The failover guard puts its endpoint's in place of one
// that is spelled as in the URL, and leaves any other. TLS and flow control go by the URL.
func (x *exchange) setHost(out *http.Request) {
	switch {
	case !x.route.PreserveHost || out.Host == "":
		out.Host = out.URL.Host
	case out.Host == out.URL.Host: // the client calls the route by its name
		out.URL.Host += ":80"
	}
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
