package gateway

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"

	"github.com/rebound/rebound/internal/defaults"
)

// clientMetrics measure what clients saw, the gateway's own answers included. Those of
// the transports measure what endpoints did.
type clientMetrics struct {
	requests  metric.Int64Counter
	durations metric.Float64Histogram
	labels    sync.Map // result → *resultLabels, which cost more to build than to record with
}

// A result is how an exchange ended.
type result struct {
	route  string // "" if none matched
	status int
	broken bool // the body was cut short, whatever the status says
}

type resultLabels struct {
	count    []metric.AddOption
	duration []metric.RecordOption
}

func newClientMetrics(meter metric.Meter) (*clientMetrics, error) {
	requests, countErr := meter.Int64Counter("rebound.gateway.requests", metric.WithUnit("{request}"),
		metric.WithDescription("Requests, by the status that their client got."))
	durations, durationErr := meter.Float64Histogram("rebound.gateway.request.duration", metric.WithUnit("s"),
		metric.WithDescription("Time from a request's headers to the end of its response."),
		metric.WithExplicitBucketBoundaries(defaults.SecondsBuckets()...))
	return &clientMetrics{requests: requests, durations: durations}, errors.Join(countErr, durationErr)
}

func (m *clientMetrics) record(ctx context.Context, r result, took time.Duration) {
	labels := m.labelsOf(r)
	m.requests.Add(ctx, 1, labels.count...)
	if r.status != http.StatusSwitchingProtocols { // the life of a WebSocket is no latency
		m.durations.Record(ctx, took.Seconds(), labels.duration...)
	}
}

func (m *clientMetrics) labelsOf(r result) *resultLabels {
	kept, _ := m.labels.Load(r)
	if labels, ok := kept.(*resultLabels); ok {
		return labels
	}
	var attrs []attribute.KeyValue
	if r.route != "" {
		attrs = append(attrs, attribute.String("rebound.route", r.route))
	}
	labels := &resultLabels{duration: []metric.RecordOption{metric.WithAttributes(attrs...)}}
	attrs = append(attrs, semconv.HTTPResponseStatusCode(r.status))
	if r.broken {
		attrs = append(attrs, semconv.ErrorTypeKey.String("broken"))
	}
	labels.count = []metric.AddOption{metric.WithAttributes(attrs...)}
	m.labels.Store(r, labels)
	return labels
}
