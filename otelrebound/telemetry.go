package otelrebound

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/rebound/rebound"
)

const scope = "github.com/rebound/rebound/otelrebound"

// Config says where telemetry goes. The zero value uses the global providers.
type Config struct {
	MeterProvider  metric.MeterProvider
	TracerProvider trace.TracerProvider // that of package noop turns tracing off
	Propagator     propagation.TextMapPropagator

	// InstrumentedBase says that the base transport makes client spans of its own,
	// as otelhttp.Transport does.
	InstrumentedBase bool

	// MaxHosts is how many hosts get a label value of their own, in the order they
	// are first seen. The rest share "_OTHER". The default is 100. The SDK has a limit
	// of its own, 2,000 series a metric; raise it too, with its WithCardinalityLimit.
	MaxHosts int
}

// Telemetry measures and traces any number of transports. It is safe for
// concurrent use.
type Telemetry struct {
	options []rebound.Option
	meter   metric.Meter
	gauges  *gauges
}

// New creates the instruments.
func New(cfg Config) (*Telemetry, error) {
	if cfg.MaxHosts < 0 {
		return nil, fmt.Errorf("otelrebound: MaxHosts is %d, and cannot be negative", cfg.MaxHosts)
	}
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = otel.GetMeterProvider()
	}
	if cfg.TracerProvider == nil {
		cfg.TracerProvider = otel.GetTracerProvider()
	}
	if cfg.Propagator == nil {
		cfg.Propagator = otel.GetTextMapPropagator()
	}
	labels := newLabels(cmp.Or(cfg.MaxHosts, 100))
	meter := cfg.MeterProvider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
	counts, countsErr := newCounts(meter, labels)
	gauges, gaugesErr := newGauges(meter, labels)
	if err := errors.Join(countsErr, gaugesErr); err != nil {
		return nil, fmt.Errorf("otelrebound: %w", err)
	}
	t := &Telemetry{meter: meter, gauges: gauges, options: []rebound.Option{rebound.WithListener(counts.listener())}}
	if _, off := cfg.TracerProvider.(noop.TracerProvider); !off {
		t.options = append(t.options, rebound.WithGuard(&tracer{
			tracer:           cfg.TracerProvider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)),
			propagator:       cfg.Propagator,
			labels:           labels,
			instrumentedBase: cfg.InstrumentedBase,
		}))
	}
	return t, nil
}

// Options returns the options that count and trace attempts, at any level.
func (t *Telemetry) Options() []rebound.Option { return slices.Clone(t.options) }

// Meter returns the meter of the instruments, for a package that adds its own, as the
// gateway does.
func (t *Telemetry) Meter() metric.Meter { return t.meter }

// Observe adds the budgets and guards of transport, and of its routes, to the
// gauges until stop is called. One that several routes share is reported for the first.
func (t *Telemetry) Observe(transport *rebound.Transport) (stop func()) {
	return t.gauges.watch(transport)
}
