package config

import (
	"cmp"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/access"
	"github.com/rebound/rebound/internal/routematch"
)

// A Route is one route of a [File].
type Route struct {
	// Match is the route's name and its match block. A route with no name is
	// called route-1, route-2 and so on, by its place in the file.
	Match rebound.Route

	// Outer is the Match of the route that this one stands in, or else its own. The
	// endpoints answer to its name, and StripPrefix takes off its prefix.
	Outer rebound.Route

	// HasEndpoints says whether the route has servers behind it, listed or from DNS.
	HasEndpoints bool

	// UsesTLS says whether any of those has an https URL.
	UsesTLS bool

	// StripPrefix and H2C are for the gateway: it takes Outer.PathPrefix off the
	// path, and it speaks HTTP/2 without TLS to the endpoints.
	StripPrefix bool
	H2C         bool

	// PreserveHost has the gateway pass the client's Host header on to the endpoints.
	PreserveHost bool

	// TrustIdempotencyKey lets the gateway repeat a POST or PATCH because its client
	// gave it an Idempotency-Key. Only the operator knows whether the endpoints honour one.
	TrustIdempotencyKey bool

	opaque     opaque
	access     access.Route
	served     []rebound.Option // the route's own settings, with a pool that answers to its name
	forClients []address
	inner      []rebound.Option // what an inner route lays over either
}

// An address is one way in which a client may reach a route.
type address struct {
	host    string
	options []rebound.Option
}

func readRoutes(list value, defaults *level) []Route {
	items := list.items()
	if len(items) > maxRoutes {
		list.failf("%d routes are more than the limit of %d", len(items), maxRoutes)
		return nil
	}
	var routes []Route
	var rules routematch.Earlier
	add := func(r Route, v value) {
		if len(routes) == maxRoutes {
			v.failf("with the inner ones, the routes are more than the limit of %d", maxRoutes)
			return
		}
		r.checkAgainst(routes, &rules, v)
		routes = append(routes, r)
	}
	for i, v := range items {
		r := Route{Match: rebound.Route{Name: "route-" + strconv.Itoa(i+1)}}
		l := defaults.inherit()
		var given map[string]value
		if !v.cleanly(func() { given = r.read(v, l) }) {
			continue
		}
		if inner, ok := given["routes"]; ok && !inner.isNull() {
			r.readInner(inner, l, add) // first, so that they match first
		}
		add(r, v)
	}
	return routes
}

func (r *Route) keys(l *level, s *service) keys {
	k := keys{
		"name":         set(&r.Match.Name, value.routeName),
		"match":        func(v value) { v.block(r.matchKeys()) },
		"endpoints":    s.readEndpoints,
		"srv":          s.readSRV,
		"dns":          s.readDNS,
		"strip_prefix": set(&r.StripPrefix, value.boolean),
		"h2c":          set(&r.H2C, value.boolean),
		"routes":       func(value) {}, // they build on the whole route

		"preserve_host":         set(&r.PreserveHost, value.boolean),
		"trust_idempotency_key": set(&r.TrustIdempotencyKey, value.boolean),
	}
	maps.Copy(k, r.accessKeys())
	maps.Copy(k, l.keys())
	return k
}

// isOddPlaceholder knows the :id and {id}.json of other routers, which would match only themselves.
func isOddPlaceholder(segment string) bool {
	return len(segment) > 1 && segment[0] == ':' || strings.Contains(segment, "{") && (!routematch.IsPlaceholder(segment) || strings.ContainsAny(segment, ":."))
}

func (r *Route) matchKeys() keys {
	return keys{
		"host": func(v value) {
			r.Match.Host = v.literal()
			v.checkMatch("the host", rebound.Route{Host: r.Match.Host})
		},
		"path_prefix": func(v value) {
			r.Match.PathPrefix = v.url()
			if strings.Count(r.Match.PathPrefix, "/") > maxSegments {
				v.failf("a prefix has at most %d segments", maxSegments)
				return
			}
			if slices.ContainsFunc(strings.Split(r.Match.PathPrefix, "/"), isOddPlaceholder) {
				v.failf("a placeholder is a whole segment, as in /orders/{id}/export; percent-encode a { or : that is meant as it is")
				return
			}
			// Routes match the decoded path, and people copy a prefix from a URL.
			if decoded, err := url.PathUnescape(r.Match.PathPrefix); err == nil {
				r.Match.PathPrefix = decoded
			}
			v.checkMatch("the path prefix", rebound.Route{PathPrefix: r.Match.PathPrefix})
		},
		"methods": func(v value) {
			if v.cleanly(func() { r.Match.Methods = v.methods() }) && len(r.Match.Methods) == 0 {
				v.failf("with no methods the route can never match; leave the key out to match all")
			}
		},
	}
}

// checkMatch reports what the library finds wrong with the one field of part.
func (v value) checkMatch(name string, part rebound.Route) {
	v.rejectAs(rebound.Check(rebound.WithRoute(part)), called(name))
}

func (r *Route) read(v value, l *level) (given map[string]value) {
	var s service
	if !v.cleanly(func() { given = v.block(r.keys(l, &s)) }) {
		return nil
	}
	r.Outer = r.Match
	r.HasEndpoints, r.UsesTLS, r.opaque = s.exists(), s.usesTLS, l.opaque
	if r.StripPrefix && (r.Match.PathPrefix == "" || !r.HasEndpoints) {
		given["strip_prefix"].failf("it needs match.path_prefix and endpoints; add them, or remove it")
	}
	if r.StripPrefix && slices.ContainsFunc(strings.Split(r.Match.PathPrefix, "/"), routematch.IsPlaceholder) {
		given["strip_prefix"].failf("it cannot take off a prefix that has a placeholder; remove one of the two")
	}
	if r.H2C && (!r.HasEndpoints || s.usesTLS) {
		given["h2c"].failf("it needs http:// endpoints; with https://, HTTP/2 is negotiated without it")
	}
	if r.PreserveHost && !r.HasEndpoints {
		given["preserve_host"].failf("without endpoints a request keeps its host anyway; add endpoints, or remove it")
	}
	if block, ok := given["failover"]; ok && !r.HasEndpoints {
		block.failf("the route has no endpoints to fail over to; add endpoints, or remove it")
	}
	l.check(given)
	if r.access.Endpoints = s.urls(); !r.HasEndpoints {
		r.access.Host = r.Match.Host
	}
	r.addAccess(l, given)
	identity := r.identity(given)
	v.doc.carryOver(l, identity)
	if err := r.build(v.doc, identity, l, &s); err != nil {
		cmp.Or(given["endpoints"], v).reject(err, keys{"endpoints": nil})
	}
	return given
}

// build makes the options of r. A pool answers to one name, so a route has one
// for each way in which it is addressed.
func (r *Route) build(doc *document, identity string, l *level, s *service) error {
	own := l.options
	forClients := func(opts []rebound.Option, hosts ...string) {
		for _, host := range hosts {
			r.forClients = append(r.forClients, address{host, opts})
		}
	}
	if !r.HasEndpoints {
		r.served = own
		forClients(own, r.Match.Host)
		return nil
	}
	if l.counted { // a pool takes two zeros for no counts at all
		own = slices.Insert(own, 0, rebound.WithMaxAttempts(l.countedAttempts()))
	}

	var failure error
	withPool := func(use, name string) []rebound.Option {
		pool, err := s.pool(name, l.failover)
		if failure = cmp.Or(failure, err); err == nil {
			cfg := l.failover
			cfg.Service = name
			pool = doc.keepPool(stateKey{identity, use + " " + s.lookup}, keptPool{pool, cfg, s.endpoints, r.H2C, r.access})
		}
		return append([]rebound.Option{rebound.WithGuard(pool)}, own...) // first, so that max_attempts wins
	}
	r.served = withPool("by name", r.Match.Name)
	switch host := r.Match.Host; {
	case strings.HasPrefix(host, "*"):
		forClients(own, host) // it names no one service for the endpoints to stand for
	case host != "":
		forClients(withPool("by host", host), host)
	default:
		forClients(r.served, r.Match.Name)
		if s.isPlainList() {
			own = withPool("by endpoint", "")
		}
		forClients(own, s.hosts()...)
	}
	return failure
}

// checkAgainst reports a route that has the name of an earlier one, or whose
// every request is taken by earlier ones.
func (r *Route) checkAgainst(earlier []Route, rules *routematch.Earlier, v value) {
	if slices.ContainsFunc(earlier, func(e Route) bool { return strings.EqualFold(e.Match.Name, r.Match.Name) }) {
		v.failf("an earlier route is also called %s; give each its own name", r.Match.Name)
		return
	}

	if taker, shadowed := rules.Add(routematch.Rule(r.Match)); shadowed {
		v.failf("route %s can never match, because %s comes first and takes its requests; move it up or into the routes of %[2]s, or narrow the match of %[2]s",
			r.Match.Name, taker.Name)
	}
}

var routeName = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN._-]*$`)

// routeName reads a name that is fit to be a host name and a metric label.
func (v value) routeName() string {
	name := v.name()
	if name != "" && !routeName.MatchString(name) || utf8.RuneCountInString(name) > 63 {
		v.want("a name of up to 63 letters, digits, dots, dashes and underscores")
	}
	return name
}
