package config

import (
	"fmt"
	"maps"
	"slices"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/defaults"
)

const (
	maxAttempts   = 10_000
	maxCount      = 1_000_000
	maxBodyBuffer = 1 << 40
)

// A level is the defaults, or one route. A route starts as a copy of the
// defaults, so that its blocks change only the keys that they name.
type level struct {
	options  []rebound.Option // those that this level names
	stateful []stateful       // likewise, until they are carried over

	opaque
	statuses      []int
	budget        rebound.BudgetConfig
	fallback      stockAnswer
	memory, total int64

	guards
	failover failover.Config
	counted  bool // failover has a retry count, if only a zero
}

// opaque is the settings that become functions, which a transport cannot describe.
type opaque struct {
	schedule     schedule
	safeFailures []string // as they are written
}

func newLevel() *level {
	return &level{
		statuses: defaults.Statuses(),
		opaque:   opaque{schedule: schedules["exponential"]},
		memory:   defaults.BodyMemory,
		total:    defaults.BodyTotal,
	}
}

func (l level) inherit() *level {
	l.options, l.stateful = nil, nil
	return &l
}

func (l *level) add(opts ...rebound.Option) { l.options = append(l.options, opts...) }

// option returns the reader of a key that is the one argument of an option.
func option[T any](l *level, with func(T) rebound.Option, read func(value) T) func(value) {
	return func(v value) { l.add(with(read(v))) }
}

// keys are those that may stand both under defaults and in a route.
func (l *level) keys() keys {
	k := keys{
		"max_attempts":     func(v value) { l.add(rebound.WithMaxAttempts(v.integer(1, maxAttempts))) },
		"max_elapsed":      option(l, rebound.WithMaxElapsed, value.limit),
		"status_codes":     l.readStatuses,
		"backoff":          func(v value) { l.add(rebound.WithBackoff(l.schedule.read(v))) },
		"max_retry_after":  option(l, rebound.WithMaxRetryAfter, value.duration),
		"connect_timeout":  option(l, rebound.WithConnectTimeout, value.limit),
		"attempt_timeout":  option(l, rebound.WithAttemptTimeout, value.limit),
		"read_timeout":     option(l, rebound.WithReadTimeout, value.limit),
		"idle_timeout":     option(l, rebound.WithIdleTimeout, value.limit),
		"idempotency_keys": option(l, rebound.WithIdempotencyKeys, value.boolean),
		"resume":           option(l, rebound.WithResume, value.boolean),
		"fallback":         option(l, rebound.WithFallback, l.fallback.read),
		"budget":           l.readBudget,
		"body_buffer":      l.readBodyBuffer,
		"failover":         l.readFailover,

		"memory_limit":      l.readMemoryLimit,
		"buffered_response": func(v value) { l.add(rebound.WithBufferedResponse(v.size(1 << 30))) },

		// These options add up. A list in a file is the whole list.
		"allow_when":    func(v value) { l.add(rebound.AllowWhen(nil), rebound.AllowWhen(l.readSafeFailures(v))) },
		"allow_methods": func(v value) { l.add(rebound.AllowMethods(), rebound.AllowMethods(v.methods()...)) },
	}
	maps.Copy(k, l.guardKeys())
	return k
}

// check reports the keys of one level that are at odds with each other.
func (l *level) check(given map[string]value) {
	l.checkAttempts(given)
	allowed, ok := given["allow_when"]
	if !ok {
		return
	}
	retried := func(code int) bool { return slices.Contains(l.statuses, code) }
	for _, item := range allowed.listBy(splitAtCommas) {
		if codes, err := rebound.ParseStatusCodes(item.word()); err == nil && !slices.ContainsFunc(codes, retried) {
			item.failf("%s is not retried, so allowing it has no effect; add it to status_codes beside this key", item.word())
		}
	}
}

func (l *level) readStatuses(v value) {
	l.statuses = parseStatuses(v.list(), func(item value, err error) { item.failf("%v", err) })
	l.add(rebound.WithStatusCodes(l.statuses...))
}

func (l *level) readMemoryLimit(v value) {
	limit := v.size(maxBodyBuffer)
	l.addStateful(rebound.WithMemoryLimit(limit), fmt.Sprint("memory_limit ", limit))
}

func (l *level) readBudget(v value) {
	on := v.feature(keys{
		"burst":      set(&l.budget.Burst, value.count),
		"per_second": set(&l.budget.PerSecond, value.positive),
	})
	if on {
		l.addStateful(rebound.WithBudget(rebound.NewBudget(l.budget)), fmt.Sprint("budget ", l.budget))
	} else {
		l.add(rebound.WithBudget(nil))
	}
}

func (l *level) readBodyBuffer(v value) {
	size := func(v value) int64 { return v.size(maxBodyBuffer) }
	if v.feature(keys{"memory": set(&l.memory, size), "total": set(&l.total, size)}) {
		l.add(rebound.WithBodyBuffer(l.memory, l.total))
	} else {
		l.add(rebound.WithBodyBuffer(0, 0))
	}
}

// readSafeFailures reads a list of statuses, "never_sent" and "not_applied" as a rule for AllowWhen.
func (l *level) readSafeFailures(v value) func(rebound.Attempt) bool {
	named := map[string]func(rebound.Attempt) bool{"neversent": rebound.NeverSent, "notapplied": rebound.NotApplied}
	var rules []func(rebound.Attempt) bool
	var others []value
	l.safeFailures = nil
	for _, item := range v.list() {
		l.safeFailures = append(l.safeFailures, item.word())
		if rule, ok := named[fold(item.word())]; ok {
			rules = append(rules, rule)
		} else {
			others = append(others, item)
		}
	}
	statuses := parseStatuses(others, func(item value, _ error) { item.want("not_applied, never_sent or a status code") })
	if len(rules) == 0 && len(statuses) == 0 {
		return nil
	}
	return func(a rebound.Attempt) bool {
		return slices.Contains(statuses, a.StatusCode) || slices.ContainsFunc(rules, func(rule func(rebound.Attempt) bool) bool { return rule(a) })
	}
}
