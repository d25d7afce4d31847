package rebound

import (
	"cmp"
	"errors"

	"github.com/rebound/rebound/internal/bucket"
	"github.com/rebound/rebound/internal/field"
)

// BudgetConfig tunes a [Budget]. Zero fields take their defaults.
type BudgetConfig struct {
	// Burst is how many tokens the bucket of a host holds. The default is 100.
	Burst int

	// PerSecond is how many tokens a bucket gains each second. The default is 10.
	// While a host has answered nothing for over two seconds, it gains a tenth.
	PerSecond float64
}

// A Budget keeps retries from multiplying the load on a host that is failing.
//
// Each host has a bucket of tokens, which answers and time refill. A first
// attempt needs none, and a retry costs one. A retry that finds the bucket empty
// waits in line, for no longer than the rest of its back-off schedule, so that a
// short outage costs no calls. After a timeout or a 504 it does not wait.
//
// Every transport has its own. A Budget starts no goroutine and needs no closing.
type Budget struct {
	buckets *bucket.Set
	err     error
}

// NewBudget returns a budget for [WithBudget], which reports a bad cfg.
func NewBudget(cfg BudgetConfig) *Budget {
	return &Budget{
		buckets: bucket.NewSet(float64(cmp.Or(cfg.Burst, 100)), cmp.Or(cfg.PerSecond, 10)),
		err:     errors.Join(field.NotNegative("BudgetConfig.Burst", cfg.Burst), field.NotNegative("BudgetConfig.PerSecond", cfg.PerSecond)),
	}
}

// WithBudget replaces the retry budget, to tune it or to share one between
// transports. Nil turns the budget off.
func WithBudget(b *Budget) Option {
	switch {
	case b != nil && b.err != nil:
		return invalid("WithBudget", "%w", b.err)
	case b != nil && b.buckets == nil:
		return invalid("WithBudget", "the budget was not made by NewBudget")
	}
	return Option{name: "WithBudget", apply: func(p *policy) { p.budget = b }}
}

// HostBudget is the state of one host's bucket.
type HostBudget struct {
	Host    string
	Tokens  float64
	Waiting int // calls in line for a token
}

// Hosts returns the buckets that are not full, in the order of their hosts.
func (b *Budget) Hosts() []HostBudget {
	var hosts []HostBudget
	b.buckets.Each(func(host string, tokens float64, waiting int) {
		hosts = append(hosts, HostBudget{Host: host, Tokens: tokens, Waiting: waiting})
	})
	return hosts
}

func (b *Budget) set() *bucket.Set {
	if b == nil {
		return nil
	}
	return b.buckets
}
