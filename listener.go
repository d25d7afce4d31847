package rebound

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/rebound/rebound/internal/redact"
)

// A Listener is told what calls do. Any of its functions may be nil. Each gets
// the context of the caller's request and runs on the path of the call, so it
// should be quick, and safe for concurrent use. The body of a response is a
// preview, as for a [Strategy], so reading it takes nothing from the caller.
type Listener struct {
	// OnAttempt follows every attempt, whatever it met. It comes again, with
	// Attempt.Resume and the error, if the body of an answer breaks while it is read.
	OnAttempt func(ctx context.Context, a Attempt)

	// OnRetry comes before the wait that follows a failed attempt. The budget may
	// lengthen that wait, and the call may still end during it.
	OnRetry func(ctx context.Context, failed Attempt, wait time.Duration)

	// OnGiveUp comes once for a call, or a download, that ends in failure, and
	// before any [Fallback].
	OnGiveUp func(ctx context.Context, r Record)

	// OnDone comes once for every call, whatever became of it, when it has its response
	// headers or its error. It follows OnGiveUp.
	OnDone func(ctx context.Context, r Record)

	// OnChange reports that a [Guard] or the [Budget] now treats a host differently.
	OnChange func(ctx context.Context, c Change)
}

// WithListener adds a listener to those of earlier levels.
func WithListener(l Listener) Option {
	return Option{name: "WithListener", outermost: true, apply: func(p *policy) {
		p.listeners = append(slices.Clip(p.listeners), l)
	}}
}

// WithLogger adds a listener that logs retries and the changes of guards at Info
// level, and giving up at Warn level. URLs appear without credentials or query.
func WithLogger(log *slog.Logger) Option {
	if log == nil {
		return invalid("WithLogger", "the logger is nil")
	}
	return WithListener(Listener{
		OnRetry: func(ctx context.Context, a Attempt, wait time.Duration) {
			log.LogAttrs(ctx, slog.LevelInfo, "retrying", append(logAttrs(a), slog.Duration("wait", wait))...)
		},
		OnGiveUp: func(ctx context.Context, r Record) {
			log.LogAttrs(ctx, slog.LevelWarn, "giving up", append(logAttrs(r.Final), slog.String("reason", string(r.Reason)))...)
		},
		OnChange: func(ctx context.Context, c Change) {
			attrs := []slog.Attr{slog.String("guard", c.Guard), slog.String("host", c.Host), slog.String("state", c.State)}
			log.LogAttrs(ctx, slog.LevelInfo, "guard changed", withRoute(attrs, c.Route)...)
		},
	})
}

func logAttrs(a Attempt) []slog.Attr {
	attrs := []slog.Attr{
		slog.String("method", cmp.Or(a.Request.Method, http.MethodGet)),
		slog.String("url", redact.URL(a.Request.URL)),
		slog.Int("attempt", a.Number),
	}
	attrs = withRoute(attrs, a.Route)
	if a.Resume {
		attrs = append(attrs, slog.Bool("resume", true))
	}
	if a.MaybeApplied {
		attrs = append(attrs, slog.Bool("maybe_applied", true))
	}
	if a.Err != nil {
		return append(attrs, slog.String("error", redact.Error(a.Err)))
	}
	return append(attrs, slog.Int("status", a.StatusCode))
}

func withRoute(attrs []slog.Attr, route string) []slog.Attr {
	if route == "" {
		return attrs
	}
	return append(attrs, slog.String("route", route))
}
