package rebound

import (
	"net/http"
	"slices"

	"github.com/rebound/rebound/internal/idemkey"
	"github.com/rebound/rebound/internal/method"
	"github.com/rebound/rebound/internal/retryafter"
)

// AllowMethods lets requests with these non-idempotent methods be repeated after
// any transient failure, so the server may apply one more than once. It adds to
// the methods allowed so far; with no arguments it withdraws them all.
func AllowMethods(methods ...string) Option {
	if err := method.Check(methods); err != nil {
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
// safe returns true, such as [NotApplied] or an answer of 401. It does not make
// the failure transient; a status must also be one that is retried.
//
// Rules that are given at one level add up, and take the place of those of earlier levels.
// Nil withdraws them all.
func AllowWhen(safe func(Attempt) bool) Option {
	return Option{name: "AllowWhen", apply: func(p *policy) {
		if earlier := p.allowWhen; safe != nil && p.thisLevel.hasRule {
			p.allowWhen = func(a Attempt) bool { return earlier(a) || safe(a) }
		} else {
			p.allowWhen = safe
		}
		p.thisLevel.hasRule = safe != nil
	}}
}

// NotApplied is a rule for [AllowWhen], and the one that suits most APIs. It reports whether
// the attempt was [NeverSent], or the server said that it did not act on it: with 408, 425,
// 429, 529, a 403 for a spent quota, or "X-Should-Retry: true".
func NotApplied(a Attempt) bool {
	return a.unsent || a.Response != nil && retryafter.NotApplied(a.Response)
}

// NeverSent is a rule for [AllowWhen]. It reports whether no server can have acted
// on the attempt: it provably never had a connection, or an HTTP/2 server said that
// it did not process it.
func NeverSent(a Attempt) bool { return a.unsent }

// WithIdempotencyKeys gives each non-idempotent request that lacks one a random
// Idempotency-Key header, the same on every attempt, which lets it be repeated.
// Turn it on only for servers that honour the header.
//
// A key of your own, in Idempotency-Key or X-Idempotency-Key, needs no option. One that a
// [Hook] sets does not count, since it may differ on each attempt. A blank one is removed.
func WithIdempotencyKeys(on bool) Option {
	return Option{name: "WithIdempotencyKeys", apply: func(p *policy) { p.generateKeys = on }}
}

// permission returns why req is safe to repeat whatever happened to it, or "".
func (p *policy) permission(req *http.Request) string {
	if method.Idempotent(req.Method) {
		return "its method is idempotent"
	}
	if method.Listed(p.methods, req.Method) {
		return "its method is explicitly allowed"
	}
	if idemkey.Permits(req) {
		return "it has an idempotency key"
	}
	if p.generateKeys {
		return "it is given an idempotency key"
	}
	return ""
}

// mayRepeat reports whether any failure at all could lead to a second attempt.
func (p *policy) mayRepeat(req *http.Request) bool {
	return p.maxAttempts > 1 && (p.allowWhen != nil || p.permission(req) != "")
}

// generatesKey reports whether req would be given an idempotency key.
func (p *policy) generatesKey(req *http.Request) bool {
	if !p.generateKeys || method.Idempotent(req.Method) {
		return false
	}
	_, keyed := idemkey.Find(req.Header)
	return !keyed
}

// withKey returns req, or a copy with a generated idempotency key or without a
// blank one.
func (p *policy) withKey(req *http.Request) *http.Request {
	if method.Idempotent(req.Method) || req.Header == nil || !p.generateKeys && !idemkey.Blank(req.Header) {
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
