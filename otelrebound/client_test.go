package otelrebound_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/breaker"
	"github.com/rebound/rebound/bulkhead"
	"github.com/rebound/rebound/otelrebound"
	"github.com/rebound/rebound/reboundtest"
)

func TestNewClientHasCountersGaugesAndSpans(t *testing.T) {
	server := reboundtest.NewServer(reboundtest.Step{Status: 503}, reboundtest.Step{})
	defer server.Close()
	p := &probe{reader: metric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	client, err := otelrebound.NewClient(otelrebound.Config{
		MeterProvider:  metric.NewMeterProvider(metric.WithReader(p.reader)),
		TracerProvider: trace.NewTracerProvider(trace.WithSpanProcessor(p.spans)),
	}, rebound.WithBackoff(rebound.Constant(0)), rebound.WithGuard(breaker.New(breaker.Config{})))
	require.NoError(t, err)
	defer client.CloseIdleConnections()

	call(t, client.Transport, "GET", server.URL)

	assert.Len(t, p.series(t, "rebound.retries"), 1)
	assert.Len(t, p.series(t, "rebound.breaker.state"), 3)
	assert.Len(t, p.spans.Ended(), 2)
}

func TestNewClientNamesEveryBadOptionAndABadConfig(t *testing.T) {
	_, err := otelrebound.NewClient(otelrebound.Config{},
		rebound.WithMaxAttempts(0), rebound.WithGuard(bulkhead.New(bulkhead.Config{MaxInFlight: -1})))
	assert.ErrorContains(t, err, "WithMaxAttempts")
	assert.ErrorContains(t, err, "MaxInFlight")

	_, err = otelrebound.NewClient(otelrebound.Config{MaxHosts: -1})
	assert.ErrorContains(t, err, "MaxHosts")
}
