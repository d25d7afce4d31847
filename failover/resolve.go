package failover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/field"
	"github.com/rebound/rebound/internal/redact"
)

const (
	maxEndpoints = 1000
	maxWeight    = 1_000_000

	lookupTimeout = 10 * time.Second
	lookupGap     = time.Second // before a lookup that is brought forward
)

// An Endpoint is one instance of a service.
type Endpoint struct {
	// URL has a scheme and a host, and may have a base path. Credentials in it are
	// sent as basic authentication, unless the request has an Authorization header.
	URL string

	// Priority keeps an endpoint in reserve: it is used only when all with a lower
	// number are ejected, paused or have failed the call.
	Priority int

	// Weight is its part of the requests among those of its priority, up to
	// 1,000,000. Zero stands for 1; for no requests, set Drain.
	Weight int

	// Drain gives it no new requests, and lets those under way finish.
	Drain bool

	// Host is the name, with any port, of an endpoint whose URL has an IP address. It is sent
	// as the Host header, and TLS asks for it and checks the certificate against it. For
	// https, the base transport must be an [http.Transport], and a copy of it is used.
	Host string
}

// A Resolver returns the endpoints that a service has now, up to 1,000. A pool
// calls it when requests arrive, one call at a time, with a context that ends
// after 10 seconds. Requests wait for it only while the pool has no list.
//
// After an error, an empty list or an invalid one, the pool keeps the list it has.
type Resolver func(ctx context.Context) ([]Endpoint, error)

// lookup is what a pool knows of its Resolver.
type lookup struct {
	running chan struct{} // closed and set to nil when the call under way ends
	ended   time.Time
	list    []Endpoint // the latest valid answer
	err     error
	failing bool // as far as the listeners know
}

// A lookupError hides the query of any URL in its cause, where a registry's token may be.
type lookupError struct {
	service string
	cause   error
}

func (e lookupError) Error() string { return "resolving " + e.service + ": " + redact.Error(e.cause) }
func (e lookupError) Unwrap() error { return e.cause }

// Refresh asks the Resolver now and waits for the answer: to find a mistake at
// start-up, or when a registry announces a change. Without a Resolver it does nothing.
func (p *Pool) Refresh(ctx context.Context) error {
	if p.cfg.Resolver == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// The answer to a call that is already under way may be older than the change.
	if err := p.await(ctx); err != nil {
		return err
	}
	p.startLookup()
	if err := p.await(ctx); err != nil {
		return err
	}
	if p.lookup.err != nil {
		return fmt.Errorf("failover: %w", p.lookup.err)
	}
	return nil
}

// keepFresh starts a lookup if one is due, and returns once there is a list.
func (p *Pool) keepFresh(ctx context.Context, next rebound.Next) (err error) {
	if p.cfg.Resolver == nil {
		return nil
	}
	p.mu.Lock()
	l := &p.lookup
	if age := time.Since(l.ended); age >= p.cfg.RefreshEvery || age >= lookupGap && (p.monitor.suspectsList || l.err != nil) {
		p.startLookup()
	}
	if len(p.roster.all) == 0 {
		if err = p.await(ctx); err == nil && len(p.roster.all) == 0 {
			err = fmt.Errorf("%w: %w", ErrNoEndpoint, l.err)
		}
	}
	was, failing := l.failing, l.err != nil
	l.failing = failing
	p.mu.Unlock()

	switch {
	case failing && !was:
		next.Report(p.cfg.Service, string(Unresolved))
	case was && !failing:
		next.Report(p.cfg.Service, string(Resolved))
	}
	return err
}

// startLookup calls the Resolver, unless a call is under way. It serves many
// requests, so the context of none of them may end it. p is locked.
func (p *Pool) startLookup() {
	l := &p.lookup
	if l.running != nil {
		return
	}
	l.running, p.monitor.suspectsList = make(chan struct{}), false
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
		defer cancel()
		list, err := p.cfg.Resolver(ctx)
		if err == nil && len(list) == 0 {
			err = errors.New("the list is empty")
		}

		p.mu.Lock()
		defer p.mu.Unlock()
		if err == nil {
			err = p.replace(list)
		}
		if err != nil {
			err = lookupError{p.cfg.Service, err}
		} else {
			l.list = slices.Clone(list)
		}
		close(l.running)
		l.running, l.ended, l.err = nil, time.Now(), err
	}()
}

// await returns when the lookup under way, if any, has ended. p is locked, except
// during the wait.
func (p *Pool) await(ctx context.Context) error {
	running := p.lookup.running
	if running == nil {
		return nil
	}
	p.mu.Unlock()
	defer p.mu.Lock()
	select {
	case <-running:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// replace makes list the endpoints, if all of it is valid. Those that stay keep
// their health and their turn. p is locked.
func (p *Pool) replace(list []Endpoint) error {
	if len(list) > maxEndpoints {
		return field.Errorf("Endpoints", "has %d entries, and must have at most %d", len(list), maxEndpoints)
	}
	members := make([]member, len(list))
	for i, given := range list {
		name := fmt.Sprintf("Endpoints[%d]", i)
		address, err := parseAddress(given.URL)
		if err != nil {
			return field.Errorf(name, "%v", err)
		}
		if address.name = strings.ToLower(given.Host); !isHost(address.name) {
			return field.Errorf(name+".Host", mustBeHost)
		}
		if err := field.UpTo(name+".Weight", given.Weight, maxWeight); err != nil {
			return err
		}
		members[i] = member{given, address}
	}
	now := time.Now()
	p.roster.replace(members, p.newEndpoint, now)
	p.monitor.keepMostInUse(now)
	p.checker.covered = false
	return nil
}

func (p *Pool) newEndpoint() *endpoint {
	e := new(endpoint)
	e.done = func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if e.outstanding--; p.cfg.Balance == LeastOutstanding {
			p.roster.line.set(e, e.serving)
		}
	}
	e.broke = func(error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.monitor.bodyBroke(e, time.Now())
	}
	return e
}
