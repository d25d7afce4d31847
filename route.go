package rebound

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/rebound/rebound/internal/routematch"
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
	// "/orders/7", but not "/orders-old". A segment in braces matches any one, as in
	// "/orders/{id}/export". Dot segments are resolved first.
	PathPrefix string

	// Methods lists the methods that match. Letter case is ignored.
	Methods []string
}

// WithRoute applies opts to the requests that match r. Of the routes beside each other,
// only the first that matches counts, and [Check] reports one that never can.
//
// A route among opts is nested, up to 8 deep: it takes some of the requests of r, and its
// options lie over the others of r. Its PathPrefix is a whole one, from the first slash. A
// route cannot stand in an [Override].
func WithRoute(r Route, opts ...Option) Option {
	const maxDepth = 8
	nested := &route{Route: r, options: slices.Clone(opts), depth: 1}
	nested.Methods = slices.Clone(r.Methods)
	for _, o := range opts {
		if o.route != nil {
			nested.depth = max(nested.depth, 1+o.route.depth)
		}
	}
	if err := routematch.Rule(r).Check(); err != nil {
		return invalid("WithRoute", "route %q: %w", r.Name, err)
	}
	if nested.depth > maxDepth {
		return invalid("WithRoute", "route %q: routes nest at most %d deep", r.Name, maxDepth)
	}
	return Option{name: "WithRoute", route: nested}
}

// Matches reports whether req, of a client or of a server, is on the route.
func (r Route) Matches(req *http.Request) bool { return routematch.Rule(r).Matches(req) }

// A route is a Route with its options. In a transport it also has their policy.
type route struct {
	Route
	options []Option
	depth   int // 1, and one more for each level of routes inside it
	policy  *policy
}

// checkRoutes returns an error for each route among opts that earlier ones leave no request,
// and for each that can match none of the route around it.
func checkRoutes(opts []Option) error {
	var errs []error
	var earlier routematch.Earlier
	label := func(r routematch.Rule) string { return cmp.Or(r.Name, r.Host+r.PathPrefix) }
	for _, o := range opts {
		if o.route == nil {
			continue
		}
		r := routematch.Rule(o.route.Route)
		if taker, shadowed := earlier.Add(r); shadowed {
			errs = append(errs, fmt.Errorf("WithRoute: route %q can never match, because %q comes first and takes its requests; "+
				"put it inside that route", label(r), label(taker)))
		}
		for _, inner := range o.route.options {
			if inner.route != nil && r.Excludes(routematch.Rule(inner.route.Route)) {
				errs = append(errs, fmt.Errorf("WithRoute: route %q can never match, because no request of %q around it does; "+
					"a PathPrefix is a whole one, from the first slash", label(routematch.Rule(inner.route.Route)), label(r)))
			}
		}
	}
	return errors.Join(errs...)
}
