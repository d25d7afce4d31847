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
	"github.com/rebound/rebound/internal/routematch"
)

// A table is the routes of one file.
type table struct {
	routes     routematch.Table[*route]
	services   map[string]*service // by the name of the outer route
	unobserves []func()

	active  atomic.Int64
	release atomic.Pointer[func()] // set once it is retired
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
	t := &table{services: map[string]*service{}}
	for _, from := range f.Routes() {
		r := &route{Route: from}
		if !r.HasEndpoints {
			g.cfg.Logger.Warn("a route has no endpoints, so its requests get 404", "route", r.Match.Name)
		} else if err := g.connect(r, slices.Concat(g.options, f.RouteOptions(&from)), t, old); err != nil {
			return nil, err
		}
		t.routes.Add(routematch.Rule(r.Match), r)
	}
	for _, r := range slices.Backward(t.routes.Values()) { // so that what inner routes share is under the outer one
		if r.transport != nil && g.cfg.Telemetry != nil {
			t.unobserves = append(t.unobserves, g.cfg.Telemetry.Observe(r.transport))
		}
	}
	return t, nil
}

// connect gives r, a route of t, its transport.
func (g *Gateway) connect(r *route, opts []rebound.Option, t, old *table) error {
	plan, err := rebound.NewTransport(g.pool, opts...).Explain(&http.Request{Method: http.MethodPost, URL: &url.URL{}})
	if err != nil {
		return err
	}
	name := r.Outer.Name
	if t.services[name] == nil {
		t.services[name] = newService(plan, old.services[name])
	}
	base := wire{usual: g.pool, upgrades: g.pool, copies: t.services[name].copies}
	if r.H2C {
		base.usual = g.h2c
	}
	if g.cfg.AccessLog != nil || r.PreserveHost { // both ask which endpoint answered
		opts = slices.Insert(opts, 0, rebound.WithListener(rebound.Listener{OnDone: recordCall}))
	}
	r.transport = rebound.NewTransport(base, slices.Insert(opts, 0, rebound.WithBudget(t.services[name].budget))...)
	r.makesKeys = plan.GeneratesKey
	if r.StripPrefix {
		r.stripped = (&url.URL{Path: strings.TrimSuffix(r.Outer.PathPrefix, "/")}).EscapedPath()
	}
	return nil
}

func (t *table) first(req *http.Request) *route {
	r, _ := t.routes.First(req)
	return r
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

// closeIdle stops the health checks of t, and closes the idle connections of its services
// that next does not have.
func (t *table) closeIdle(next *table) {
	for _, r := range t.routes.Values() {
		if r.transport != nil {
			r.transport.CloseIdleConnections()
		}
	}
	for name, s := range t.services {
		if next.services[name] == nil {
			s.copies.CloseIdleConnections()
		}
	}
}
