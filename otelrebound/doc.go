// Package otelrebound reports what a rebound transport does to OpenTelemetry.
//
// [NewClient] returns a client with all its metrics and traces. For a base transport
// of your own, a [Telemetry] gives the options that count and trace attempts, and
// [Telemetry.Observe] adds gauges for the state of the budget and guards.
// docs/observability.md lists the metrics.
//
// Each attempt is an HTTP client span, as the semantic conventions ask, with
// http.request.resend_count on all but the first. Spans hold no credentials and
// no query strings, and every label of a metric has a bounded set of values. The
// methods are the ten of the conventions, or those in OTEL_INSTRUMENTATION_HTTP_KNOWN_METHODS.
//
// In a gauge, hosts that share their labels are added up, except that the budget's tokens
// and pace are the lowest. A retry is counted when it is decided on, though the call may
// still end during the wait.
//
// # With otelhttp
//
// A request gets one layer of client spans, wherever otelhttp stands. With
// otelhttp around the transport, its span covers the whole call, and the attempts
// become internal spans under it. With otelhttp as the transport's base, set
// Config.InstrumentedBase: each attempt is then an internal span around the
// client span of otelhttp. No metric here repeats one of otelhttp's.
package otelrebound
