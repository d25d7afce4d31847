package config

import (
	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/access"
)

// accessKeys are those of a route that say how its requests get in at its servers.
func (r *Route) accessKeys() keys {
	return keys{
		"headers": func(v value) { r.access.Headers = v.requestHeaders(r.access.Headers) },
		"tls":     set(&r.access.TLS, value.tls),
	}
}

// addAccess gives l the headers and TLS settings of r, if its block has any.
func (r *Route) addAccess(l *level, given map[string]value) {
	var named bool
	for _, key := range []string{"headers", "tls"} {
		v, ok := given[key]
		named = named || ok
		switch {
		case !ok:
		case !r.HasEndpoints && r.Match.Host == "":
			v.failf("the route matches every host, and this is only for its own; add match.host or endpoints")
		case key == "tls" && r.HasEndpoints && !r.UsesTLS:
			v.failf("no endpoint has an https:// URL, so it would have no effect")
		}
	}
	if named {
		l.add(access.Option(new(r.access)).(rebound.Option))
	}
}
