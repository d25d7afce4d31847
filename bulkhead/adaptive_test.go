package bulkhead_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/bulkhead"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/internal/poolsim"
	"github.com/rebound/rebound/internal/storm"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

var (
	adaptive = bulkhead.Config{Adaptive: true}
	patient  = bulkhead.Config{Adaptive: true, MaxQueue: 100_000, MaxWait: time.Hour}

	// alone leaves the bulkhead as the only defence, with each call sent once.
	alone = []rebound.Option{rebound.WithBudget(nil), rebound.WithMaxAttempts(1)}
)

func guard(cfg bulkhead.Config) rebound.Option {
	return rebound.WithGuard(guardtest.Must(bulkhead.New(cfg)))
}

func endure(t *testing.T, s storm.Storm, cfg bulkhead.Config, opts ...rebound.Option) (r storm.Result) {
	synctest.Test(t, func(*testing.T) {
		r = s.Run(func(base http.RoundTripper) http.RoundTripper {
			return rebound.NewTransport(base, append([]rebound.Option{guard(cfg)}, opts...)...)
		})
	})
	return r
}

// timed is a host that answers 200 in the time that took draws, however many attempts it has.
func timed(took func(at time.Duration, dice *rand.Rand) time.Duration) storm.NewHost {
	return func(dice *rand.Rand) storm.Host {
		return func(a storm.Arrival) storm.Answer { return storm.Status(http.StatusOK, took(a.At, dice)) }
	}
}

func times(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }

func TestAnAdaptiveBulkheadKeepsAnOverloadedHostServing(t *testing.T) {
	t.Parallel()
	stall := storm.FIFO{PerSecond: 375, Timeout: sec, From: 2 * sec, Until: 4 * sec}.New
	brownout := storm.FIFO{PerSecond: 375, Timeout: sec, From: 15 * sec, Until: 45 * sec, Reduced: 150}.New
	slots := storm.Slots(20, storm.Status(503, storm.Latency), storm.Varied(storm.Healthy(200*ms)))
	for _, c := range []struct {
		storm.Storm
		want float64
	}{
		{storm.Storm{Name: "a stall", PerSecond: 300, For: 30 * sec, Deadline: 5 * sec, NewHost: stall}, 0.98},
		{storm.Storm{Name: "a stall and a fleet", Clients: 100, PerSecond: 300, For: 30 * sec, Deadline: 5 * sec, NewHost: stall}, 0.9},
		{storm.Storm{Name: "a brownout", PerSecond: 300, For: 60 * sec, Deadline: 5 * sec, NewHost: brownout}, 0.77},
		{storm.Storm{Name: "a brownout and a fleet", Clients: 30, PerSecond: 300, For: 60 * sec, Deadline: 5 * sec, NewHost: brownout}, 0.72},
		{storm.Storm{Name: "a brownout and callers who hang up", PerSecond: 300, For: 60 * sec, CancelAfter: 2 * sec, NewHost: brownout}, 0.74},
		{storm.Storm{Name: "20 slots", Jobs: 5000, Workers: 200, NewHost: slots}, 0.8},
	} {
		t.Run(c.Name, func(t *testing.T) {
			got := endure(t, c.Storm, adaptive, alone...).Success
			t.Logf("%.1f%%", 100*got)
			assert.GreaterOrEqual(t, got, c.want)
		})
	}
}

func TestAnAdaptiveBulkheadLeavesAloneAHostThatLoadDoesNotHarm(t *testing.T) {
	t.Parallel()
	hosts := map[string]func(d time.Duration) storm.NewHost{
		"even": storm.Healthy,
		"a long tail": func(d time.Duration) storm.NewHost {
			return timed(func(_ time.Duration, dice *rand.Rand) time.Duration { return times(d, math.Exp(dice.NormFloat64())) })
		},
		"a cache": func(d time.Duration) storm.NewHost {
			return timed(func(_ time.Duration, dice *rand.Rand) time.Duration {
				return []time.Duration{d / 50, 2 * d}[dice.IntN(2)]
			})
		},
		"five times slower for good": func(d time.Duration) storm.NewHost {
			return timed(func(at time.Duration, _ *rand.Rand) time.Duration {
				if at < 10*sec {
					return d / 5
				}
				return d
			})
		},
		"ever slower": func(d time.Duration) storm.NewHost {
			return timed(func(at time.Duration, _ *rand.Rand) time.Duration { return times(d, 0.1+at.Minutes()) })
		},
	}
	for name, host := range hosts {
		for _, d := range []time.Duration{5 * ms, 100 * ms, sec} {
			for _, perSecond := range []float64{5, 200} {
				t.Run(fmt.Sprint(name, "/", d, "/", perSecond), func(t *testing.T) {
					got := endure(t, storm.Storm{PerSecond: perSecond, For: 40 * sec, NewHost: host(d)}, adaptive, alone...)
					t.Logf("%.1f%%, %.1f%% delayed", 100*got.Success, 100*got.Delayed)
					assert.GreaterOrEqual(t, got.Success, 0.99)
				})
			}
		}
	}
}

func TestRandomFailuresDoNotStarveTheRest(t *testing.T) {
	t.Parallel()
	for _, share := range []float64{0.05, 0.2, 0.5} {
		for _, d := range []time.Duration{10 * ms, sec} {
			for _, failsIn := range []time.Duration{5 * ms, d} {
				s := storm.Storm{PerSecond: 100, For: 40 * sec, Marked: share, NewHost: storm.Marked(storm.Status(503, failsIn), storm.Healthy(d))}
				assert.GreaterOrEqual(t, endure(t, s, adaptive, alone...).Success, 0.99, "%v fail in %v, the rest take %v", share, failsIn, d)
			}
		}
	}
}

func TestTheRetriesOfDoomedCallsDoNotPassForOverload(t *testing.T) {
	s := storm.Storm{PerSecond: 160, For: 30 * sec, Marked: 0.4, NewHost: storm.Marked(storm.Status(503, 20*ms), storm.Healthy(ms))}
	assert.GreaterOrEqual(t, endure(t, s, adaptive, rebound.WithBudget(nil)).Success, 0.99)
}

func TestLongPollsDoNotStarveShortCalls(t *testing.T) {
	host := storm.Marked(storm.Status(http.StatusOK, 45*sec), storm.Healthy(storm.Latency))
	for _, c := range []struct{ perSecond, share float64 }{{100, 0.1}, {50, 0.5}, {30, 0.9}, {2, 0.95}} {
		got := endure(t, storm.Storm{PerSecond: c.perSecond, For: 100 * sec, Deadline: 60 * sec, Marked: c.share, NewHost: host}, adaptive)
		assert.Equal(t, [3]float64{1, 1, 0}, [3]float64{got.Success, got.MarkedSuccess, got.Delayed}, "%+v", c)
	}
}

func TestAnAdaptiveBulkheadInAPool(t *testing.T) {
	t.Parallel()
	options := func() []rebound.Option { return []rebound.Option{guard(patient)} }
	t.Run("far more calls than three servers can take", func(t *testing.T) {
		var servers []poolsim.Server
		for _, d := range []time.Duration{600 * ms, 800 * ms, sec} {
			servers = append(servers, poolsim.Slowing(d, 30).Above(40, 500))
		}
		got := poolsim.Scenario{Servers: servers, Rate: 500, For: 20 * sec, Clients: 10, Options: options}.Run(t)
		t.Log(got)
		assert.GreaterOrEqual(t, got.Success(), 0.99)
	})
	t.Run("both servers fail at first", func(t *testing.T) {
		server := poolsim.Steady(600*ms).Between(0, 10*sec, poolsim.Steady(600*ms).Giving(500))
		got := poolsim.Scenario{Servers: []poolsim.Server{server, server}, Rate: 100, For: 20 * sec, Clients: 10, Post: true, Options: options}.Run(t)
		t.Log(got)
		assert.GreaterOrEqual(t, got.Success(), 0.73)
	})
}
