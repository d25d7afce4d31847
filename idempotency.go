package rebound

import (
	"net/http"
	"slices"
	"strings"

	"github.com/rebound/rebound/internal/idemkey"
)

// AllowMethods lets requests with these non-idempotent methods be repeated after
// any transient failure, so the server may apply one more than once. It adds to
// the methods allowed so far; with no arguments it withdraws them all.
func AllowMethods(methods ...string) Option {
	if err := checkMethods(methods); err != nil {
		return invalid("AllowMethods", "%w", err)
	}
	methods = slices.Clone(methods)
	return Option{name: "AllowMethods", apply: func(p *policy) {
		if len(methods) == 0 || len(p.methods) == 0 {
			p.methods = methods
		} else {
			p.methods = slices.Concat(p.methods, methods)
		}
	}}
}

// AllowWhen lets a non-idempotent request be repeated after a failure for which
// safe returns true, such as [NeverSent] or an answer of 401. It does not make
// the failure transient; a status must also be one that is retried. Nil
// withdraws the permission.
func AllowWhen(safe func(Attempt) bool) Option {
	return Option{name: "AllowWhen", apply: func(p *policy) { p.allowWhen = safe }}
}

// NeverSent is a rule for [AllowWhen]. It reports whether the attempt provably
// failed before it had a connection, so that no server can have seen it.
func NeverSent(a Attempt) bool { return a.unsent }

// WithIdempotencyKeys gives each non-idempotent request that lacks one a random
// Idempotency-Key header, the same on every attempt, which lets it be repeated.
// Turn it on only for servers that honour the header.
func WithIdempotencyKeys(on bool) Option {
	return Option{name: "WithIdempotencyKeys", apply: func(p *policy) { p.generateKeys = on }}
}

// idempotent reports whether the IANA registry says so of method. Methods are
// case-sensitive, and one that it does not list is assumed not to be.
func idempotent(method string) bool {
	switch method {
	case "", "GET", "HEAD", "PUT", "DELETE", "OPTIONS", "TRACE", "QUERY",
		"ACL", "BASELINE-CONTROL", "BIND", "CHECKIN", "CHECKOUT", "COPY", "LABEL",
		"LINK", "MERGE", "MKACTIVITY", "MKCALENDAR", "MKCOL", "MKREDIRECTREF",
		"MKWORKSPACE", "MOVE", "ORDERPATCH", "PRI", "PROPFIND", "PROPPATCH", "REBIND",
		"REPORT", "SEARCH", "UNBIND", "UNCHECKOUT", "UNLINK", "UNLOCK", "UPDATE",
		"UPDATEREDIRECTREF", "VERSION-CONTROL":
		return true
	}
	return false
}

// permission returns why req is safe to repeat whatever happened to it, or "".
func (p *policy) permission(req *http.Request) string {
	if idempotent(req.Method) {
		return "its method is idempotent"
	}
	if containsMethod(p.methods, req.Method) {
		return "its method is explicitly allowed"
	}
	if _, ok := idemkey.Find(req.Header); ok {
		return "it has an idempotency key"
	}
	if p.generateKeys {
		return "it is given an idempotency key"
	}
	return ""
}

// safeAfter answers the second question: may req be repeated after a?
func (p *policy) safeAfter(req *http.Request, a *Attempt) bool {
	return p.permission(req) != "" || p.allowWhen != nil && p.allowWhen(*a)
}

// mayRepeat reports whether any failure at all could lead to a second attempt.
func (p *policy) mayRepeat(req *http.Request) bool {
	return p.maxAttempts > 1 && (p.allowWhen != nil || p.permission(req) != "")
}

// generatesKey reports whether req would be given an idempotency key.
func (p *policy) generatesKey(req *http.Request) bool {
	if !p.generateKeys || idempotent(req.Method) {
		return false
	}
	_, keyed := idemkey.Find(req.Header)
	return !keyed
}

// withKey returns req, or a copy with a generated idempotency key or without a
// blank one.
func (p *policy) withKey(req *http.Request) *http.Request {
	if idempotent(req.Method) || req.Header == nil || !p.generateKeys && !hasBlankKey(req.Header) {
		return req
	}
	if _, ok := idemkey.Find(req.Header); ok {
		return req
	}
	keyed := new(*req)
	keyed.Header = req.Header.Clone()
	keyed.Header.Del(idemkey.Header)
	keyed.Header.Del(idemkey.LegacyHeader)
	if p.generateKeys {
		keyed.Header.Set(idemkey.Header, idemkey.New())
	}
	return keyed
}

// hasBlankKey reports whether h has a key field with nothing in it. No server can
// deduplicate by that, yet net/http would take it as leave to resend.
func hasBlankKey(h http.Header) bool {
	blank := func(values []string) bool { return len(values) > 0 && strings.TrimSpace(values[0]) == "" }
	return blank(h[idemkey.Header]) || blank(h[idemkey.LegacyHeader])
}
