// Package failover spreads the requests for one service over its endpoints, and
// moves them away from an endpoint that fails.
//
// Callers write the name of the service in their URLs, and each attempt gets the
// scheme, host and base path of an endpoint. A request for any other host passes
// unchanged, so a pool is safe on a client that is also used for other things.
//
// A retry goes to an endpoint that the call has not tried, with no back-off and
// whatever Retry-After the last one sent. Once the call has tried all that are
// healthy, it backs off as usual and honours the Retry-After of each. Only
// requests that are safe to repeat are retried, but any request that a breaker,
// rate limit or bulkhead refuses moves on, since it was not sent.
//
// An endpoint that fails several times in a row is ejected. After a while one
// request probes it, and either brings it back or ejects it for longer. If all
// are ejected, all are used. An attempt that the caller cancelled or ran out of
// time for does not count, so to have an endpoint that hangs ejected, set
// [rebound.WithAttemptTimeout].
package failover

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/hostkey"
)

// ErrNoEndpoint is the reason in the [rebound.RefusedError] of a pool that has
// nowhere to send a request.
var ErrNoEndpoint = errors.New("no endpoint is available")

// A Pool is a [rebound.Guard] that holds the endpoints of one service. It is safe
// for concurrent use, runs no goroutine while idle and needs no closing.
type Pool struct {
	cfg Config

	mu        sync.Mutex
	endpoints []*endpoint
	scratch   []*endpoint
	lookup    lookup
}

// New returns a pool for [rebound.WithGuard]. It does not call the Resolver.
func New(cfg Config) (*Pool, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("failover: %w", err)
	}
	list := make([]Endpoint, len(cfg.Endpoints))
	for i, u := range cfg.Endpoints {
		list[i].URL = u
	}
	p := &Pool{cfg: cfg}
	if err := p.replace(list); err != nil {
		return nil, fmt.Errorf("failover: %w", err)
	}
	return p, nil
}

// Stage returns [rebound.StageFailover].
func (*Pool) Stage() rebound.Stage { return rebound.StageFailover }

// Name returns "failover".
func (*Pool) Name() string { return rebound.StageFailover.String() }

// MaxAttempts returns the attempt limit that RetriesSameServer and
// RetriesNextServer add up to, or zero if neither is set.
func (p *Pool) MaxAttempts() int {
	same, next := p.cfg.RetriesSameServer, p.cfg.RetriesNextServer
	if same == 0 && next == 0 {
		return 0
	}
	return (same + 1) * (next + 1)
}

// String sums up the settings in one line, with the defaults filled in.
func (p *Pool) String() string {
	var urls []string
	for _, s := range p.Hosts() {
		urls = append(urls, s.URL)
	}
	c := &p.cfg
	text := fmt.Sprintf("%s over %s", c.Balance, cmp.Or(strings.Join(urls, ", "), "no endpoints"))
	if c.Resolver != nil {
		text += fmt.Sprintf(", resolved every %v", c.RefreshEvery)
	}
	if p.MaxAttempts() > 0 {
		text += fmt.Sprintf("; retries: %d on the same server, %d on the next", c.RetriesSameServer, c.RetriesNextServer)
	}
	return text + fmt.Sprintf("; ejects after %d in a row fail, for %v to %v", c.EjectAfter, c.EjectFor, c.MaxEjectFor)
}

// Send implements [rebound.Guard].
func (p *Pool) Send(req *http.Request, next rebound.Next) rebound.Attempt {
	from := p.claim(req)
	if from == nil {
		return next.Send(req)
	}
	if err := p.keepFresh(req.Context(), next); err != nil {
		return next.Refuse(req, err, 0)
	}

	var refused []*endpoint
	var soonest rebound.Attempt // of the refusals
	for {
		t, wait := p.choose(next, refused)
		switch {
		case t.endpoint == nil && refused == nil:
			return next.Refuse(req, ErrNoEndpoint, wait)
		case t.endpoint == nil:
			return soonest
		}
		a := p.sendTo(t, req, from, next)
		if !mayMove(&a, req, next) {
			return a
		}
		if refused == nil || a.RetryAfter < soonest.RetryAfter {
			soonest = a
		}
		refused = append(refused, t.endpoint)
	}
}

func (p *Pool) sendTo(t ticket, req *http.Request, from *address, next rebound.Next) rebound.Attempt {
	out, err := t.address.direct(req, from)
	if err != nil {
		t.endpoint.done()
		p.learn(t, &rebound.Attempt{Outcome: rebound.OutcomeAborted})
		return next.Refuse(req, err, 0)
	}
	a := next.SendHolding(out, t.endpoint.done)
	if a.Response != nil {
		t.address.relocate(a.Response.Header, out.URL, from)
	}
	if news := p.learn(t, &a); news != "" {
		next.Report(t.address.host, string(news))
	}
	if a.Outcome == rebound.OutcomeTransient || a.Outcome == rebound.OutcomePermanent {
		p.advise(&a, next)
	}
	return a
}

// mayMove reports whether a was refused with its permission unused. The refusal
// of a rebound transport further in comes too late for that.
func mayMove(a *rebound.Attempt, req *http.Request, next rebound.Next) bool {
	return a.Outcome == rebound.OutcomeRefused && req.Context().Err() == nil && next.TimeLeft() > 0 &&
		!slices.ContainsFunc(next.Attempts(), func(sent rebound.Attempt) bool { return sent.Number == next.Number() })
}

// serviceRoot is the base of a URL that names the service.
var serviceRoot = &address{}

// claim returns the base under which the caller wrote the URL of req, or nil if
// req is not for this pool.
func (p *Pool) claim(req *http.Request) *address {
	if p.cfg.Service != "" {
		if hostkey.Of(req.URL) == hostkey.Of(&url.URL{Scheme: req.URL.Scheme, Host: p.cfg.Service}) {
			return serviceRoot
		}
		return nil
	}
	// A redirect to another host means that very host, as when a follower names
	// its leader.
	for hop := req; hop.Response != nil && hop.Response.Request != nil; {
		if hop = hop.Response.Request; hostkey.Text(hop.URL) != hostkey.Text(req.URL) {
			return nil
		}
	}
	// With no Service there is no Resolver, and the list never changes.
	if e := p.endpointOf(req.URL); e != nil {
		return e.address
	}
	return nil
}

// endpointOf returns the endpoint with the longest base that holds u, or nil.
func (p *Pool) endpointOf(u *url.URL) (found *endpoint) {
	host := hostkey.Text(u)
	for _, e := range p.endpoints {
		if e.host == host && e.contains(u) && (found == nil || len(e.path) > len(found.path)) {
			found = e
		}
	}
	return found
}
