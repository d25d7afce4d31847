package otelrebound

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/defaults"
)

// counts holds the metrics that are recorded as things happen.
type counts struct {
	*labels
	calls, attempts, retries, giveUps, changes metric.Int64Counter
	latencies, durations, waits, turns         metric.Float64Histogram

	kindsMu sync.RWMutex
	kinds   map[attemptKind]attemptLabels
}

func newCounts(meter metric.Meter, l *labels) (*counts, error) {
	var errs []error
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	seconds := func(name, description string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
			metric.WithExplicitBucketBoundaries(defaults.SecondsBuckets()...))
		errs = append(errs, err)
		return h
	}
	c := &counts{
		labels:    l,
		kinds:     map[attemptKind]attemptLabels{},
		calls:     counter("rebound.calls", "{call}", "Calls, by why they ended and what their caller got."),
		latencies: seconds("rebound.call.duration", "Time from the start of a call to its response headers or its error, with all retries and waits."),
		attempts:  counter("rebound.attempts", "{attempt}", "Attempts, by what they met."),
		retries:   counter("rebound.retries", "{retry}", "Retries decided on, by the failure before them."),
		giveUps:   counter("rebound.give_ups", "{call}", "Calls that ended in failure, by the reason there was no further attempt."),
		changes:   counter("rebound.guard.changes", "{change}", "Changes in how a guard treats a host, by the new state."),
		durations: seconds("rebound.attempt.duration", "Time from sending an attempt to its response headers or its error."),
		waits:     seconds("rebound.retry.wait", "Waits before retries, from the back-off or Retry-After."),
		turns:     seconds("rebound.budget.wait", "Waits of the attempts that the budget held back."),
	}
	return c, errors.Join(errs...)
}

func (c *counts) listener() rebound.Listener {
	return rebound.Listener{OnAttempt: c.attempt, OnRetry: c.retry, OnGiveUp: c.giveUp, OnDone: c.done, OnChange: c.change}
}

// about returns the labels of a, followed by more.
func (c *counts) about(a *rebound.Attempt, more ...attribute.KeyValue) metric.MeasurementOption {
	attrs := place(a.Route, c.host(a.Request.URL.Host), more...)
	return metric.WithAttributeSet(attribute.NewSet(attrs...))
}

func (c *counts) attempt(ctx context.Context, a rebound.Attempt) {
	labelled := c.labelsOf(&a, "")
	c.attempts.Add(ctx, 1, labelled.count...)
	if a.Duration > 0 { // one that was never sent would pull the percentiles down
		c.durations.Record(ctx, a.Duration.Seconds(), labelled.duration...)
	}
	if a.Waited > 0 {
		c.turns.Record(ctx, a.Waited.Seconds(), labelled.duration...)
	}
}

// An attemptKind is all that the labels of an attempt depend on.
type attemptKind struct {
	route, host, method, cause string
	outcome                    rebound.Outcome
	hedge                      bool
	reason                     rebound.Reason // set for a whole call, of which this is the final attempt
}

type attemptLabels struct {
	count    []metric.AddOption
	duration []metric.RecordOption
}

// labelsOf keeps what it builds, one entry for each series, since building a set
// of labels costs several times as much as recording with it.
func (c *counts) labelsOf(a *rebound.Attempt, reason rebound.Reason) attemptLabels {
	kind := attemptKind{a.Route, c.host(a.Request.URL.Host), c.method(a.Request), a.Cause(), a.Outcome, a.Hedge, reason}
	c.kindsMu.RLock()
	labelled, ok := c.kinds[kind]
	c.kindsMu.RUnlock()
	if ok {
		return labelled
	}
	labelled.duration = []metric.RecordOption{c.about(a)}
	attrs := []attribute.KeyValue{semconv.HTTPRequestMethodKey.String(kind.method), causeKey.String(kind.cause)}
	if reason == "" {
		attrs = append(attrs, outcomeKey.String(kind.outcome.String()), hedgeKey.Bool(kind.hedge))
	} else {
		attrs = append(attrs, reasonKey.String(string(reason)))
	}
	labelled.count = []metric.AddOption{c.about(a, attrs...)}
	c.kindsMu.Lock()
	defer c.kindsMu.Unlock()
	c.kinds[kind] = labelled
	return labelled
}

func (c *counts) done(ctx context.Context, r rebound.Record) {
	labelled := c.labelsOf(&r.Final, r.Reason)
	c.calls.Add(ctx, 1, labelled.count...)
	c.latencies.Record(ctx, r.Elapsed.Seconds(), labelled.duration...)
}

func (c *counts) retry(ctx context.Context, failed rebound.Attempt, wait time.Duration) {
	c.retries.Add(ctx, 1, c.about(&failed, causeKey.String(failed.Cause())))
	c.waits.Record(ctx, wait.Seconds(), c.about(&failed))
}

func (c *counts) giveUp(ctx context.Context, r rebound.Record) {
	c.giveUps.Add(ctx, 1, c.about(&r.Final, reasonKey.String(string(r.Reason))))
}

func (c *counts) change(ctx context.Context, ch rebound.Change) {
	attrs := place(ch.Route, c.host(ch.Host), guardKey.String(ch.Guard), stateKey.String(ch.State))
	c.changes.Add(ctx, 1, metric.WithAttributes(attrs...))
}
