package rebound

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A Plan is what a transport would do with a request.
type Plan struct {
	// Route is the name of the route that matches, if any.
	Route string

	// Repeatable says whether the request is safe to repeat after any transient
	// failure, and Why gives the reason either way. The limits below apply too.
	Repeatable bool
	Why        string

	// AllowsSome says that a rule from [AllowWhen] can permit a repeat after some
	// failures, and GeneratesKey that the request would be given an idempotency key.
	AllowsSome   bool
	GeneratesKey bool

	// The settings that make up the timeline of a call. A zero duration is no
	// limit, except for MaxRetryAfter.
	MaxAttempts    int
	Backoff        Backoff
	ConnectTimeout time.Duration
	AttemptTimeout time.Duration
	ReadTimeout    time.Duration
	MaxElapsed     time.Duration
	MaxRetryAfter  time.Duration

	// Budget is nil if it is off.
	Budget *Budget

	// HostState says whether the budget is holding back such a request just now.
	HostState HostState

	// Guards are in their order, outermost first.
	Guards []Guard

	// Settings lists every setting as text, for people to read.
	Settings []Setting
}

// A Setting is the value that an option has for a request.
type Setting struct {
	Name  string // as in a configuration file, such as "max_attempts" or "breaker"
	Value string // for a guard, what its String method says if it has one
	Level string // "default", "transport", "route" or "override"

	option string // the function that sets it
}

// Explain returns what t would do with req, and sends nothing. The error is the
// one with which an invalid option would fail the request.
func (t *Transport) Explain(req *http.Request) (Plan, error) {
	p, err := t.policy.resolve(req)
	if err != nil {
		return Plan{}, err
	}
	var routes []*route
	for r := t.policy.routeFor(req); r != nil; r = r.policy.routeFor(req) {
		routes = append(routes, r)
	}
	plan := t.plan(p, routes, req)
	if o := overrideIn(req.Context()); o != nil {
		plan.credit("override", o.options, p)
	}
	return plan, nil
}

// Plans returns the plan for a GET that is on no route, and then for one on each
// route in turn. Between them they hold every budget and guard of t.
func (t *Transport) Plans() []Plan {
	get := &http.Request{Method: http.MethodGet, URL: &url.URL{}}
	var plans []Plan
	var visit func(p *policy, routes []*route)
	visit = func(p *policy, routes []*route) {
		plans = append(plans, t.plan(p, routes, get))
		for _, r := range p.routes.Values() {
			visit(r.policy, append(routes, r))
		}
	}
	visit(t.policy, nil)
	return plans
}

// plan describes p, which req has reached through routes.
func (t *Transport) plan(p *policy, routes []*route, req *http.Request) Plan {
	plan := Plan{
		Route:          p.route,
		Why:            p.permission(req),
		AllowsSome:     p.allowWhen != nil,
		GeneratesKey:   p.generatesKey(req),
		ReadTimeout:    p.timeouts.Read,
		MaxAttempts:    p.maxAttempts,
		Backoff:        p.backoff,
		ConnectTimeout: p.timeouts.Connect,
		AttemptTimeout: p.timeouts.Attempt,
		MaxElapsed:     p.maxElapsed,
		MaxRetryAfter:  p.maxRetryAfter,
		Budget:         p.budget,
		HostState:      HostState(p.flow.StateFor(p.access.Charged(req)).String()),
		Settings:       p.settings(),
	}
	for _, g := range p.guards {
		plan.Guards = append(plan.Guards, g.Guard)
	}
	if plan.Repeatable = plan.Why != ""; !plan.Repeatable {
		plan.Why = "its method is not idempotent, and it has no idempotency key"
		if p.allowWhen != nil {
			plan.Why += "; it is repeated only after the failures that are explicitly allowed"
		}
	}
	plan.credit("transport", t.options, t.policy)
	for _, r := range routes {
		plan.credit("route", r.options, r.policy)
	}
	return plan
}

var builtInSettings = sync.OnceValue(builtIn.settings)

// credit gives a level the settings that its options name, and those that they
// set on the side, as a guard may do with the number of attempts.
func (plan *Plan) credit(level string, opts []Option, p *policy) {
	if len(opts) == 0 {
		return
	}
	inherited, own := p.parent.settings(), p.settings()
	bare, alone := builtInSettings(), builtIn.derive(opts).settings()
	find := func(settings []Setting, name string) string {
		if i := slices.IndexFunc(settings, func(s Setting) bool { return s.Name == name }); i >= 0 {
			return settings[i].Value
		}
		return ""
	}
	for i, s := range plan.Settings {
		named := slices.ContainsFunc(opts, func(o Option) bool { return s.option != "" && o.name == s.option })
		if named || find(own, s.Name) != find(inherited, s.Name) || find(alone, s.Name) != find(bare, s.Name) {
			plan.Settings[i].Level = level
		}
	}
}

func (p *policy) settings() []Setting {
	const none = "none"
	choose := func(cond bool, yes, no string) string {
		if cond {
			return yes
		}
		return no
	}
	limit := func(d time.Duration) string { return choose(d > 0, d.String(), none) }
	onOff := func(on bool) string { return choose(on, "on", "off") }
	settings := make([]Setting, 0, 32)
	add := func(name, option, value string) {
		settings = append(settings, Setting{Name: name, Value: value, Level: "default", option: option})
	}
	add("max_attempts", "WithMaxAttempts", strconv.Itoa(p.maxAttempts))
	add("max_elapsed", "WithMaxElapsed", limit(p.maxElapsed))
	add("status_codes", "WithStatusCodes", cmp.Or(p.statuses.String(), none))
	add("strategy", "WithStrategy", onOff(p.strategy != nil))
	add("backoff", "WithBackoff", "a function")
	add("max_retry_after", "WithMaxRetryAfter", p.maxRetryAfter.String())
	add("connect_timeout", "WithConnectTimeout", limit(p.timeouts.Connect))
	add("attempt_timeout", "WithAttemptTimeout", limit(p.timeouts.Attempt))
	add("read_timeout", "WithReadTimeout", limit(p.timeouts.Read))
	add("idle_timeout", "WithIdleTimeout", limit(p.maxIdle))
	add("allow_methods", "AllowMethods", cmp.Or(strings.ToUpper(strings.Join(p.methods, ", ")), none))
	add("allow_when", "AllowWhen", onOff(p.allowWhen != nil))
	add("idempotency_keys", "WithIdempotencyKeys", onOff(p.generateKeys))
	add("body_buffer", "WithBodyBuffer", sizeText(p.bodyMemory)+" in memory, "+sizeText(p.bodyTotal)+" in all")
	add("memory_limit", "WithMemoryLimit", sizeText(p.memory.Max))
	add("buffered_response", "WithBufferedResponse", choose(p.bufferUpTo > 0, sizeText(p.bufferUpTo), "off"))
	add("budget", "WithBudget", p.flow.String())
	add("resume", "WithResume", onOff(p.resume))
	add("fallback", "WithFallback", onOff(p.fallback != nil))
	if headers := p.access.DescribeHeaders(); headers != "" {
		add("headers", "", headers)
	}
	if tls := p.access.DescribeTLS(); tls != "" {
		add("tls", "", tls)
	}
	for _, stage := range slices.Sorted(maps.Keys(stageNames)) {
		if !slices.ContainsFunc(p.guards, func(g placedGuard) bool { return g.name == stage.String() }) {
			add(stage.String(), "", "off")
		}
		for _, g := range p.guards {
			if g.stage == stage {
				add(g.name, "", g.describe())
			}
		}
	}
	for _, g := range p.guards {
		if _, ours := stageNames[g.stage]; !ours {
			add(g.name, "", g.describe())
		}
	}
	return settings
}

// sizeText uses the largest unit that gives n exactly.
func sizeText(n int64) string {
	units := []string{"B", "KiB", "MiB", "GiB"}
	for ; n > 0 && n%1024 == 0 && len(units) > 1; units = units[1:] {
		n /= 1024
	}
	return strconv.FormatInt(n, 10) + units[0]
}
