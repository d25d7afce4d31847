package rebound

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/rebound/rebound/internal/timing"
)

// A Backoff returns the wait before a retry, counting retries from 1. It must
// keep no state, since calls share it and the budget asks about later retries.
//
// The functions that make one return nil for values that make no sense, such as
// a negative duration, and [WithBackoff] reports that. No schedule overflows.
type Backoff func(retry int) time.Duration

// WithBackoff sets the waits between attempts. The default is
//
//	Exponential(200*time.Millisecond, 2).Cap(10*time.Second).Jitter(0.5)
func WithBackoff(b Backoff) Option {
	if b == nil {
		return invalid("WithBackoff", "the back-off is nil, or was made from a negative duration, "+
			"a factor under 1, a range that runs backwards or a jitter outside 0 to 1")
	}
	return Option{name: "WithBackoff", apply: func(p *policy) { p.backoff = b }}
}

// Constant waits d before every retry.
func Constant(d time.Duration) Backoff { return Linear(d, 0) }

// Linear waits initial, and then step longer each time.
func Linear(initial, step time.Duration) Backoff {
	if initial < 0 || step < 0 {
		return nil
	}
	return func(retry int) time.Duration {
		return timing.Add(initial, timing.Scale(step, float64(retry-1)))
	}
}

// Exponential waits initial, and then factor times as long each time.
func Exponential(initial time.Duration, factor float64) Backoff {
	if initial < 0 || factor < 1 || math.IsNaN(factor) {
		return nil
	}
	return func(retry int) time.Duration {
		return timing.Scale(initial, math.Pow(factor, float64(retry-1)))
	}
}

// Fibonacci waits unit times 1, 1, 2, 3, 5, 8 and so on.
func Fibonacci(unit time.Duration) Backoff {
	if unit < 0 {
		return nil
	}
	return func(retry int) time.Duration {
		var before time.Duration
		wait := unit
		for ; retry > 1 && wait != 0 && wait != timing.Forever; retry-- {
			before, wait = wait, timing.Add(before, wait)
		}
		return wait
	}
}

// Uniform waits a random time from low to high.
func Uniform(low, high time.Duration) Backoff {
	if low < 0 || high < low {
		return nil
	}
	return func(int) time.Duration { return low + timing.Scale(high-low, rand.Float64()) }
}

// Cap returns b with no wait longer than limit.
func (b Backoff) Cap(limit time.Duration) Backoff {
	if b == nil || limit < 0 {
		return nil
	}
	return func(retry int) time.Duration { return min(b(retry), limit) }
}

// Jitter returns b with each wait multiplied by a random number from 1-fraction
// to 1+fraction, so that callers who failed together do not return together.
func (b Backoff) Jitter(fraction float64) Backoff {
	if b == nil || fraction < 0 || fraction > 1 || math.IsNaN(fraction) {
		return nil
	}
	return func(retry int) time.Duration {
		return timing.Scale(b(retry), 1+fraction*(2*rand.Float64()-1))
	}
}
