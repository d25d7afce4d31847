package proxy

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/exemplar"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/rebound/rebound/otelrebound"
)

// maxHosts has room for the 20,000 endpoints and 1,000 routes that a file may have, and
// for as many again that DNS and reloads bring later.
const maxHosts = 50_000

// newTelemetry returns telemetry that registry collects.
func newTelemetry(registry *prometheus.Registry) (*otelrebound.Telemetry, error) {
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry),
		otelprometheus.WithoutScopeInfo(), otelprometheus.WithoutTargetInfo())
	if err != nil {
		return nil, err
	}
	// Every label is bounded already, and the SDK's own limit is below what a file may need.
	provider := metric.NewMeterProvider(metric.WithReader(exporter), metric.WithCardinalityLimit(0),
		metric.WithExemplarFilter(exemplar.AlwaysOffFilter))
	return otelrebound.New(otelrebound.Config{MeterProvider: provider, TracerProvider: noop.NewTracerProvider(), MaxHosts: maxHosts})
}

// reloadMetrics let an operator notice that the file on disk is not the one in force.
type reloadMetrics struct {
	failures   prometheus.Counter
	lastFailed prometheus.Gauge
}

func newReloadMetrics(registry *prometheus.Registry) reloadMetrics {
	in := promauto.With(registry)
	return reloadMetrics{
		failures: in.NewCounter(prometheus.CounterOpts{
			Name: "rebound_gateway_reload_failures_total", Help: "Reloads that failed, and left the old configuration in force.",
		}),
		lastFailed: in.NewGauge(prometheus.GaugeOpts{
			Name: "rebound_gateway_last_reload_failed", Help: "1 from a reload that fails until one succeeds.",
		}),
	}
}

func (m reloadMetrics) record(err error) {
	if err == nil {
		m.lastFailed.Set(0)
		return
	}
	m.failures.Inc()
	m.lastFailed.Set(1)
}
