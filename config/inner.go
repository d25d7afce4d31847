package config

import (
	"maps"
	"slices"
	"strconv"

	"github.com/rebound/rebound/internal/routematch"
)

// readInner reads the routes inside r, whose level is l. Each takes some of the requests
// of r to the endpoints of r, with settings of its own over those of r.
func (r *Route) readInner(list value, l *level, found func(Route, value)) {
	for i, v := range list.items() {
		inner, own := *r, l.inherit()
		inner.Match.Name += "-" + strconv.Itoa(i+1)
		inner.access.Outer = new(r.access)
		var given map[string]value
		if !v.cleanly(func() { given = v.block(inner.innerKeys(own)); own.check(given) }) {
			continue
		}
		inner.addAccess(own, given)
		v.doc.carryOver(own, inner.identity(given))
		if !routematch.Rule(r.Match).Covers(routematch.Rule(inner.Match)) {
			v.failf("it matches requests that route %s does not; give the whole path from its first slash, and only methods of that route", r.Match.Name)
			continue
		}
		if !v.countEndpoints(len(r.forClients)) {
			return
		}
		inner.opaque, inner.inner = own.opaque, slices.Clip(own.options)
		found(inner, v)
	}
}

func (r *Route) innerKeys(l *level) keys {
	outerOnly := func(v value) { v.failf("an inner route has that of the route around it; move the key there") }
	k := r.keys(l, nil)
	match := r.matchKeys()
	match["host"] = outerOnly
	maps.Copy(k, keys{
		"match":     func(v value) { v.block(match) },
		"routes":    func(v value) { v.failf("routes nest one deep; list these beside this route, before it") },
		"endpoints": outerOnly, "srv": outerOnly, "dns": outerOnly, "failover": outerOnly, "strip_prefix": outerOnly, "h2c": outerOnly,
		"preserve_host": outerOnly, "tls": outerOnly,
	})
	return k
}
