package otelrebound

import (
	"context"
	"errors"
	"slices"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/breaker"
	"github.com/rebound/rebound/bulkhead"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/ratelimit"
)

// gauges holds the metrics that are read from budgets and guards on collection.
type gauges struct {
	*labels
	tokens, pace, hosts, waiting, inFlight, circuits, endpoints metric.Float64ObservableGauge

	mu      sync.Mutex
	watched []*[]rebound.Plan // in order, so that what they share keeps its labels
}

func newGauges(meter metric.Meter, l *labels) (*gauges, error) {
	var errs []error
	var all []metric.Observable
	gauge := func(name, unit, description string) metric.Float64ObservableGauge {
		g, err := meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		all, errs = append(all, g), append(errs, err)
		return g
	}
	g := &gauges{
		labels:    l,
		tokens:    gauge("rebound.budget.tokens", "{token}", "Retries that a host's answers have paid for. A healthy host is not reported."),
		pace:      gauge("rebound.budget.pace", "{attempt}/s", "The rate to which the budget holds a host, while it does."),
		hosts:     gauge("rebound.budget.state", "{host}", "Hosts that have had trouble lately, in each state."),
		waiting:   gauge("rebound.waiting", "{call}", "Calls in line at the budget, the rate limit or the bulkhead."),
		inFlight:  gauge("rebound.in_flight", "{attempt}", "Attempts that hold an endpoint or a slot of the bulkhead."),
		circuits:  gauge("rebound.breaker.state", "{circuit}", "Circuits in each state."),
		endpoints: gauge("rebound.endpoint.state", "{endpoint}", "Endpoints in each state."),
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	_, err := meter.RegisterCallback(g.collect, all...)
	return g, err
}

func (g *gauges) watch(transport *rebound.Transport) (stop func()) {
	plans := new(transport.Plans())
	g.mu.Lock()
	defer g.mu.Unlock()
	g.watched = append(g.watched, plans)
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.watched = slices.DeleteFunc(g.watched, func(p *[]rebound.Plan) bool { return p == plans })
	}
}

func (g *gauges) collect(_ context.Context, observer metric.Observer) error {
	g.mu.Lock()
	watched := slices.Clone(g.watched)
	g.mu.Unlock()

	r := reading{gauges: g, values: map[series]float64{}, seen: map[any]bool{}}
	for _, plans := range watched {
		for _, plan := range *plans {
			r.route = plan.Route
			if plan.Budget != nil {
				r.read(plan.Budget)
			}
			for _, guard := range plan.Guards {
				r.read(guard)
			}
		}
	}
	for s, value := range r.values {
		var more []attribute.KeyValue
		if s.detail.Valid() {
			more = append(more, s.detail)
		}
		observer.ObserveFloat64(s.gauge, value, metric.WithAttributes(place(s.route, s.host, more...)...))
	}
	return nil
}

// A reading is one pass over everything that is watched. Hosts that share a label
// add up, and what several routes share counts once, for the first that has it.
type reading struct {
	*gauges
	route  string
	values map[series]float64
	seen   map[any]bool
}

type series struct {
	gauge       metric.Float64ObservableGauge
	route, host string
	detail      attribute.KeyValue
}

func (r *reading) read(source any) {
	switch source := source.(type) {
	case *rebound.Budget:
		for _, h := range hostsOnce(r, source) {
			r.lowest(r.tokens, h.Host, h.Tokens)
			if h.Rate > 0 {
				r.lowest(r.pace, h.Host, h.Rate)
			}
			countState(r, r.hosts, h.Host, h.State,
				rebound.HostFree, rebound.HostFailing, rebound.HostOverloaded, rebound.HostThrottled, rebound.HostOutOfQuota)
			r.add(r.waiting, h.Host, guardKey.String("budget"), h.Waiting)
		}
	case *failover.Pool:
		for _, h := range hostsOnce(r, source) {
			if h.State == failover.Unhealthy { // one alert serves for both
				h.State = failover.Ejected
			}
			countState(r, r.endpoints, h.Host, h.State, failover.Healthy, failover.Ejected)
			r.add(r.inFlight, h.Host, guardKey.String(source.Stage().String()), h.Outstanding)
		}
	case *breaker.Breaker:
		for _, h := range hostsOnce(r, source) {
			countState(r, r.circuits, h.Host, h.State, breaker.Closed, breaker.Open, breaker.HalfOpen)
		}
	case *ratelimit.Limiter:
		for _, h := range hostsOnce(r, source) {
			r.add(r.waiting, h.Host, guardKey.String(source.Stage().String()), h.Waiting)
		}
	case *bulkhead.Bulkhead:
		for _, h := range hostsOnce(r, source) {
			r.add(r.waiting, h.Host, guardKey.String(source.Stage().String()), h.Waiting)
			r.add(r.inFlight, h.Host, guardKey.String(source.Stage().String()), h.InFlight)
		}
	}
}

func hostsOnce[S any](r *reading, source interface{ Hosts() []S }) []S {
	if r.seen[source] {
		return nil
	}
	r.seen[source] = true
	return source.Hosts()
}

func (r *reading) add(gauge metric.Float64ObservableGauge, host string, detail attribute.KeyValue, n int) {
	r.values[series{gauge, r.route, r.host(host), detail}] += float64(n)
}

func (r *reading) lowest(gauge metric.Float64ObservableGauge, host string, value float64) {
	s := series{gauge: gauge, route: r.route, host: r.host(host)}
	if before, ok := r.values[s]; !ok || value < before {
		r.values[s] = value
	}
}

// countState reports zero for the other states, so that no series comes and goes.
func countState[S ~string](r *reading, gauge metric.Float64ObservableGauge, host string, current S, all ...S) {
	for _, state := range all {
		r.add(gauge, host, stateKey.String(string(state)), 0)
	}
	r.add(gauge, host, stateKey.String(string(current)), 1)
}
