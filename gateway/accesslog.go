package gateway

import (
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/redact"
)

// log goes straight to the handler, since a Logger would look up the caller.
func (x *exchange) log(h slog.Handler, now time.Time) {
	attrs := make([]slog.Attr, 0, 16)
	if client := x.gateway.trusted.client(x.req); client.IsValid() {
		attrs = append(attrs, slog.String("client", client.String()), slog.String("via", x.req.RemoteAddr))
	} else {
		attrs = append(attrs, slog.String("client", x.req.RemoteAddr))
	}
	attrs = append(attrs,
		slog.String("method", x.req.Method),
		slog.String("host", x.req.Host),
		slog.String("path", x.req.URL.EscapedPath()),
		slog.Int("status", x.status),
		slog.Int64("bytes", x.sent),
		slog.Duration("duration", now.Sub(x.began)))
	if x.route != nil && x.route.HasEndpoints {
		attrs = append(attrs, slog.String("route", x.route.Match.Name), slog.Int("attempts", x.call.attempts))
	}
	if x.call.sent != nil {
		attrs = append(attrs, slog.String("endpoint", x.call.sent.URL.Host))
	}
	if x.call.failed && x.resp != nil && x.resp != rebound.RecordOf(x.resp, nil).Final.Response {
		attrs = append(attrs, slog.Bool("fallback", true))
	}
	if id := x.traceID(); id.IsValid() {
		attrs = append(attrs, slog.String("trace_id", id.String()))
	}
	if x.err != nil {
		attrs = append(attrs, slog.String("error", redact.Error(x.err)))
	}
	record := slog.NewRecord(now, slog.LevelInfo, "request", 0)
	record.AddAttrs(attrs...)
	_ = h.Handle(x.req.Context(), record)
}

// traceID prefers the trace that the endpoint was told of, which is the client's unless
// the gateway has begun one.
func (x *exchange) traceID() trace.TraceID {
	ctx, header := x.req.Context(), x.req.Header
	if x.call.sent != nil {
		header = x.call.sent.Header
	}
	if header["Traceparent"] != nil {
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(header))
	}
	return trace.SpanContextFromContext(ctx).TraceID()
}
