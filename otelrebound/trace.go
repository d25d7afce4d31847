package otelrebound

import (
	"context"
	"net/http"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/redact"
)

// A tracer is the guard that puts a span around each attempt.
type tracer struct {
	*labels
	tracer           trace.Tracer
	propagator       propagation.TextMapPropagator
	instrumentedBase bool
}

func (*tracer) Stage() rebound.Stage { return rebound.StageTrace }
func (*tracer) Name() string         { return rebound.StageTrace.String() }

func (t *tracer) Send(req *http.Request, next rebound.Next) rebound.Attempt {
	name, kind := "attempt", trace.SpanKindInternal
	if !t.instrumentedBase && !inClientSpan(req.Context()) {
		kind = trace.SpanKindClient
		if name = t.method(req); name == other {
			name = "HTTP"
		}
	}
	resends := resendCount(req, next)
	ctx, span := t.tracer.Start(req.Context(), name, trace.WithSpanKind(kind), trace.WithAttributes(t.describe(req, resends)...))
	defer span.End()

	req = req.WithContext(ctx)
	if len(t.propagator.Fields()) > 0 && req.Header != nil {
		req.Header = req.Header.Clone()
		t.propagator.Inject(ctx, propagation.HeaderCarrier(req.Header))
	}
	a := next.Send(req)
	if span.IsRecording() {
		conclude(span, &a)
	}
	if t.instrumentedBase && resends > 0 && a.Response != nil && a.Response.Request != nil {
		// The span of the base stays open until the body ends.
		trace.SpanFromContext(a.Response.Request.Context()).SetAttributes(semconv.HTTPRequestResendCount(resends))
	}
	return a
}

// inClientSpan reports whether something further out stands for this call already.
// The API cannot ask a span for its kind, but the SDK's spans tell.
func inClientSpan(ctx context.Context) bool {
	span, ok := trace.SpanFromContext(ctx).(interface{ SpanKind() trace.SpanKind })
	return ok && span.SpanKind() == trace.SpanKindClient
}

// resendCount counts the attempts before this one, in earlier redirects too.
func resendCount(req *http.Request, next rebound.Next) int {
	count := next.Number() - 1
	for hop := req.Response; hop != nil && hop.Request != nil; hop = hop.Request.Response {
		if attempts := rebound.RecordOf(hop, nil).Attempts; len(attempts) > 0 {
			count += attempts[len(attempts)-1].Number
		}
	}
	return count
}

// describe returns what is known before sending, which samplers may look at.
func (t *tracer) describe(req *http.Request, resends int) []attribute.KeyValue {
	method := t.method(req)
	attrs := place("", valid(req.URL.Host), semconv.HTTPRequestMethodKey.String(method), semconv.URLFull(redact.URL(req.URL)))
	if req.URL.Port() == "" {
		port, _ := strconv.Atoi(hostkey.DefaultPort(req.URL.Scheme))
		attrs = append(attrs, semconv.ServerPort(port))
	}
	if method == other {
		attrs = append(attrs, semconv.HTTPRequestMethodOriginal(valid(req.Method)))
	}
	if resends > 0 {
		attrs = append(attrs, semconv.HTTPRequestResendCount(resends))
	}
	return attrs
}

// valid mends text that is not UTF-8, as a redirect's host may be. OTLP cannot
// encode it, and the whole batch of spans would be lost.
func valid(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

func conclude(span trace.Span, a *rebound.Attempt) {
	span.SetAttributes(outcomeKey.String(a.Outcome.String()))
	if a.Route != "" {
		span.SetAttributes(routeKey.String(a.Route))
	}
	if a.Hedge {
		span.SetAttributes(hedgeKey.Bool(true))
	}
	if a.Resume {
		span.SetAttributes(resumeKey.Bool(true))
	}
	if resp := a.Response; resp != nil {
		span.SetAttributes(semconv.HTTPResponseStatusCode(resp.StatusCode))
		switch {
		case resp.ProtoMajor == 1:
			span.SetAttributes(semconv.NetworkProtocolVersion("1." + strconv.Itoa(resp.ProtoMinor)))
		case resp.ProtoMajor > 1:
			span.SetAttributes(semconv.NetworkProtocolVersion(strconv.Itoa(resp.ProtoMajor)))
		}
	}

	// A hedge that lost, or a caller who left, is no error of the request's.
	switch cause := a.Cause(); {
	case a.Err != nil && cause != "canceled":
		span.SetAttributes(semconv.ErrorTypeKey.String(cause))
		span.SetStatus(codes.Error, redact.Error(a.Err))
	case a.StatusCode >= http.StatusBadRequest:
		span.SetAttributes(semconv.ErrorTypeKey.String(cause))
		span.SetStatus(codes.Error, "")
	}
}
