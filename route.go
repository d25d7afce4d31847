package rebound

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/rebound/rebound/internal/field"
	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/method"
)

// A Route picks out requests. A request matches if it meets every field that is
// set, so the zero Route matches all.
type Route struct {
	// Name appears in attempts, logs and metrics. It plays no part in matching.
	Name string

	// Host is "api.example.com" for any port, "api.example.com:8443" for one, or
	// "*.example.com" for every name under a domain. Letter case is ignored.
	Host string

	// PathPrefix matches whole segments: "/orders" matches "/orders" and
	// "/orders/7", but not "/orders-old". Dot segments are resolved first.
	PathPrefix string

	// Methods lists the methods that match. Letter case is ignored.
	Methods []string
}

// WithRoute applies opts to the requests that match r. Only the first route
// that matches counts. A route is an option of a transport: it cannot stand in
// another route or in an [Override].
func WithRoute(r Route, opts ...Option) Option {
	err := r.check()
	if slices.ContainsFunc(opts, func(o Option) bool { return o.route != nil }) {
		err = errors.New("it holds another route")
	}
	if err != nil {
		return invalid("WithRoute", "route %q: %w", r.Name, err)
	}
	r.Methods = slices.Clone(r.Methods)
	return Option{name: "WithRoute", route: &route{Route: r, options: slices.Clone(opts)}}
}

func (r Route) check() error {
	name := strings.TrimPrefix(r.Host, "*.")
	if u, err := url.Parse("//" + name); err != nil || u.Host != name || strings.ContainsAny(name, "*,;") || strings.HasPrefix(name, ".") {
		return field.Errorf("Host", `must be one name, such as "example.com", "example.com:8443" or "*.example.com"`)
	}
	if prefix := strings.TrimSuffix(r.PathPrefix, "/"); prefix != "" {
		if prefix[0] != '/' || prefix != path.Clean(prefix) || strings.ContainsAny(prefix, "?*") {
			return field.Errorf("PathPrefix", `must be a plain path such as "/orders", with no query, wildcard or dot segment`)
		}
	}
	return method.Check(r.Methods)
}

// Matches reports whether req, of a client or of a server, is on the route.
func (r Route) Matches(req *http.Request) bool {
	return (len(r.Methods) == 0 || method.Listed(r.Methods, req.Method)) &&
		(r.Host == "" || r.matchesHost(req)) &&
		r.matchesPath(req.URL.Path)
}

func (r Route) matchesHost(req *http.Request) bool {
	want, got := url.URL{Host: r.Host}, url.URL{Scheme: req.URL.Scheme, Host: cmp.Or(req.URL.Host, req.Host)}
	if req.TLS != nil { // a server's request has no scheme
		got.Scheme = "https"
	}
	if port := want.Port(); port != "" && port != cmp.Or(got.Port(), hostkey.DefaultPort(got.Scheme)) {
		return false
	}
	pattern, name := strings.TrimSuffix(want.Hostname(), "."), strings.TrimSuffix(got.Hostname(), ".")
	if domain, ok := strings.CutPrefix(pattern, "*"); ok {
		return len(name) > len(domain) && strings.EqualFold(name[len(name)-len(domain):], domain)
	}
	return strings.EqualFold(name, pattern)
}

func (r Route) matchesPath(p string) bool {
	prefix := strings.TrimSuffix(r.PathPrefix, "/")
	if prefix == "" {
		return true
	}
	rest, ok := strings.CutPrefix(path.Clean(p), prefix)
	return ok && (rest == "" || rest[0] == '/')
}

// A route is a Route with its options. In a transport it also has their policy.
type route struct {
	Route
	options []Option
	policy  *policy
}
