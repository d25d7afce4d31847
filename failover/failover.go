// Package failover spreads the requests for one service over its endpoints, and
// moves them away from an endpoint that fails.
//
// Callers write the name of the service in their URLs, and each attempt gets the
// scheme, host and base path of an endpoint. A request for any other host passes
// unchanged, so a pool is safe on a client that is also used for other things.
//
// Endpoints that do equally well get equal shares. One that is slower or busier than
// its peers, or fails more often, gets less; see [Adaptive].
//
// A retry goes to an endpoint that the call has not tried, whatever Retry-After the
// last one sent. The first two need no back-off. Only requests that are safe to repeat
// are retried, but one that was provably never sent moves on whatever its method, and
// so does one that a breaker, rate limit or bulkhead refuses.
//
// An endpoint that keeps failing while its peers answer is ejected, though never more
// than half of a pool. After a while one request probes it, and either brings it back
// or ejects it for longer. A [HealthCheck] finds such an endpoint at no cost in requests.
//
// # Addresses
//
// The scheme, TLS name and Host header are the endpoint's, unless the caller set
// Request.Host to something other than the URL's host. The path is the endpoint's base path
// and then the request's, with its escaping kept. Under a base path, ".." is refused.
//
// A Location or Content-Location that points under the endpoint that answered becomes a
// path of the service, so a redirect keeps its cookies and credentials and can fail over.
// Any other leads where the endpoint meant, such as to a leader.
//
// # Retry-After
//
// It binds a call only at the endpoint that sent it, until three endpoints have been tried
// and the latest gave 429. Other calls avoid the endpoint for up to a minute after a 503. A
// 429 may be about one caller's quota, so they avoid it for a second at most, and not at
// all if another endpoint has sent one too. They also avoid it, for up to a minute, while a
// rate limit is paused for it.
//
// # Ejection
//
// Failures are counted as in package breaker. A URL that gets 500 wherever it goes counts
// against no endpoint. More than half of the endpoints may be ejected if those of a later
// priority stand in for them. A lone endpoint is reported as ejected and still used. An
// ejected endpoint is probed early if those in use fail too.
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
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/evidence"
	"github.com/rebound/rebound/internal/hostkey"
)

// ErrNoEndpoint is the reason in the [rebound.RefusedError] of a pool that has
// nowhere to send a request.
var ErrNoEndpoint = errors.New("no endpoint is available")

// A Pool is a [rebound.Guard] that holds the endpoints of one service. It is safe
// for concurrent use, runs no goroutine once it is idle and needs no closing.
type Pool struct {
	cfg   Config
	judge evidence.Judge

	mu      sync.Mutex
	roster  *roster
	monitor monitor
	pauser  pauser
	checker checker
	lookup  lookup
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
	p.roster = newRoster(&p.cfg)
	p.monitor.roster, p.pauser.roster = p.roster, p.roster
	p.checker = checker{HealthCheck: cfg.HealthCheck, mu: &p.mu, monitor: &p.monitor}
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
	c := &p.cfg
	text := fmt.Sprintf("%s over %s", c.Balance, cmp.Or(p.describeEndpoints(), "no endpoints"))
	if c.Resolver != nil {
		text += fmt.Sprintf(", resolved every %v", c.RefreshEvery)
	}
	if p.MaxAttempts() > 0 {
		text += fmt.Sprintf("; retries: %d on the same server, %d on the next", c.RetriesSameServer, c.RetriesNextServer)
	}
	if check := c.HealthCheck; check.Path != "" {
		path, _, _ := strings.Cut(check.Path, "?")
		text += fmt.Sprintf("; checks %s every %v", path, check.Every)
	}
	return text + fmt.Sprintf("; ejects after %d in a row fail, for %v to %v", c.EjectAfter, c.EjectFor, c.MaxEjectFor)
}

func (p *Pool) describeEndpoints() string {
	const mostNamed = 20
	p.mu.Lock()
	defer p.mu.Unlock()
	var urls []string
	for i, e := range p.roster.all {
		switch {
		case i == mostNamed:
			return fmt.Sprintf("%s and %d more", strings.Join(urls, ", "), len(p.roster.all)-i)
		case e.serving:
			urls = append(urls, e.String())
		default:
			urls = append(urls, e.String()+" (draining)")
		}
	}
	return strings.Join(urls, ", ")
}

// Hosts returns the state of each endpoint, in the order of the list.
func (p *Pool) Hosts() []Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := make([]Status, len(p.roster.all))
	for i, e := range p.roster.all {
		all[i] = e.status()
	}
	return all
}

// CloseIdleConnections stops the health checks until the next request, so that they open no
// more connections. The method of that name on a transport or client calls it.
func (p *Pool) CloseIdleConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.checker.stop()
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

	var refused map[*endpoint]bool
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
		if refused == nil {
			refused = make(map[*endpoint]bool)
		}
		if refused[t.endpoint] = true; next.IsHedge() && len(refused) == enoughRefusals {
			return soonest
		}
	}
}

// choose gives the attempt to an endpoint, as [roster.choose] does.
func (p *Pool) choose(next rebound.Next, refused map[*endpoint]bool) (ticket, time.Duration) {
	var attempts []rebound.Attempt
	if next.Number() > 1 {
		attempts = next.Attempts()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	h, now := p.roster.recall(attempts), time.Now()
	if h.refused = refused; next.IsHedge() {
		h.stay = nil
	}
	if len(p.roster.all) > 1 {
		next.AllowUnsent()
	}
	if p.checker.Path != "" {
		p.checker.keepGoing(next.Base, now)
	}
	return p.roster.choose(&h, now)
}

func (p *Pool) sendTo(t ticket, req *http.Request, from *address, next rebound.Next) rebound.Attempt {
	out, err := t.address.direct(req, from)
	if err != nil {
		t.endpoint.done()
		p.learn(t, req, &rebound.Attempt{Outcome: rebound.OutcomeAborted}, evidence.Finding{}, next)
		return next.Refuse(req, err, 0)
	}
	a := next.SendHolding(out, t.endpoint.done)
	if a.Response != nil {
		t.address.relocate(a.Response.Header, out.URL, from)
	}
	finding := p.judge.Weigh(out, next, &a)
	if finding.Verdict == evidence.Success {
		evidence.WatchBody(out, &a, t.endpoint.broke)
	}
	for _, c := range p.learn(t, req, &a, finding, next) {
		next.Report(c.host, string(c.state))
	}
	return a
}

// learn takes in the result of an attempt, and tells the retry loop what the next will need.
// It returns the changes that listeners have yet to hear of.
func (p *Pool) learn(t ticket, req *http.Request, a *rebound.Attempt, f evidence.Finding, next rebound.Next) (news []change) {
	failed := a.Outcome == rebound.OutcomeTransient || a.Outcome == rebound.OutcomePermanent
	var attempts []rebound.Attempt
	if failed || f.Verdict == evidence.Success && a.Number > 2 {
		attempts = next.Attempts()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	f.Verdict = p.monitor.suspect.weigh(t.endpoint, req, a.StatusCode, f.Verdict)
	p.monitor.learn(t, a, f, now)
	p.monitor.review(attempts, f.Verdict, now)
	p.pauser.learn(t.endpoint, a, f.Verdict, next, now)
	if h := p.roster.recall(attempts); failed && p.roster.advise(a, &h, now) {
		next.RetryElsewhere()
	}
	news, p.monitor.news = p.monitor.news, nil
	return news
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
	if e := p.roster.endpointOf(req.URL); e != nil {
		return e.address
	}
	return nil
}
