package bench

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go"
	fsbulkhead "github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/breaker"
	"github.com/rebound/rebound/bulkhead"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/hedge"
	"github.com/rebound/rebound/ratelimit"
)

type guardPolicy = failsafe.Policy[*http.Response]

// guardPair is one feature as each library has it.
type guardPair struct {
	name   string
	ours   []rebound.Option
	theirs []guardPolicy
}

func guardPairs(b *testing.B) []guardPair {
	with := func(g rebound.Guard, err error) []rebound.Option {
		require.NoError(b, err)
		return []rebound.Option{rebound.WithGuard(g)}
	}
	pairs := []guardPair{
		{"hedge", with(hedge.New(hedge.Config{Delay: time.Second})),
			[]guardPolicy{hedgepolicy.NewWithDelay[*http.Response](time.Second)}},
		{"breaker", with(breaker.New(breaker.Config{})),
			[]guardPolicy{circuitbreaker.NewBuilder[*http.Response]().WithFailureRateThreshold(0.5, 20, time.Minute).Build()}},
		{"ratelimit", with(ratelimit.New(ratelimit.Config{PerSecond: 1e9, Burst: 1e9})),
			[]guardPolicy{ratelimiter.NewBursty[*http.Response](1e9, time.Second)}},
		{"bulkhead", with(bulkhead.New(bulkhead.Config{})),
			[]guardPolicy{fsbulkhead.New[*http.Response](100)}},
	}
	all := guardPair{name: "all four"}
	for _, p := range pairs {
		all.ours, all.theirs = append(all.ours, p.ours...), append(all.theirs, p.theirs...)
	}
	return append(pairs, all,
		guardPair{"hedge at p95", with(hedge.New(hedge.Config{})),
			[]guardPolicy{hedgepolicy.NewWithDelayQuantile[*http.Response](0.95, 1000, 20)}},
		guardPair{name: "failover", ours: with(failover.New(failover.Config{
			Service: "service.test", Endpoints: []string{"http://a.test", "http://b.test", "http://c.test"},
		}))})
}

// entrants returns the base alone, rebound, and failsafe-go with a retry policy around the
// feature, as rebound has, and with none. failsafe-go has no failover.
func (p guardPair) entrants() []entrant {
	base := newFreeBase(nil)
	through := func(name string, rt http.RoundTripper) entrant {
		return entrant{name, func() func() {
			req := newRequest(http.MethodGet, "http://service.test/orders/7", nil)
			req.Header.Set("Accept", "application/json")
			return func() { mustSucceed(rt, req) }
		}}
	}
	entrants := []entrant{through(bare.name, base), through(ours.name, rebound.NewTransport(base, p.ours...))}
	if p.theirs == nil {
		return entrants
	}
	retrying := append([]guardPolicy{failsafehttp.NewRetryPolicyBuilder().WithMaxAttempts(attempts).Build()}, p.theirs...)
	return append(entrants, through(failsafeGo.name, failsafehttp.NewRoundTripper(base, retrying...)),
		through(failsafeAlone.name, failsafehttp.NewRoundTripper(base, p.theirs...)))
}

var failsafeAlone = client{name: "failsafe-go with no retries"}

// BenchmarkGuards measures what each guard adds to a GET that succeeds.
func BenchmarkGuards(b *testing.B) {
	clients := []client{ours, failsafeGo, failsafeAlone}
	out := newTable(b, "Added to a free base: ns (allocations). Ratio: rebound to failsafe-go.",
		slices.Concat([]string{"guard"}, names(clients), []string{"ratio"})...)
	for _, p := range guardPairs(b) {
		b.Run(p.name, func(b *testing.B) {
			results := compare(p.entrants(), 1, 41, 20*time.Millisecond)
			base, ratio := results[0], "-"
			if peer, ok := results.of(failsafeGo); ok {
				ratio = fmt.Sprintf("%.2f", (results[1].ns-base.ns)/(peer.ns-base.ns))
			}
			b.ReportMetric(results[1].ns-base.ns, "ns/op")
			out.row(slices.Concat([]string{p.name}, results.cells(clients, base.added), []string{ratio})...)
		})
	}
}
