package gateway

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/config"
	"github.com/rebound/rebound/failover"
)

// A table is the routes of one file.
type table struct {
	routes []route

	// Routes with the same endpoints keep one pace. It lasts through reloads for as long
	// as the file keeps their pool.
	budgets map[*failover.Pool]*rebound.Budget

	unobserves []func()
	active     atomic.Int64
	release    atomic.Pointer[func()] // set once it is retired
}

type route struct {
	config.Route
	stripped  string             // the prefix that is taken off, escaped
	makesKeys bool               // it gives an Idempotency-Key to a POST that has none
	transport *rebound.Transport // nil if there are no endpoints
}

// newTable returns the routes of f, which take over from those of old.
func (g *Gateway) newTable(f *config.File, old *table) (*table, error) {
	if err := f.CheckGateway(); err != nil {
		return nil, fmt.Errorf("gateway: %w", err)
	}
	t := &table{budgets: map[*failover.Pool]*rebound.Budget{}}
	for _, from := range f.Routes() {
		r := route{Route: from}
		if !r.HasEndpoints {
			g.cfg.Logger.Warn("a route has no endpoints, so its requests get 404", "route", r.Match.Name)
			t.routes = append(t.routes, r)
			continue
		}
		base, opts := g.wire, slices.Concat(g.options, f.RouteOptions(&from))
		if r.H2C {
			base.usual = g.h2c
		}
		plan, err := rebound.NewTransport(base, opts...).Explain(&http.Request{Method: http.MethodPost, URL: &url.URL{}})
		if err != nil {
			return nil, err
		}
		if r.StripPrefix {
			r.stripped = (&url.URL{Path: strings.TrimSuffix(r.Outer.PathPrefix, "/")}).EscapedPath()
		}
		r.makesKeys = plan.GeneratesKey
		r.transport = rebound.NewTransport(base, slices.Insert(opts, 0, rebound.WithBudget(t.budgetFor(plan, old)))...)
		t.routes = append(t.routes, r)
	}
	if g.cfg.Telemetry != nil {
		for _, r := range slices.Backward(t.routes) { // so that what inner routes share is under the outer one
			if r.transport != nil {
				t.unobserves = append(t.unobserves, g.cfg.Telemetry.Observe(r.transport))
			}
		}
	}
	return t, nil
}

// budgetFor returns the budget of the pool in plan, for a route that is given no other.
func (t *table) budgetFor(plan rebound.Plan, old *table) *rebound.Budget {
	var pool *failover.Pool
	for _, guard := range plan.Guards {
		if p, ok := guard.(*failover.Pool); ok {
			pool = p
		}
	}
	if t.budgets[pool] == nil {
		t.budgets[pool] = old.budgets[pool]
	}
	if t.budgets[pool] == nil {
		t.budgets[pool] = rebound.NewBudget(rebound.BudgetConfig{})
	}
	return t.budgets[pool]
}

func (t *table) first(req *http.Request) *route {
	for i := range t.routes {
		if t.routes[i].Match.Matches(req) {
			return &t.routes[i]
		}
	}
	return nil
}

// enter may come just after retire. The table still works, and is released again.
func (t *table) enter() { t.active.Add(1) }

func (t *table) leave() {
	if t.active.Add(-1) != 0 {
		return
	}
	if release := t.release.Load(); release != nil {
		(*release)()
	}
}

// retire takes t out of the gauges, and calls release once no request uses it.
func (t *table) retire(release func()) {
	t.enter()
	defer t.leave()
	t.release.Store(&release)
	for _, unobserve := range t.unobserves {
		unobserve()
	}
}

// closeNamed closes the idle connections that the transports have apart from the gateway's.
func (t *table) closeNamed() {
	for _, r := range t.routes {
		if r.transport != nil {
			r.transport.CloseIdleConnections()
		}
	}
}
