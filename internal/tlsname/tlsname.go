// Package tlsname lets a request go to one IP address of a name, while TLS still asks for
// that name and checks the certificate against it.
//
// net/http takes both the address and the name from the URL, and keeps its connections by
// them. So such a request has the address in its URL, and goes through a copy of the pool
// whose TLS settings fix the name.
package tlsname

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"sync"

	"github.com/rebound/rebound/internal/replay"
	"github.com/rebound/rebound/internal/sendonce"
)

// ErrUnknownBase is why a request with a name is not sent through a wrapper. The
// certificate would be checked against the address, which whoever forged a DNS answer can own.
var ErrUnknownBase = errors.New("an https endpoint with a name apart from its address needs an *http.Transport as the base, with no wrapper around it")

// maxCopies is above the number of endpoints that a failover pool may have.
const maxCopies = 1024

type nameKey struct{}

// A name is bound to its address, so that it does not pass to the requests that a hook makes.
type boundName struct{ address, name string }

// With returns a context under which requests whose URL has address as its host use name for TLS.
func With(ctx context.Context, address, name string) context.Context {
	return context.WithValue(ctx, nameKey{}, boundName{address, name})
}

// A Relay is a base with work of its own to do, whichever pool it sends through.
type Relay interface {
	Through(pool *http.Transport) http.RoundTripper
}

// Pools holds the copies of the pools behind one base. The zero value is ready.
type Pools struct {
	mu     sync.Mutex
	copies map[copyKey]*http.Transport
}

type copyKey struct {
	original *http.Transport
	name     string
}

// For returns what to send req through, which is base itself unless req has a name.
func (p *Pools) For(base http.RoundTripper, req *http.Request) (http.RoundTripper, error) {
	if req.URL.Scheme != "https" {
		return base, nil
	}
	bound, ok := req.Context().Value(nameKey{}).(boundName)
	if !ok || bound.address != req.URL.Host {
		return base, nil
	}
	original := sendonce.PoolOf(base, req)
	if original == nil {
		return nil, ErrUnknownBase
	}
	pool := p.copyFor(copyKey{original, bound.name})
	if relay, ok := base.(Relay); ok {
		return relay.Through(pool), nil
	}
	return pool, nil
}

// Over returns a transport that sends each request through what [Pools.For] returns.
func (p *Pools) Over(base http.RoundTripper) http.RoundTripper { return chooser{p, base} }

type chooser struct {
	pools *Pools
	base  http.RoundTripper
}

func (c chooser) RoundTrip(req *http.Request) (*http.Response, error) {
	base, err := c.pools.For(c.base, req)
	if err != nil {
		replay.Close(req)
		return nil, err
	}
	return base.RoundTrip(req)
}

func (p *Pools) copyFor(key copyKey) *http.Transport {
	p.mu.Lock()
	defer p.mu.Unlock()
	if pool := p.copies[key]; pool != nil {
		return pool
	}
	if p.copies == nil || len(p.copies) == maxCopies {
		p.closeIdle()
		p.copies = make(map[copyKey]*http.Transport)
	}
	p.copies[key] = named(key.original, key.name)
	return p.copies[key]
}

func named(original *http.Transport, name string) *http.Transport {
	pool := original.Clone()
	// TLS settings turn HTTP/2 off unless it is forced, and the original may have had none.
	pool.ForceAttemptHTTP2 = pool.ForceAttemptHTTP2 || original.TLSNextProto["h2"] != nil
	pool.TLSClientConfig = cmp.Or(pool.TLSClientConfig, new(tls.Config))
	pool.TLSClientConfig.ServerName = cmp.Or(pool.TLSClientConfig.ServerName, name)
	if proxy := pool.Proxy; proxy != nil {
		pool.Proxy = func(req *http.Request) (*url.URL, error) { // NO_PROXY lists names
			byName := new(*req)
			byName.URL = new(*req.URL)
			byName.URL.Host = net.JoinHostPort(name, cmp.Or(req.URL.Port(), "443"))
			return proxy(byName)
		}
	}
	return pool
}

// CloseIdleConnections closes those of the copies.
func (p *Pools) CloseIdleConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeIdle()
}

func (p *Pools) closeIdle() {
	for _, pool := range p.copies {
		pool.CloseIdleConnections()
	}
}
