package failover_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/poolsim"
	"github.com/rebound/rebound/internal/testenv"
)

// A draw is a random pool of like servers, and the calls to it.
type draw struct {
	scenario
	rand    *rand.Rand
	latency time.Duration
	usual   poolsim.Server
}

// between is spread evenly over the orders of magnitude.
func (d *draw) between(low, high float64) float64 { return low * math.Pow(high/low, d.rand.Float64()) }

func newDraw(seed uint64) *draw {
	d := &draw{rand: rand.New(rand.NewPCG(seed, 0))}
	d.latency = time.Duration(d.between(float64(ms), float64(3*s)))
	if d.usual = steady(d.latency); d.rand.IntN(2) == 0 {
		d.usual = d.usual.Varying()
	}
	d.Servers = alike(int(d.between(2, 21)), d.usual)
	d.Clients, d.Poisson, d.Seed = int(d.between(1, 11)), d.rand.IntN(2) == 0, seed
	// Each client makes 150 calls for each endpoint, over at least 30 times the latency.
	calls := float64(150 * d.Clients * len(d.Servers))
	d.Rate = min(float64(d.Clients)*d.between(0.5, 2000), calls/(30*d.latency.Seconds()))
	d.For = time.Duration(calls / d.Rate * float64(s))
	d.CutOff = d.For + 5*time.Minute
	return d
}

func (d *draw) String() string {
	return fmt.Sprintf("%d clients, %d endpoints of %v, %.1f calls/s", d.Clients, len(d.Servers), d.latency.Round(ms/10), d.Rate)
}

// spoil makes up to a third of the servers, and at least one, bad after the first fifth of the run.
func (d *draw) spoil(bad poolsim.Server) {
	for _, i := range d.rand.Perm(len(d.Servers))[:1+d.rand.IntN(max(len(d.Servers)/3, 1))] {
		d.Servers[i] = d.usual.Between(d.For/5, forever, bad)
	}
}

// harmLeft is the requests that reach bad servers, as a part of those that would if each
// kept its share of the calls.
func (d *draw) harmLeft(t *testing.T, bad poolsim.Server) float64 {
	var hits int
	d.spoil(func(a poolsim.Arrival) poolsim.Answer { hits++; return bad(a) })
	got, spoiled := d.Run(t), hits
	hits = 0
	for _, server := range d.Servers {
		server(poolsim.Arrival{At: d.For, Rand: d.rand})
	}
	return float64(spoiled) / (0.8 * float64(got.Calls) * float64(hits) / float64(len(d.Servers)))
}

// unfairness is how far the share of any server is from that of its weight, as a part of the latter.
func (d *draw) unfairness(t *testing.T) (worst float64) {
	weights := d.Weights
	if weights == nil {
		weights = slices.Repeat([]int{1}, len(d.Servers))
	}
	var total float64
	for _, w := range weights {
		total += float64(w)
	}
	got := d.Run(t)
	for i, w := range weights {
		worst = max(worst, math.Abs(got.Share(i)*total/float64(w)-1))
	}
	return worst
}

// Each measure is taken on many random pools, and less is better. With REBOUND_TEST_LONG=1
// there are 200 of each.
func TestRandomPools(t *testing.T) {
	t.Parallel()
	harmOf := func(bad func(*draw) poolsim.Server) func(*testing.T, *draw) float64 {
		return func(t *testing.T, d *draw) float64 { d.Post = true; return d.harmLeft(t, bad(d)) }
	}
	for _, c := range []struct {
		name          string
		median, worst float64
		measure       func(*testing.T, *draw) float64
	}{
		{"unfairness among equals", 0.1, 0.6, func(t *testing.T, d *draw) float64 { return d.unfairness(t) }},
		{"unfairness among weights", 0.1, 0.8, func(t *testing.T, d *draw) float64 {
			for range d.Servers {
				d.Weights = append(d.Weights, 1+d.rand.IntN(5))
			}
			return d.unfairness(t)
		}},
		{"requests to one that fails fast", 0.1, 0.5, harmOf(func(*draw) poolsim.Server { return steady(0).Giving(500) })},
		{"requests to one that fails slowly", 0.1, 0.5, harmOf(func(d *draw) poolsim.Server { return steady(10 * d.latency).Giving(503) })},
		{"requests to one that fails half", 0.3, 0.7, harmOf(func(d *draw) poolsim.Server { return d.usual.Failing(0.5, 500) })},
		{"requests to one that gives 400", 0.3, 0.6, harmOf(func(*draw) poolsim.Server { return steady(0).Giving(400) })},
		{"requests to one 20 times as slow", 0.2, 0.5, harmOf(func(d *draw) poolsim.Server { return steady(20 * (d.latency + 2*ms)) })},
		{"requests to a silent one", 0.1, 0.5, harmOf(func(*draw) poolsim.Server { return poolsim.Silent() })},
		{"POSTs lost to one that refuses", 0, 0, func(t *testing.T, d *draw) float64 {
			d.Post = true
			d.spoil(poolsim.Refusing())
			return 1 - d.Run(t).Success()
		}},
		{"ejections per 1,000 calls when all fail alike", 0, 2, func(t *testing.T, d *draw) float64 {
			d.Servers = alike(len(d.Servers), d.usual.Failing(d.between(0.01, 0.3), 503))
			got := d.Run(t)
			return 1000 * float64(got.Ejections) / float64(got.Calls)
		}},
		{"latency near capacity, to that of least outstanding", 1.05, 1.5, func(t *testing.T, d *draw) float64 {
			capacity := int(d.between(4, 60))
			d.Servers = alike(len(d.Servers), slowing(d.latency, capacity))
			calls := d.Rate * d.For.Seconds()
			d.Rate = d.between(0.3, 0.85) * float64(len(d.Servers)*capacity) / (2 * d.latency.Seconds())
			d.For = max(time.Duration(calls/d.Rate*float64(s)), 20*d.latency)
			d.CutOff = 0
			adaptive := d.Run(t)
			d.Balance = failover.LeastOutstanding
			return float64(adaptive.Mean) / float64(d.Run(t).Mean)
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			var all []float64
			for seed := range testenv.Scale(testenv.Size(2, 7), 200) {
				d := newDraw(uint64(seed))
				all = append(all, c.measure(t, d))
				assert.LessOrEqual(t, all[seed], c.worst, "seed %d: %v", seed, d)
			}
			slices.Sort(all)
			t.Logf("median %.3f, 9 in 10 up to %.3f, worst %.3f", all[len(all)/2], all[len(all)*9/10], all[len(all)-1])
			if len(all) > 100 {
				assert.LessOrEqual(t, all[len(all)/2], c.median)
			}
		})
	}
}
