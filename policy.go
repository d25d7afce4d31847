package rebound

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/rebound/rebound/internal/access"
	"github.com/rebound/rebound/internal/defaults"
	"github.com/rebound/rebound/internal/flow"
	"github.com/rebound/rebound/internal/idemkey"
	"github.com/rebound/rebound/internal/method"
	"github.com/rebound/rebound/internal/replay"
	"github.com/rebound/rebound/internal/retryafter"
	"github.com/rebound/rebound/internal/routematch"
	"github.com/rebound/rebound/internal/spool"
	"github.com/rebound/rebound/internal/statusset"
	"github.com/rebound/rebound/internal/watchdog"
)

// A policy is the settings of one level, with all earlier levels applied.
// It does not change once it is built.
type policy struct {
	maxAttempts   int
	maxElapsed    time.Duration
	maxRetryAfter time.Duration
	timeouts      watchdog.Timeouts
	maxIdle       time.Duration
	bodyMemory    int64
	bodyTotal     int64
	bufferUpTo    int64
	memory        spool.Limit
	statuses      *statusset.Set
	backoff       Backoff
	strategy      Strategy
	methods       []string
	allowWhen     func(Attempt) bool
	budget        *Budget
	flow          *flow.Control // of the budget
	fallback      Fallback
	hooks         []hook
	listeners     []Listener
	guards        []placedGuard // outermost first
	access        *access.Route // from a configuration file
	generateKeys  bool
	resume        bool

	featureless  bool // no feature needs the state of a call for an attempt that succeeds
	thisLevel    level
	route        string                    // the name of the route that this policy serves
	routes       *routematch.Table[*route] // directly inside this level
	innerOptions []Option                  // what transports further in may see of an override; nil: all
	parent       *policy
	transport    *Transport // whose policy this is
	err          error
}

// A level is what the options of one level have set so far, where a second option adds to
// the first but replaces that of an earlier level.
type level struct{ hasRule, hasPool bool }

var builtIn = policy{
	maxAttempts:   defaults.MaxAttempts,
	maxRetryAfter: defaults.MaxRetryAfter,
	bodyMemory:    defaults.BodyMemory,
	bodyTotal:     defaults.BodyTotal,
	memory:        spool.Limit{Max: defaults.MemoryLimit},
	statuses:      statusset.Of(defaults.Statuses()...),
	backoff:       Exponential(defaults.FirstWait, defaults.WaitFactor).Cap(defaults.LongestWait).Jitter(defaults.WaitJitter),
	resume:        true,
}

// newPolicy returns the policy of a transport, with those of its routes.
func newPolicy(t *Transport, opts []Option) *policy {
	base := builtIn
	base.transport = t
	base.budget, base.memory = NewBudget(BudgetConfig{}), spool.NewLimit(base.memory.Max)
	base.flow = base.budget.control
	return base.withRoutes(opts, false)
}

// withRoutes is derive for a level that may have routes. forHost says that the level is in a
// route which names a host.
func (p *policy) withRoutes(opts []Option, forHost bool) *policy {
	isRoute := func(o Option) bool { return o.route != nil }
	d := p.derive(slices.DeleteFunc(slices.Clone(opts), isRoute))
	for i := len(p.hooks); i < len(d.hooks); i++ {
		d.hooks[i].forHost = forHost
	}
	for _, o := range opts {
		if isRoute(o) {
			r, named := new(*o.route), *d
			named.route = cmp.Or(r.Name, d.route)
			r.policy = named.withRoutes(r.options, forHost || r.Host != "")
			d.routes = cmp.Or(d.routes, new(routematch.Table[*route]))
			d.routes.Add(routematch.Rule(r.Route), r)
		}
	}
	return d
}

func (p *policy) derive(opts []Option) *policy {
	d := new(*p)
	d.parent, d.routes, d.thisLevel = p, nil, level{}
	for i := range opts {
		switch o := &opts[i]; {
		case o.err != nil:
			d.err = cmp.Or(d.err, o.err)
		case o.apply != nil:
			o.apply(d)
		case o.route != nil:
			d.err = cmp.Or(d.err, errors.New("WithRoute: a route belongs to a transport, not to an Override"))
		}
	}
	d.featureless = d.maxIdle == 0 && d.strategy == nil && d.bufferUpTo == 0 && len(d.hooks) == 0 &&
		len(d.guards) == 0 && d.access == nil && !slices.ContainsFunc(d.listeners, func(l Listener) bool { return l.OnAttempt != nil || l.OnDone != nil })
	return d
}

// resolve lays the route and the override of req over p, a transport's policy.
func (p *policy) resolve(req *http.Request) (*policy, error) {
	if req.URL == nil {
		return nil, errors.New("the request has no URL")
	}
	for r := p.routeFor(req); r != nil; r = p.routeFor(req) {
		p = r.policy
	}
	if o := overrideIn(req.Context()); o != nil {
		p = o.over(p)
	}
	return p, p.err
}

// restGuards stops what the guards of p and of its routes send of their own accord.
func (p *policy) restGuards() {
	for _, g := range p.guards {
		if closer, ok := g.Guard.(interface{ CloseIdleConnections() }); ok {
			closer.CloseIdleConnections()
		}
	}
	for _, r := range p.routes.Values() {
		r.policy.restGuards()
	}
}

func (p *policy) routeFor(req *http.Request) *route {
	r, _ := p.routes.First(req)
	return r
}

// sendsAsIs reports whether the first attempt can have the caller's own header and body,
// and needs no state.
func (p *policy) sendsAsIs(req *http.Request) bool {
	switch {
	case !p.featureless || p.innerOptions != nil:
		return false
	case !method.Idempotent(req.Method) && (p.generateKeys || p.allowWhen != nil || idemkey.Blank(req.Header)):
		return false
	case req.Response != nil && !method.Safe(req.Method): // an earlier hop may have applied it
		return false
	case p.timeouts.Connect > 0 && !method.Safe(req.Method): // the record must tell that it never left
		return false
	case req.GetBody != nil || !replay.Has(req):
		return true
	case p.timeouts != watchdog.Timeouts{}: // a Read of the body that blocks would outlast them
		return false
	}
	_, relayed := req.Body.(replay.Relayed)
	return !relayed && !p.mayRepeat(req)
}

// plainAnswer reports whether a first attempt with this response needs neither a closer
// look nor a record. [RecordOf] takes no status that is retried by default for an
// answer, unless a record says so.
func (p *policy) plainAnswer(resp *http.Response) bool {
	status := resp.StatusCode
	if status < http.StatusBadRequest {
		return !p.statuses.Has(status)
	}
	_, advised := retryafter.ShouldRetry(resp.Header)
	return !advised && !p.statuses.Has(status) && !builtIn.statuses.Has(status) && !retryafter.NotApplied(resp)
}
