package rebound

import (
	"net/http"

	"github.com/rebound/rebound/internal/access"
)

func init() {
	access.Option = func(r *access.Route) any {
		return Option{name: "access", outermost: true, apply: func(p *policy) { p.access = r }}
	}
}

// forWire returns t.Request with the headers of its route, and the base with the route's TLS
// settings. If it fails, it closes the body.
func (t *try) forWire() (*http.Request, http.RoundTripper, error) {
	transport := t.call.transport
	out, base, err := t.call.policy.access.Prepare(&transport.named, transport.base, t.Request)
	if err != nil {
		t.upload.Abort(t.Request)
	}
	return out, base, err
}
