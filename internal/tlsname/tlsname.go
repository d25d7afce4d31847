// Package tlsname lets a request go to one IP address of a name, while TLS still asks for
// that name and checks the certificate against it.
//
// net/http takes both the address and the name from the URL, and keeps its connections by
// them. So such a request has the address in its URL, and goes through a copy of the pool
// whose TLS settings fix the name. A route with TLS settings of its own gets a copy too.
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

	"github.com/rebound/rebound/internal/sendonce"
)

// ErrUnknownBase is why a request with a name is not sent through a wrapper. The
// certificate would be checked against the address, which whoever forged a DNS answer can own.
var ErrUnknownBase = errors.New("an https endpoint with a name apart from its address needs an *http.Transport as the base, with no wrapper around it")

var errFixedTLS = errors.New("a route with tls settings needs an *http.Transport as the base, with no wrapper around it and no DialTLSContext")

// maxCopies is above the endpoints that a failover pool may have and the routes of a file, together.
const maxCopies = 2048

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

// A Keeper is a base that holds the copies itself, so that they outlast the transports over it.
type Keeper interface {
	Copies() *Pools
}

// Pools holds the copies of the pools behind one base. The zero value is ready.
type Pools struct {
	mu     sync.Mutex
	copies map[copyKey]poolCopy
}

type copyKey struct {
	original *http.Transport
	name     string
	source   string // its summary, which is the same when the file is read again
}

type poolCopy struct {
	pool     *http.Transport
	settings *Settings
}

// For returns what to send req through, which is base itself unless req has a name or its
// route has settings. source may be nil.
func (p *Pools) For(base http.RoundTripper, req *http.Request, source *Source) (http.RoundTripper, error) {
	if req.URL.Scheme != "https" {
		return base, nil
	}
	var key copyKey
	if bound, ok := req.Context().Value(nameKey{}).(boundName); ok && bound.address == req.URL.Host {
		key.name = bound.name
	}
	if key.name == "" && source == nil {
		return base, nil
	}
	key.original = sendonce.PoolOf(base, req)
	var settings *Settings
	switch {
	case source != nil && (key.original == nil || key.original.DialTLSContext != nil):
		return nil, errFixedTLS
	case key.original == nil:
		return nil, ErrUnknownBase
	case source != nil:
		var err error
		if settings, err = source.Current(); err != nil {
			return nil, err
		}
		key.source = source.Summary
	}
	if keeper, ok := base.(Keeper); ok {
		p = keeper.Copies()
	}
	pool := p.copyFor(key, settings, base)
	if relay, ok := base.(Relay); ok {
		return relay.Through(pool), nil
	}
	return pool, nil
}

func (p *Pools) copyFor(key copyKey, settings *Settings, base http.RoundTripper) *http.Transport {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch known, ok := p.copies[key]; {
	case ok && known.settings == settings:
		return known.pool
	case ok && known.settings.equal(settings):
		p.copies[key] = poolCopy{known.pool, settings} // so that the next look is the quick one
		return known.pool
	case ok: // a certificate has been renewed
		known.pool.CloseIdleConnections()
	case p.copies == nil || len(p.copies) == maxCopies:
		p.closeIdle()
		p.copies = make(map[copyKey]poolCopy)
	}
	pool := named(key.original, key.name)
	if settings != nil {
		settings.applyTo(pool.TLSClientConfig)
	}
	if o, ok := base.(Overruler); ok {
		o.Overrule(pool.TLSClientConfig)
	}
	p.copies[key] = poolCopy{pool, settings}
	return pool
}

// named returns a copy of original that has TLS settings. name may be empty.
func named(original *http.Transport, name string) *http.Transport {
	pool := original.Clone()
	// TLS settings turn HTTP/2 off unless it is forced, and the original may have had none.
	pool.ForceAttemptHTTP2 = pool.ForceAttemptHTTP2 || original.TLSNextProto["h2"] != nil
	pool.TLSClientConfig = cmp.Or(pool.TLSClientConfig, new(tls.Config))
	pool.TLSClientConfig.ServerName = cmp.Or(pool.TLSClientConfig.ServerName, name)
	if proxy := pool.Proxy; proxy != nil && name != "" {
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
	for _, c := range p.copies {
		c.pool.CloseIdleConnections()
	}
}
