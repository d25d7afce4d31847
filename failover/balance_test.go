package failover_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/internal/poolsim"
	"github.com/rebound/rebound/ratelimit"
)

func at(host string) failover.Endpoint { return failover.Endpoint{URL: "http://" + host} }

// listed serves "orders" from a Resolver that gives list.
func listed(t *testing.T, cfg failover.Config, list ...failover.Endpoint) rig {
	cfg.Resolver = func(context.Context) ([]failover.Endpoint, error) { return list, nil }
	return newRig(t, "", cfg)
}

func TestAnEndpointThatReturnsIsRampedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "a b", failover.Config{})
		r.Script("a", down)
		r.calls(10)
		r.Script("a", ok)
		time.Sleep(10 * s)
		for _, want := range []int{9, 33, 50} { // weights of 0.1, 0.5 and 1 beside 1
			assert.InDelta(t, want, strings.Count(r.calls(100), "a"), 4)
			time.Sleep(5 * s)
		}
	})
}

func TestAnEndpointGetsItsShareBackAfterAnyTrouble(t *testing.T) {
	usual := steady(20 * ms)
	for name, bad := range map[string]poolsim.Server{
		"slow": steady(5 * s), "400": usual.Giving(400), "429": usual.Giving(429), "503": usual.Giving(503), "flaky": usual.Failing(0.5, 500),
	} {
		t.Run(name, func(t *testing.T) {
			var late int
			counting := usual.When(func(a poolsim.Arrival) bool {
				if a.At >= 60*s {
					late++
				}
				return false
			}, nil)
			scenario{Servers: servers{usual, counting.Between(0, 20*s, bad)}, Rate: 50, For: 70 * s}.Run(t)
			assert.InDelta(t, 250, late, 15)
		})
	}
}

func TestLongPollsDoNotUnbalanceAPool(t *testing.T) {
	polled := steady(10*ms).When(func(a poolsim.Arrival) bool { return a.Rand.IntN(10) == 0 }, steady(45*s))
	for name, length := range map[string]time.Duration{"before the first has ended": 30 * s, "later": 2 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			got := scenario{Servers: alike(4, polled), Rate: 100, For: length}.Run(t)
			for i := range 4 {
				assert.InDelta(t, 0.25, got.Share(i), 0.06)
			}
		})
	}
}

func TestAnEndpointThatStallsCostsACallOrTwo(t *testing.T) {
	const stalls = 9 // of 4 s each, one endpoint after the other
	all := alike(3, steady(5*ms))
	for i := range stalls {
		from := time.Duration(8*i+4) * s
		all[i%3] = all[i%3].Between(from, from+4*s, poolsim.Silent())
	}
	got := scenario{Servers: all, Rate: 200, For: stalls * 8 * s, Poisson: true, Deadline: 2 * s, Post: true}.Run(t)
	assert.LessOrEqual(t, got.Failed, 2*stalls)
}

func TestNeighboursThatFailTogetherCostNoCall(t *testing.T) {
	got := scenario{Servers: append(alike(300, poolsim.Refusing()), alike(700, steady(10*ms))...), Rate: 2, For: 500 * s, Post: true}.Run(t)
	assert.Zero(t, got.Failed)
}

func TestAProbeThatLosesToAHedgeIsNotRepeatedAtOnce(t *testing.T) {
	got := scenario{Servers: servers{steady(10 * ms), poolsim.Silent()}, Rate: 10, For: time.Minute, Deadline: 3 * s, Balance: failover.RoundRobin}.Run(t)
	assert.Equal(t, 1, got.Ejections)
	assert.Less(t, got.Attempts[1], 30)
}

func TestADrainingEndpointFinishesItsRequestsAndGetsNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		list := []failover.Endpoint{at("a"), at("b")}
		r := listed(t, failover.Config{}, list...)
		r.Script("a", reply{After: s})
		first := make(chan string)
		go func() { first <- r.Get(service).Body }()
		synctest.Wait()

		list[0].Drain = true
		require.NoError(t, r.Refresh(t.Context()))
		assert.Equal(t, failover.Status{URL: "http://a", Host: "a", State: failover.Draining, Outstanding: 1}, r.Hosts()[0])
		r.Script("b", down)
		assert.Equal(t, "b b b b b", r.calls(1), "not even as a last resort")
		time.Sleep(s)
		assert.Equal(t, "a", <-first)

		list[1].Drain = true
		require.NoError(t, r.Refresh(t.Context()))
		r.Get(service).Refusal(t, failover.ErrNoEndpoint)

		list[0].Drain = false
		require.NoError(t, r.Refresh(t.Context()))
		assert.Equal(t, "a a", r.calls(2))
	})
}

func TestOneCallers429DoesNotEmptyAnEndpoint(t *testing.T) {
	throttled := guardtest.RetryAfter(429, "50")
	guardtest.Bubble(t, "from one endpoint, it steers others away for a second", func(t *testing.T) {
		r := newRig(t, "a b", failover.Config{})
		r.Script("a", throttled, ok)
		assert.Equal(t, "a b b b", r.calls(3))
		time.Sleep(s)
		assert.Equal(t, 5, strings.Count(r.calls(10), "a"))
	})
	guardtest.Bubble(t, "from two, not at all", func(t *testing.T) {
		r := newRig(t, "a b c", failover.Config{})
		r.Script("a", throttled, ok)
		r.Script("b", throttled, ok)
		assert.Equal(t, "a b c", r.calls(1))
		assert.Equal(t, "a b c a b c", r.calls(6))
	})
	guardtest.Bubble(t, "from three, the call waits", func(t *testing.T) {
		r := newRig(t, "a b c d e", failover.Config{})
		for _, host := range []string{"a", "b", "c"} {
			r.Script(host, throttled)
		}
		assert.Equal(t, "a b c d", r.calls(1))
		assert.GreaterOrEqual(t, r.Times()[3], 50*s)
	})
	guardtest.Bubble(t, "but none is sent to wait at a rate limit", func(t *testing.T) {
		r := newRig(t, "a b", failover.Config{}, rebound.WithGuard(guardtest.Must(ratelimit.New(ratelimit.Config{}))))
		r.Script("a", throttled, ok)
		r.calls(1)
		time.Sleep(10 * s)
		assert.Equal(t, "b b b", r.calls(3))
	})
}

func TestA503PausesItsEndpointButNeverMostOfThePool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "a b c", failover.Config{})
		r.Script("a", guardtest.RetryAfter(503, "50"), ok)
		r.Script("b", guardtest.RetryAfter(503, "50"), ok)
		r.calls(1)
		time.Sleep(40 * s)
		assert.Equal(t, "b c b c", r.calls(4))
	})
}

func TestACallBacksOffAfterThreeEndpointsHoweverManyThereAre(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "a b c d e f", failover.Config{})
		r.all(reply{Status: 503})
		assert.Equal(t, "a b c d e", r.calls(1))
		assert.Equal(t, times{0, 0, 0, backoff, 2 * backoff}, r.Times())

		r.calls(3)
		r.calls(1)
		assert.Equal(t, backoff, r.Times()[1], "and at once when they are known to fail")
	})
}

// A refuser refuses attempts as an open circuit does, but for those to one host.
type refuser struct {
	but   string
	asked atomic.Int64
}

func (*refuser) Stage() rebound.Stage { return rebound.StageBreaker }

func (g *refuser) Send(req *http.Request, next rebound.Next) rebound.Attempt {
	if req.URL.Host == g.but {
		return next.Send(req)
	}
	g.asked.Add(1)
	return next.Refuse(req, assert.AnError, s)
}

func manyHosts(n int) (urls []string) {
	for i := range n {
		urls = append(urls, fmt.Sprint("http://host", i))
	}
	return urls
}

func TestEndpointsThatRefuseAreNotAllAskedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := new(refuser)
		r := newRig(t, "", failover.Config{Endpoints: manyHosts(1000)}, rebound.WithGuard(g))
		r.Get(service).Refusal(t, assert.AnError)
		assert.EqualValues(t, 1000, g.asked.Swap(0))
		r.calls(10)
		assert.EqualValues(t, 30, g.asked.Load())

		g.but = "host777"
		time.Sleep(s)
		assert.Equal(t, "host777 host777", r.calls(2))
	})
}

// The time of a call must hardly depend on the size of the pool.
func BenchmarkPoolSize(b *testing.B) {
	for _, c := range []struct {
		name   string
		status int
		opts   []rebound.Option
	}{
		{"answering", 200, nil},
		{"failing", 503, []rebound.Option{rebound.WithBudget(nil), rebound.WithBackoff(rebound.Constant(0))}},
		{"refusing", 200, []rebound.Option{rebound.WithGuard(new(refuser))}},
	} {
		base := guardtest.Base(func(*http.Request) (*http.Response, error) { return &http.Response{StatusCode: c.status}, nil })
		for _, size := range []int{3, 30, 1000} {
			b.Run(fmt.Sprint(c.name, "/", size), func(b *testing.B) {
				pool := guardtest.Must(failover.New(failover.Config{Service: "orders", Endpoints: manyHosts(size)}))
				transport := rebound.NewTransport(base, append(c.opts, rebound.WithGuard(pool))...)
				req := guardtest.Request(b.Context(), b, "GET", service, nil)
				b.ReportAllocs()
				for b.Loop() {
					_, _ = transport.RoundTrip(req)
				}
			})
		}
	}
}
