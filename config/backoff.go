package config

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/defaults"
)

// A schedule is a back-off as the file describes it.
type schedule struct {
	kind               string
	initial, step, max time.Duration // a negative step stands for initial
	factor, jitter     float64
}

// schedules holds what each kind starts from. Exponential is the library's default.
var schedules = map[string]schedule{
	"exponential": {kind: "exponential", initial: defaults.FirstWait, factor: defaults.WaitFactor, max: defaults.LongestWait, jitter: defaults.WaitJitter},
	"constant":    {kind: "constant", initial: defaults.FirstWait},
	"linear":      {kind: "linear", initial: defaults.FirstWait, step: -1},
	"fibonacci":   {kind: "fibonacci", initial: defaults.FirstWait},
	"uniform":     {kind: "uniform"},
}

// read changes the parts of s that v names. Another kind starts afresh.
func (s *schedule) read(v value) rebound.Backoff {
	var given map[string]value
	understood := v.cleanly(func() {
		entries := v.entries()
		if i := slices.IndexFunc(entries, func(e entry) bool { return e.name == "kind" }); i >= 0 {
			s.choose(entries[i].value)
		}
		given = v.block(keys{
			"kind":    func(value) {},
			"initial": set(&s.initial, value.duration),
			"step":    set(&s.step, value.duration),
			"max":     set(&s.max, value.limit),
			"factor":  set(&s.factor, value.positive),
			"jitter":  set(&s.jitter, value.fraction),
		})
	})
	if !understood || !v.cleanly(func() { s.check(v, given) }) {
		return rebound.Constant(0)
	}
	return s.backoff()
}

func (s *schedule) choose(v value) {
	fresh, ok := schedules[v.word()]
	if !ok {
		v.want("exponential, constant, linear, fibonacci or uniform")
	} else if fresh.kind != s.kind {
		*s = fresh
	}
}

func (s *schedule) check(v value, given map[string]value) {
	for key, kind := range map[string]string{"factor": "exponential", "step": "linear"} {
		if stray, ok := given[key]; ok && s.kind != kind {
			stray.failf("it has no effect on a back-off of kind %s; remove it, or write kind: %s", s.kind, kind)
		}
	}
	switch {
	case s.kind == "exponential" && s.factor < 1:
		cmp.Or(given["factor"], v).want("a factor of at least 1")
	case s.kind == "uniform" && s.max == 0:
		v.failf("a uniform back-off waits from initial to max; set max")
	case s.max > 0 && s.max < s.initial:
		cmp.Or(given["max"], v).failf("max is %v, which is less than initial (%v); set a larger max, or max: none", s.max, s.initial)
	}
}

func (s schedule) backoff() rebound.Backoff {
	if s.kind == "uniform" {
		return rebound.Uniform(s.initial, s.max).Jitter(s.jitter)
	}
	return s.withoutJitter().Jitter(s.jitter)
}

// bounds returns the least and the most that backoff can return.
func (s schedule) bounds() (shortest, longest rebound.Backoff) {
	if s.kind == "uniform" {
		return scaled(rebound.Constant(s.initial), 1-s.jitter), scaled(rebound.Constant(s.max), 1+s.jitter)
	}
	return scaled(s.withoutJitter(), 1-s.jitter), scaled(s.withoutJitter(), 1+s.jitter)
}

// withoutJitter is for every kind but uniform, which is random by itself.
func (s schedule) withoutJitter() rebound.Backoff {
	var b rebound.Backoff
	switch s.kind {
	case "constant":
		b = rebound.Constant(s.initial)
	case "linear":
		step := s.step
		if step < 0 {
			step = s.initial
		}
		b = rebound.Linear(s.initial, step)
	case "fibonacci":
		b = rebound.Fibonacci(s.initial)
	default:
		b = rebound.Exponential(s.initial, s.factor)
	}
	if s.max > 0 {
		b = b.Cap(s.max)
	}
	return b
}

func scaled(b rebound.Backoff, factor float64) rebound.Backoff {
	return func(retry int) time.Duration {
		if wait := math.Round(float64(b(retry)) * factor); wait < math.MaxInt64 {
			return time.Duration(wait)
		}
		return math.MaxInt64
	}
}
