// Package access gives a request what its route needs to be let in: the headers and the
// TLS settings of a configuration file.
//
// That happens last, past every guard and hook, and to a copy. So it goes by where the
// request is really sent, and no attempt, record or listener ever holds a secret.
package access

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/rebound/rebound/internal/credential"
	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/replay"
	"github.com/rebound/rebound/internal/routematch"
	"github.com/rebound/rebound/internal/tlsname"
)

// Option returns the rebound.Option that sets a route's access. The root package fills it
// in, which lets package config make an option that is no part of the public API.
var Option func(*Route) any

// A Route holds headers and TLS settings, and the servers that they are for. It does not
// change once it is in use. A nil Route leaves every request as it is.
type Route struct {
	Headers []Header
	TLS     *tlsname.Source // or nil

	// Host is the route's match.host if it has no endpoints, and else empty. Its servers are
	// then those of its failover pool, and Endpoints where a caller addresses one.
	Host      string
	Endpoints []*url.URL

	// Outer is the route around this one, if any. Health checks are sent as its requests.
	Outer *Route
}

// Prepare returns the request to send in place of req, and what to send it through.
func (r *Route) Prepare(pools *tlsname.Pools, base http.RoundTripper, req *http.Request) (*http.Request, http.RoundTripper, error) {
	var source *tlsname.Source
	out := req
	if r != nil && r.owns(req) {
		source = r.TLS
		if len(r.Headers) > 0 && !r.isLedAstray(req) {
			var err error
			if out, err = r.withHeaders(req); err != nil {
				return nil, nil, err
			}
		}
	}
	through, err := pools.For(base, req, source)
	return out, through, err
}

// owns reports whether req is addressed to one of the route's servers.
func (r *Route) owns(req *http.Request) bool {
	if r.Host != "" {
		return routematch.Rule{Host: r.Host}.Matches(req)
	}
	if chosen, ok := req.Context().Value(chosenKey{}).(*Chosen); ok && hostkey.SameOrigin(chosen.URL, req.URL) {
		return true
	}
	return slices.ContainsFunc(r.Endpoints, func(e *url.URL) bool {
		return hostkey.SameOrigin(e, req.URL) && routematch.Rule{PathPrefix: e.Path}.Matches(req)
	})
}

// isLedAstray reports whether a redirect has brought req to a place that the route matches
// but does not name: plain HTTP, another port, or some host under a wildcard. The caller may
// choose such a place for a secret, and a server may not. Endpoints are named in full.
func (r *Route) isLedAstray(req *http.Request) bool {
	return r.Host != "" && credential.LeftOrigin(req) && !hostkey.SameOrigin(req.URL, &url.URL{Scheme: "https", Host: r.Host})
}

// Chosen is the context of a request that a failover pool has addressed to an endpoint. Only
// the pool knows those that come from DNS.
type Chosen struct {
	context.Context
	URL *url.URL // which a hook's copy of the request may no longer have
}

type chosenKey struct{}

// Value implements [context.Context].
func (c *Chosen) Value(key any) any {
	if _, ok := key.(chosenKey); ok {
		return c
	}
	return c.Context.Value(key)
}

// Over returns a transport for the requests of guards, such as health checks.
func (r *Route) Over(pools *tlsname.Pools, base http.RoundTripper) http.RoundTripper {
	if r != nil && r.Outer != nil {
		r = r.Outer
	}
	return preparing{r, pools, base}
}

type preparing struct {
	route *Route
	pools *tlsname.Pools
	base  http.RoundTripper
}

func (p preparing) RoundTrip(req *http.Request) (*http.Response, error) {
	out, through, err := p.route.Prepare(p.pools, p.base, req)
	if err != nil {
		replay.Close(req)
		return nil, err
	}
	resp, err := through.RoundTrip(out)
	Conceal(resp, out, req)
	return resp, err
}

// Conceal takes the route's headers off the request that resp points to. Prepare made out
// from req. resp may be nil.
func Conceal(resp *http.Response, out, req *http.Request) {
	if out != req && resp != nil && resp.Request != nil {
		resp.Request = new(*resp.Request)
		resp.Request.Header = req.Header
	}
}

// DescribeHeaders says where the value of each header comes from. It is empty if there are none.
func (r *Route) DescribeHeaders() string {
	if r == nil {
		return ""
	}
	parts := make([]string, len(r.Headers))
	for i, h := range r.Headers {
		parts[i] = h.String()
	}
	return strings.Join(parts, ", ")
}

// DescribeTLS is empty if the route has no TLS settings.
func (r *Route) DescribeTLS() string {
	if r == nil || r.TLS == nil {
		return ""
	}
	return r.TLS.Summary
}
