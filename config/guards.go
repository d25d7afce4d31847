package config

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/breaker"
	"github.com/rebound/rebound/bulkhead"
	"github.com/rebound/rebound/hedge"
	"github.com/rebound/rebound/internal/field"
	"github.com/rebound/rebound/ratelimit"
)

// guards holds the settings of the guards that need no endpoints. Each key is the
// name of its field in snake case, which lets a guard's own errors name keys.
type guards struct {
	breaker   breaker.Config
	ratelimit rateLimit
	bulkhead  bulkhead.Config
	hedge     hedge.Config
}

// A rateLimit has the name of a header in place of Config.Key, which could not be compared.
type rateLimit struct {
	ratelimit.Config
	keyHeader string
}

func newRateLimit(r rateLimit) (*ratelimit.Limiter, error) {
	if r.keyHeader != "" {
		r.Key = func(req *http.Request) string { return req.Header.Get(r.keyHeader) }
	}
	return ratelimit.New(r.Config)
}

func (l *level) guardKeys() keys {
	b, r, k, h := &l.breaker, &l.ratelimit, &l.bulkhead, &l.hedge
	return keys{
		"breaker": guard(l, rebound.StageBreaker, breaker.New, b, keys{
			"failure_rate": set(&b.FailureRate, value.share),
			"slow_call":    set(&b.SlowCall, value.limit),
			"slow_rate":    set(&b.SlowRate, value.share),
			"window":       set(&b.Window, value.count),
			"window_age":   set(&b.WindowAge, value.period),
			"min_calls":    set(&b.MinCalls, value.count),
			"open_for":     set(&b.OpenFor, value.period),
			"max_open_for": set(&b.MaxOpenFor, value.period),
			"probes":       set(&b.Probes, value.count),
		}),
		"ratelimit": guard(l, rebound.StageRateLimit, newRateLimit, r, keys{
			"per_second": set(&r.PerSecond, value.positive),
			"burst":      set(&r.Burst, value.count),
			"max_wait":   set(&r.MaxWait, value.patience),
			"max_pause":  set(&r.MaxPause, value.period),
			"key_header": set(&r.keyHeader, value.keyHeader),
		}),
		"bulkhead": guard(l, rebound.StageBulkhead, bulkhead.New, k, keys{
			"adaptive":      set(&k.Adaptive, value.boolean),
			"max_in_flight": set(&k.MaxInFlight, value.count),
			"max_queue":     func(v value) { k.MaxQueue = cmp.Or(v.integer(0, maxCount), bulkhead.NoQueue) },
			"max_wait":      set(&k.MaxWait, value.patience),
		}),
		"hedge": guard(l, rebound.StageHedge, hedge.New, h, keys{
			"delay":      set(&h.Delay, value.period),
			"percentile": set(&h.Percentile, value.share),
			"max_share":  set(&h.MaxShare, value.share),
			"writes":     set(&h.Writes, value.boolean),
		}),
	}
}

// guard returns the reader of a guard's block, whose keys fill in *cfg.
func guard[C any, G rebound.Guard](l *level, stage rebound.Stage, build func(C) (G, error), cfg *C, known keys) func(value) {
	return func(v value) {
		var on bool
		if !v.cleanly(func() { on = v.feature(known) }) {
			return
		}
		if !on {
			l.add(rebound.WithoutGuard(stage))
		} else if g, err := build(*cfg); err != nil {
			v.reject(err, known)
		} else {
			l.addStateful(rebound.WithGuard(g), fmt.Sprintf("%#v", *cfg))
		}
	}
}

func (v value) keyHeader() string {
	name := http.CanonicalHeaderKey(v.name())
	switch {
	case name != "" && !httpguts.ValidHeaderFieldName(name):
		v.want("the name of a header")
	case name == "Host":
		v.failf("each host has its own limit already; remove it")
	}
	return name
}

// reject reports an error of the library, with the keys of known for its fields.
func (v value) reject(err error, known keys) { v.rejectAs(err, known.keyOf) }

// rejectAs reports an error of the library, if there is one, and calls its fields
// what rename returns.
func (v value) rejectAs(err error, rename func(field string) string) {
	faults := field.Errors(err)
	for _, fault := range faults {
		v.failf("%s", fault.Renamed(rename))
	}
	if err != nil && len(faults) == 0 {
		v.failf("%v", err)
	}
}

// keyOf returns the key that sets a field, or the field's own name if none does.
func (k keys) keyOf(field string) string {
	for key := range k {
		if fold(key) == fold(field) {
			return key
		}
	}
	return field
}

// called names the one field that an error can be about.
func called(name string) func(string) string { return func(string) string { return name } }

// A guard takes zero for its default, so a zero in a file would silently mean
// something else. These three readers never return one.

func (v value) share() float64 {
	n := v.fraction()
	if n == 0 {
		v.want("a share above 0")
	}
	return n
}

func (v value) period() time.Duration {
	d := v.duration()
	if d == 0 {
		v.want("a duration above 0")
	}
	return d
}

// patience is the longest wait, where 0 is not to wait at all.
func (v value) patience() time.Duration { return max(v.duration(), time.Nanosecond) }
