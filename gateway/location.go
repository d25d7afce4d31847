package gateway

import (
	"net/http"
	"net/url"
	"strings"
)

// relocate puts the places that a response points to into the client's terms. The failover
// guard has already made paths of the endpoint's own URLs, which lack only a stripped prefix.
func (x *exchange) relocate(h http.Header) {
	for _, name := range [...]string{"Location", "Content-Location"} {
		ref := h.Get(name)
		if strings.HasPrefix(ref, "/") && !strings.HasPrefix(ref, "//") {
			h.Set(name, x.route.stripped+ref)
		} else if u, ok := x.onPreservedHost(ref); ok {
			h.Set(name, u.String())
		}
	}
}

// onPreservedHost moves a URL on the client's own host from the endpoint's base path to the
// route's prefix. It stays a whole URL, since it may be there to change the scheme.
func (x *exchange) onPreservedHost(ref string) (*url.URL, bool) {
	if ref == "" || !x.route.PreserveHost {
		return nil, false
	}
	u, err := url.Parse(ref)
	if err != nil || u.Host == "" || !strings.EqualFold(u.Host, x.req.Host) {
		return nil, false
	}
	rest, ok := strings.CutPrefix(u.EscapedPath(), x.basePath())
	if !ok || rest != "" && rest[0] != '/' {
		return nil, false // this route does not lead there
	}
	u.RawPath = x.route.stripped + rest
	u.Path, _ = url.PathUnescape(u.RawPath)
	return u, true
}

// basePath returns what the endpoint that answered has before the path of a request.
func (x *exchange) basePath() string {
	if x.call.sent == nil {
		return ""
	}
	target := x.target()
	if base, ok := strings.CutSuffix(x.call.sent.URL.EscapedPath(), target.EscapedPath()); ok {
		return base
	}
	return ""
}
