// Package credential keeps secrets from following a redirect to another server.
package credential

import (
	"net/http"
	"net/url"
	"regexp"

	"github.com/rebound/rebound/internal/hostkey"
)

var (
	secretName = regexp.MustCompile(`(?i)auth|cookie|token|key|secret|passw|credential|session|signature|jwt|jfrog-art-api`)
	publicName = regexp.MustCompile(`(?i)^(:authority|(www|proxy)-authenticate|(x-)?idempotency-key)$`)
)

// InHeader reports whether a header, by its name, carries a credential.
func InHeader(name string) bool { return secretName.MatchString(name) && !publicName.MatchString(name) }

// LeftOrigin reports whether redirects have led req away from the origin that the
// caller named, even if they have come back since. Moving from http to https on the
// same name is not leaving.
func LeftOrigin(req *http.Request) bool {
	for ; req.Response != nil; req = req.Response.Request {
		from := req.Response.Request
		if from == nil || from.URL == nil || !hostkey.SameOrigin(from.URL, req.URL) && !upgrades(from.URL, req.URL) {
			return true
		}
	}
	return false
}

func upgrades(from, to *url.URL) bool {
	return from.Scheme == "http" && to.Scheme == "https" && hostkey.Text(from) == hostkey.Text(to)
}

// harmlessName matches the headers that describe a message or trace it. Any other may hold a
// secret, under a name such as X-Hmac or DPoP that no list could foresee.
var harmlessName = regexp.MustCompile(`(?i)^(accept(-.*)?|content-.*|if-.*|range|cache-control|user-agent|` +
	`(x-)?idempotency-key|trace(parent|state)|b3|x-b3-.*|(x-)?(request|correlation)-id)$`)

// Withhold runs change on req, and then takes back whatever it added that may be a
// credential: in headers, in the query and in the URL's userinfo.
func Withhold(req *http.Request, change func() error) error {
	header, query, user := req.Header.Clone(), req.URL.RawQuery, req.URL.User
	err := change()
	for name := range req.Header {
		if harmlessName.MatchString(name) {
			continue
		}
		if before, ok := header[name]; ok {
			req.Header[name] = before
		} else {
			delete(req.Header, name)
		}
	}
	req.URL.RawQuery, req.URL.User = query, user
	return err
}
