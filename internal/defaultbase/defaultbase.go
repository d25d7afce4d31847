// Package defaultbase is the base of a transport that was given none.
package defaultbase

import (
	"context"
	"net/http"
	"sync/atomic"
)

// A Base follows http.DefaultTransport, so that mocks installed later take effect,
// unless that leads back to its owner.
type Base struct {
	// Earlier was the default before the owner existed, and so is free of it.
	Earlier http.RoundTripper

	owner   http.RoundTripper
	closing atomic.Bool
}

// New returns the base of owner, which is a pointer.
func New(owner http.RoundTripper) *Base { return &Base{owner: owner, Earlier: http.DefaultTransport} }

func (b *Base) current() http.RoundTripper {
	if http.DefaultTransport == b.owner {
		return b.Earlier
	}
	return http.DefaultTransport
}

// PoolFor returns the default if it is an *http.Transport, and else nil.
func (b *Base) PoolFor(*http.Request) *http.Transport {
	pool, _ := b.current().(*http.Transport)
	return pool
}

// RoundTrip marks a request that it gives to a wrapper, which may have the owner
// somewhere inside it.
func (b *Base) RoundTrip(req *http.Request) (*http.Response, error) {
	base := b.current()
	if _, ok := base.(*http.Transport); !ok {
		req = req.WithContext(context.WithValue(req.Context(), b, b))
	}
	return base.RoundTrip(req)
}

// Reentered reports whether req has already passed through the owner. It must then go
// to Earlier.
func (b *Base) Reentered(req *http.Request) bool { return req.Context().Value(b) != nil }

// CloseIdleConnections closes those of the default.
func (b *Base) CloseIdleConnections() {
	base := b.Earlier
	if b.closing.CompareAndSwap(false, true) { // or the default has led back here
		defer b.closing.Store(false)
		base = b.current()
	}
	(&http.Client{Transport: base}).CloseIdleConnections()
}
