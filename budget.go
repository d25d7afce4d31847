package rebound

import (
	"errors"

	"github.com/rebound/rebound/internal/field"
	"github.com/rebound/rebound/internal/flow"
)

// The reasons in the [RefusedError] of a call that a [Budget] gave no turn. Its
// Guard is "budget", and its RetryAfter is at least a second.
var (
	ErrThrottled  = errors.New("the host's quota had no room in time")
	ErrOverloaded = errors.New("the host is overloaded, and had no room in time")
)

// BudgetConfig allows a [Budget] retries that no answer has paid for. Few programs
// need to set it.
type BudgetConfig struct {
	// Burst is how many retries a host can be sent before it has answered anything.
	// By default only a call that fails alone has some: all of its own.
	Burst int

	// PerSecond is how many retries a second go to a host that answers nothing. By
	// default they are probes, at intervals that start at 200 ms and double.
	PerSecond float64
}

// A Budget is flow control: it sends to each host at the pace at which that answers.
//
// While a host answers nothing, retries wait in line and only probes are sent, so an
// outage costs it about one request per call and a short one costs no calls. When
// 429s, 503s, timeouts or quota headers show that a host gets too much, first attempts
// wait in line too, whatever their method. A call that never gets a turn fails with a
// [RefusedError] that holds [ErrThrottled] or [ErrOverloaded]. One that had a response
// returns it. docs/flow.md has the rules.
//
// Every transport has its own. A Budget starts no goroutine and needs no closing.
type Budget struct {
	control *flow.Control
	err     error
}

// NewBudget returns a budget for [WithBudget], which reports a bad cfg.
func NewBudget(cfg BudgetConfig) *Budget {
	return &Budget{
		control: flow.New(flow.Config(cfg)),
		err:     errors.Join(field.NotNegative("BudgetConfig.Burst", cfg.Burst), field.NotNegative("BudgetConfig.PerSecond", cfg.PerSecond)),
	}
}

// WithBudget replaces the budget, to tune it or to share one between transports.
// Nil turns flow control off.
func WithBudget(b *Budget) Option {
	var control *flow.Control
	if b != nil {
		if b.err != nil {
			return invalid("WithBudget", "%w", b.err)
		}
		if control = b.control; control == nil {
			return invalid("WithBudget", "the budget was not made by NewBudget")
		}
	}
	return Option{name: "WithBudget", apply: func(p *policy) { p.budget, p.flow = b, control }}
}

// A HostState says why a [Budget] holds calls back. Its value is fit for a metric label.
type HostState string

// The states of a host.
const (
	HostFree       HostState = "free"         // nothing is held back
	HostFailing    HostState = "failing"      // retries wait for an answer
	HostOverloaded HostState = "overloaded"   // timeouts or 503s have slowed all attempts
	HostThrottled  HostState = "throttled"    // 429s have slowed the attempts of a credential
	HostOutOfQuota HostState = "out_of_quota" // headers say that a credential has nothing left
)

// HostBudget is what a [Budget] knows of one host. Where its credentials differ, State
// is the last in the list above that any has, and the numbers are sums.
type HostBudget struct {
	Host    string
	State   HostState
	Tokens  float64 // retries that answers have paid for
	Rate    float64 // the pace, in attempts a second; zero if there is none
	Waiting int     // calls in line
}

// Hosts returns the hosts that have had trouble lately, in order.
func (b *Budget) Hosts() []HostBudget {
	var hosts []HostBudget
	for _, s := range b.control.Hosts() {
		hosts = append(hosts, HostBudget{Host: s.Host, State: HostState(s.State.String()), Tokens: s.Retries, Rate: s.Rate, Waiting: s.Waiting})
	}
	return hosts
}
