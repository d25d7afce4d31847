package rebound

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Guard stands between the retry loop and the base transport, and sees every
// attempt. The packages hedge, failover, breaker, ratelimit and bulkhead each
// provide one, and reboundtest.NewGuardTest tests one of your own.
//
// A guard has a position, its stage, and an identity, its name. The name is what a
// method Name() string returns, or else that of the guard's type. It stands in
// refusals, logs and metrics.
//
// rebound's own guards tell hosts apart by name and port. One that has met 10,000 forgets
// half, starting with the least recently used of those that it is not holding back. It
// never forgets a slot that is taken.
type Guard interface {
	// Stage is the position of the guard, and never changes.
	Stage() Stage

	// Send returns what a method of next returned. It may wrap the response's Body or
	// the Err, and change RetryAfter. Any other result fails the call.
	//
	// It must not change req, but may pass on a shallow copy. It must not touch
	// the request body: each attempt gets its own past the last guard, and the
	// loop closes it. It must close the body of a response that it does not return.
	Send(req *http.Request, next Next) Attempt
}

// A Stage is a position among the guards, from 1, the outermost, to 255. Guards nest
// by stage and then by name, whatever the order of their options. So one at
// StageBulkhead - 1 comes just before the bulkhead.
type Stage uint8

// The stages of rebound's own guards. Each of those has its stage's name.
const (
	StageHedge Stage = 20 * (iota + 1)
	StageFailover
	StageBreaker
	StageRateLimit
	StageBulkhead
	StageTrace // sees exactly the attempts that are sent, unless a guard comes after it
)

var stageNames = map[Stage]string{
	StageHedge: "hedge", StageFailover: "failover", StageBreaker: "breaker",
	StageRateLimit: "ratelimit", StageBulkhead: "bulkhead", StageTrace: "trace",
}

// String returns the stage as one lower-case word, or else as a number.
func (s Stage) String() string {
	if name, ok := stageNames[s]; ok {
		return name
	}
	return strconv.Itoa(int(s))
}

// WithGuard adds g, in place of any guard with the same stage and name. Failover pools
// that are given at one level stand side by side, each for its own service. A guard
// keeps its state in itself, so those who are given the same one share it.
//
// It takes both results of a constructor, as in WithGuard(breaker.New(cfg)). An error
// makes the option invalid, so [Check] reports it with all the others.
//
// If g has a method MaxAttempts() int with a result above zero, the option also
// acts as [WithMaxAttempts] with that number.
func WithGuard(g Guard, errs ...error) Option {
	if err := errors.Join(errs...); err != nil {
		return invalid("WithGuard", "%w", err)
	}
	if v := reflect.ValueOf(g); g == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return invalid("WithGuard", "the guard is nil")
	}
	placed := placedGuard{Guard: g, stage: g.Stage(), name: strings.TrimPrefix(reflect.TypeOf(g).String(), "*")}
	if placed.stage == 0 {
		return invalid("WithGuard", "0 is not a stage")
	}
	if named, ok := g.(interface{ Name() string }); ok {
		placed.name = cmp.Or(named.Name(), placed.name)
	}
	var attempts int
	if counted, ok := g.(interface{ MaxAttempts() int }); ok {
		attempts = counted.MaxAttempts()
	}
	return Option{name: "WithGuard", outermost: true, apply: func(p *policy) {
		isPool := placed.stage == StageFailover && placed.name == StageFailover.String()
		p.guards = slices.DeleteFunc(slices.Clone(p.guards), func(other placedGuard) bool {
			return other.compare(placed) == 0 && (!isPool || !p.thisLevel.hasPool)
		})
		i, _ := slices.BinarySearchFunc(p.guards, placed, placedGuard.compare) // the later pool is asked first
		p.guards = slices.Insert(p.guards, i, placed)
		p.thisLevel.hasPool = p.thisLevel.hasPool || isPool
		if attempts > 0 {
			p.maxAttempts = attempts
		}
	}}
}

// WithoutGuard removes the guards that earlier levels put at a stage.
func WithoutGuard(s Stage) Option {
	if s == 0 {
		return invalid("WithoutGuard", "0 is not a stage")
	}
	return Option{name: "WithoutGuard", outermost: true, apply: func(p *policy) {
		p.guards = slices.DeleteFunc(slices.Clone(p.guards), func(g placedGuard) bool { return g.stage == s })
	}}
}

// A placedGuard is a guard with its position and identity, which are asked for once.
type placedGuard struct {
	Guard
	stage Stage
	name  string
}

func (g placedGuard) compare(other placedGuard) int {
	return cmp.Or(cmp.Compare(g.stage, other.stage), strings.Compare(g.name, other.name))
}

func (g placedGuard) describe() string {
	if described, ok := g.Guard.(fmt.Stringer); ok {
		return described.String()
	}
	return "on"
}

// A Change is a guard's new view of a host, such as a breaker that has opened. The
// [Budget] reports as the guard "budget", with no Stage and a [HostState].
type Change struct {
	Guard string // its name
	Stage Stage
	Route string // of the call that brought it about
	Host  string
	State string // one word from a fixed set, which the guard's package lists
}

// A RefusedError says that a [Guard] or the [Budget] did not let an attempt through.
// Nothing was sent, and the refusal is not retried.
type RefusedError struct {
	Guard      string // its name
	Stage      Stage
	Host       string
	RetryAfter time.Duration // when to come back; zero if unknown
	Err        error         // the guard's own reason
}

// Error names the guard, the host and the reason.
func (e *RefusedError) Error() string {
	text := fmt.Sprintf("%s refused a request to %s: %v", cmp.Or(e.Guard, e.Stage.String()), e.Host, e.Err)
	if e.RetryAfter > 0 {
		text += fmt.Sprintf("; try again in %v", e.RetryAfter.Round(time.Millisecond))
	}
	return text
}

// Unwrap returns the guard's own reason.
func (e *RefusedError) Unwrap() error { return e.Err }
