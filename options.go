package rebound

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

// An Option changes one setting. The same options serve every level, and a
// later level changes only what it names:
//
//	defaults < NewTransport's options < the first matching route < Override
//
// An invalid option does not panic. Each request that it applies to fails
// before anything is sent; [Check] finds it sooner. The zero Option does nothing.
type Option struct {
	name  string
	apply func(*policy)
	err   error
	route *route

	// outermost marks an option that does something, where others set a limit.
	// In an Override it acts once, even if several transports are stacked.
	outermost bool
}

func invalid(name, format string, args ...any) Option {
	return Option{name: name, err: fmt.Errorf("%s: %w", name, fmt.Errorf(format, args...))}
}

func durationOption(name string, d time.Duration, apply func(*policy)) Option {
	if d < 0 {
		return invalid(name, "%v is negative", d)
	}
	return Option{name: name, apply: apply}
}

// Check returns an error that names each invalid option, those in routes too, and each
// route that can never match.
func Check(opts ...Option) error {
	errs := []error{checkRoutes(opts)}
	for _, o := range opts {
		errs = append(errs, o.err)
		if o.route != nil {
			errs = append(errs, Check(o.route.options...))
		}
	}
	return errors.Join(errs...)
}

// WithMaxAttempts limits the attempts of a call. The first one counts, so 1
// turns retries off, and the resuming of downloads too. The default is 5.
func WithMaxAttempts(n int) Option {
	if n < 1 {
		return invalid("WithMaxAttempts", "%d is less than 1; the first attempt counts", n)
	}
	return Option{name: "WithMaxAttempts", apply: func(p *policy) { p.maxAttempts = n }}
}

// WithMaxElapsed lets no attempt start later than d after the call began. Unlike
// a deadline, it does not interrupt one. Zero, the default, is no limit.
func WithMaxElapsed(d time.Duration) Option {
	return durationOption("WithMaxElapsed", d, func(p *policy) { p.maxElapsed = d })
}

// WithMaxRetryAfter sets the longest wait that a server may ask for. When it
// asks for more, the call returns its response at once: the wait is never
// shortened. The default is one minute.
//
// The wait is read from the first of these that the response has:
//
//   - retry-after-ms, x-ms-retry-after-ms or x-amz-retry-after, in milliseconds.
//   - Retry-After: seconds ("120", "0.493"), a duration ("1m0s"), an HTTP or RFC 3339
//     date, or a Unix time in seconds or milliseconds.
//   - RateLimit: t seconds when r is 0, or reset when remaining is 0.
//   - X-RateLimit-Reset, RateLimit-Reset or X-Rate-Limit-Reset, written like Retry-After,
//     when the matching -Remaining header is 0 or is missing from a 429.
//   - OpenAI's x-ratelimit-reset-* and Anthropic's anthropic-ratelimit-*-reset. These
//     quotas refill gradually, so the wait is that for one request where the limit is
//     given, and a quarter of the reset for tokens.
//
// Dates are measured against the response's own Date. Of several values the longest
// counts. One that cannot be read is ignored, as is all past a header's first KiB.
func WithMaxRetryAfter(d time.Duration) Option {
	return durationOption("WithMaxRetryAfter", d, func(p *policy) { p.maxRetryAfter = d })
}

// WithAttemptTimeout limits each attempt, from its start until the response
// headers arrive. It never cuts a body that is being read. Zero is no limit.
func WithAttemptTimeout(d time.Duration) Option {
	return durationOption("WithAttemptTimeout", d, func(p *policy) { p.timeouts.Attempt = d })
}

// WithConnectTimeout limits how long each attempt may take to get a connection:
// the name lookup, the dial, the TLS handshake and any wait for the pool. It
// works with every base that is, or wraps, an [net/http.Transport]. Zero is no limit.
func WithConnectTimeout(d time.Duration) Option {
	return durationOption("WithConnectTimeout", d, func(p *policy) { p.timeouts.Connect = d })
}

// WithReadTimeout limits the silence during one Read of a response body. The
// download is then resumed if it can be, and fails otherwise. Time between
// reads does not count, and upgraded connections are exempt. Zero is no limit.
func WithReadTimeout(d time.Duration) Option {
	return durationOption("WithReadTimeout", d, func(p *policy) { p.timeouts.Read = d })
}

// WithIdleTimeout keeps attempts off connections that have been idle for longer than d. Set
// it a little under the time after which a server, balancer or NAT drops them without
// saying so in a Keep-Alive header. Zero, the default, leaves it to the base transport.
// If the base wraps its [net/http.Transport], only HTTP/1 connections are covered.
func WithIdleTimeout(d time.Duration) Option {
	return durationOption("WithIdleTimeout", d, func(p *policy) { p.maxIdle = d })
}

// Override returns a context whose requests follow opts, on top of any earlier
// overrides in ctx. It reaches requests that an SDK builds out of sight, including
// any that it makes on the side with that context, such as for a token.
func Override(ctx context.Context, opts ...Option) context.Context {
	if earlier := overrideIn(ctx); earlier != nil {
		return &override{Context: ctx, options: slices.Concat(earlier.options, []Option{nextLevel}, opts)}
	}
	return &override{Context: ctx, options: slices.Clone(opts)}
}

// nextLevel parts the options of one Override from those of the next.
var nextLevel = Option{apply: func(p *policy) { p.thisLevel = level{} }}

type overrideKey struct{}

// An override is a context that carries options.
type override struct {
	context.Context
	options []Option
	cached  atomic.Pointer[policy] // options over the policy they last met
}

func (o *override) Value(key any) any {
	if _, ok := key.(overrideKey); ok {
		return o
	}
	return o.Context.Value(key)
}

func overrideIn(ctx context.Context) *override {
	o, _ := ctx.Value(overrideKey{}).(*override)
	return o
}

// over returns the policy that results from laying o over base.
func (o *override) over(base *policy) *policy {
	if p := o.cached.Load(); p != nil && p.parent == base {
		return p
	}
	p := base.derive(o.options)
	isOutermost := func(o Option) bool { return o.outermost }
	if slices.ContainsFunc(o.options, isOutermost) {
		p.innerOptions = slices.DeleteFunc(slices.Clone(o.options), isOutermost)
	}
	o.cached.Store(p)
	return p
}
