package rebound

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/rebound/rebound/internal/defaults"
)

// A policy is the settings of one level, with all earlier levels applied.
// It does not change once it is built.
type policy struct {
	maxAttempts    int
	maxElapsed     time.Duration
	maxRetryAfter  time.Duration
	attemptTimeout time.Duration
	connectTimeout time.Duration
	readTimeout    time.Duration
	bodyMemory     int64
	bodyTotal      int64
	bufferUpTo     int64
	statuses       *statusSet
	backoff        Backoff
	strategy       Strategy
	methods        []string
	allowWhen      func(Attempt) bool
	budget         *Budget
	fallback       Fallback
	hooks          []Hook
	listeners      listeners
	guards         []Guard // by stage, outermost first
	generateKeys   bool
	resume         bool

	plain   bool     // no feature has work to do on an attempt that succeeds
	timed   bool     // some feature sees how long the first attempt took
	route   string   // the name of the route that this policy serves
	routes  []routed // at the transport's level only
	beneath []Option // what transports further in may see of an override; nil: all
	parent  *policy
	err     error
}

var builtIn = policy{
	maxAttempts:   defaults.MaxAttempts,
	maxRetryAfter: defaults.MaxRetryAfter,
	bodyMemory:    defaults.BodyMemory,
	bodyTotal:     defaults.BodyTotal,
	statuses:      newStatusSet(defaults.Statuses()...),
	backoff:       Exponential(defaults.FirstWait, defaults.WaitFactor).Cap(defaults.LongestWait).Jitter(defaults.WaitJitter),
	resume:        true,
}

var (
	errMisplacedRoute = errors.New("WithRoute: a route belongs to a transport, not to another route or an Override")
	errNoURL          = errors.New("the request has no URL")
)

// newPolicy returns the policy of a transport, with those of its routes.
func newPolicy(opts []Option) *policy {
	base := builtIn
	base.budget = NewBudget(BudgetConfig{})
	var own []Option
	var routes []*route
	for _, o := range opts {
		if o.route != nil && o.err == nil {
			routes = append(routes, o.route)
		} else {
			own = append(own, o)
		}
	}
	p := base.derive(own)
	for _, r := range routes {
		rp := p.derive(r.options)
		rp.route = r.Name
		p.routes = append(p.routes, routed{r, rp})
	}
	return p
}

func (p *policy) derive(opts []Option) *policy {
	derived := new(*p)
	derived.parent, derived.routes = p, nil
	for i := range opts {
		switch o := &opts[i]; {
		case o.err != nil:
			derived.err = cmp.Or(derived.err, o.err)
		case o.apply != nil:
			o.apply(derived)
		case o.route != nil:
			derived.err = cmp.Or(derived.err, errMisplacedRoute)
		}
	}
	derived.plain, derived.timed = derived.isPlain(), derived.isTimed()
	return derived
}

func (p *policy) isPlain() bool {
	return !p.hasTimeouts() && p.strategy == nil && p.bufferUpTo == 0 &&
		len(p.hooks) == 0 && len(p.guards) == 0 && !p.listeners.watchAttempts()
}

func (p *policy) isTimed() bool {
	return p.maxElapsed > 0 || p.strategy != nil || p.fallback != nil || p.allowWhen != nil ||
		len(p.hooks) > 0 || len(p.guards) > 0 || len(p.listeners) > 0
}

func (p *policy) hasTimeouts() bool {
	return p.attemptTimeout > 0 || p.connectTimeout > 0 || p.readTimeout > 0
}

// policyFor resolves the levels for req.
func (t *Transport) policyFor(req *http.Request) (*policy, error) {
	if req.URL == nil {
		return nil, errNoURL
	}
	p := t.policy
	if r := t.routeFor(req); r != nil {
		p = r.policy
	}
	if o := overrideIn(req.Context()); o != nil {
		p = o.over(p)
	}
	return p, p.err
}

// sendsAsIs reports whether the first attempt can be the caller's own request,
// with no copy and no state.
func (p *policy) sendsAsIs(req *http.Request) bool {
	switch {
	case !p.plain || p.beneath != nil:
		return false
	case !idempotent(req.Method) && (p.generateKeys || p.allowWhen != nil || hasBlankKey(req.Header)):
		return false
	}
	return req.GetBody != nil || !hasBody(req) || !p.mayRepeat(req)
}
