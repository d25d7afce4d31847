package gateway

import (
	"errors"
	"log"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/config"
	"github.com/rebound/rebound/internal/proxypool"
)

var errNoEndpoints = errors.New("gateway: no route has endpoints, so there is nowhere to send a request")

// A table is the routes of one file, and the connections that they use.
type table struct {
	routes     []route
	pool, h2c  *http.Transport
	unobserves []func()

	active  atomic.Int64
	retired atomic.Bool
}

type route struct {
	config.Route
	stripped  string             // the prefix that is taken off, escaped
	transport *rebound.Transport // nil if there are no endpoints
	errorLog  *log.Logger
}

func newTable(f *config.File, cfg Config) (*table, error) {
	routes := f.Routes()
	if !slices.ContainsFunc(routes, func(r config.Route) bool { return r.HasEndpoints }) {
		return nil, errNoEndpoints
	}
	common := append(slices.Clone(cfg.Options), rebound.WithLogger(cfg.Logger))
	if cfg.Telemetry != nil {
		common = append(common, cfg.Telemetry.Options()...)
	}
	if err := rebound.Check(common...); err != nil {
		return nil, err
	}

	t := &table{pool: proxypool.New(), h2c: proxypool.New()}
	t.pool.TLSClientConfig = cfg.TLS.Clone()
	t.h2c.Protocols = new(http.Protocols)
	t.h2c.Protocols.SetUnencryptedHTTP2(true)
	budgets := map[string][]rebound.Option{} // routes with the same endpoints keep one pace
	for _, r := range routes {
		if budgets[r.Outer.Name] == nil {
			budgets[r.Outer.Name] = []rebound.Option{rebound.WithBudget(rebound.NewBudget(rebound.BudgetConfig{}))}
		}
		t.routes = append(t.routes, t.newRoute(r, slices.Concat(budgets[r.Outer.Name], common, f.RouteOptions(&r)), cfg))
	}
	return t, nil
}

func (t *table) newRoute(from config.Route, opts []rebound.Option, cfg Config) route {
	r := route{Route: from}
	if !r.HasEndpoints {
		cfg.Logger.Warn("a route has no endpoints, so its requests get 404", "route", r.Match.Name)
		return r
	}
	if r.StripPrefix {
		r.stripped = (&url.URL{Path: strings.TrimSuffix(r.Outer.PathPrefix, "/")}).EscapedPath()
	}
	base := wire{usual: t.pool, upgrades: t.pool}
	if r.H2C {
		base.usual = t.h2c
	}
	r.transport = rebound.NewTransport(base, opts...)
	if cfg.Telemetry != nil {
		t.unobserves = append(t.unobserves, cfg.Telemetry.Observe(r.transport))
	}
	r.errorLog = slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelWarn)
	return r
}

func (t *table) first(req *http.Request) *route {
	for i := range t.routes {
		if t.routes[i].Match.Matches(req) {
			return &t.routes[i]
		}
	}
	return nil
}

// enter may come just after retire. The table still works, and is closed again.
func (t *table) enter() { t.active.Add(1) }

func (t *table) leave() {
	if t.active.Add(-1) == 0 && t.retired.Load() {
		t.pool.CloseIdleConnections()
		t.h2c.CloseIdleConnections()
		for _, r := range t.routes {
			if r.transport != nil {
				r.transport.CloseIdleConnections() // it may have copies of the pool
			}
		}
	}
}

func (t *table) retire() {
	t.enter()
	defer t.leave()
	t.retired.Store(true)
	for _, unobserve := range t.unobserves {
		unobserve()
	}
}
