package failover_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/internal/poolsim"
)

var balances = []failover.Balance{failover.Adaptive, failover.RoundRobin, failover.LeastOutstanding}

// states returns those of the endpoints, as in "healthy ejected".
func states(pool *failover.Pool) string {
	var all []string
	for _, e := range pool.Hosts() {
		all = append(all, string(e.State))
	}
	return strings.Join(all, " ")
}

func TestFailuresThatAllShareEjectNone(t *testing.T) {
	t.Parallel()
	usual := steady(10 * ms)
	oneURL := usual.When(func(a poolsim.Arrival) bool { return a.Call%10 < 4 }, usual.Giving(500))
	for name, server := range map[string]poolsim.Server{
		"5% at random":          usual.Failing(0.05, 503),
		"fast ones at random":   steady(s).When(func(a poolsim.Arrival) bool { return a.Rand.IntN(20) == 0 }, steady(0).Giving(503)).Between(0, 2*s, steady(s)),
		"500 for one URL":       oneURL,
		"an outage of them all": usual.Between(5*s, 10*s, usual.Giving(503)),
		"429":                   usual.Between(5*s, 10*s, usual.Giving(429)),
	} {
		for _, balance := range balances {
			t.Run(fmt.Sprint(name, "/", balance), func(t *testing.T) {
				got := scenario{Servers: alike(10, server), Rate: 200, For: 30 * s, Balance: balance}.Run(t)
				assert.LessOrEqual(t, got.Ejections, 1)
			})
		}
	}
}

func TestAPOSTThatGets500EverywhereEjectsNone(t *testing.T) {
	pool := guardtest.Must(failover.New(failover.Config{Service: "orders", Endpoints: manyHosts(4), Balance: failover.RoundRobin}))
	client := &http.Client{Transport: rebound.NewTransport(guardtest.Base(func(req *http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: map[string]int{"/good": 200, "/bad": 500}[req.URL.Path]}, nil
	}), rebound.WithGuard(pool))}
	for range 20 { // in step with the turns, so two endpoints get nothing else
		for _, path := range []string{"good", "bad"} {
			guardtest.Call(client, guardtest.Request(t.Context(), t, "POST", service+path, nil))
		}
		assert.NotContains(t, states(pool), "ejected")
	}
}

func TestADeadEndpointIsEjectedAmongFlakyOnes(t *testing.T) {
	got := scenario{
		Servers: oneTurns(5, steady(10*ms).Failing(0.1, 503), 5*s, forever, poolsim.Refusing()),
		Rate:    200, For: 60 * s, Balance: failover.RoundRobin,
	}.Run(t)
	assert.Equal(t, 1, got.Ejections)
	assert.Less(t, got.Share(4), 0.025)
}

func TestAtMostHalfAreEjected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "a b c d e", failover.Config{Balance: failover.RoundRobin})
		r.all(down)
		r.Script("e", ok)
		r.calls(50)
		assert.Equal(t, "ejected ejected healthy healthy healthy", states(r.Pool))
	})
}

func TestAShorterListBringsEjectedEndpointsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, g := registered(t, "a b c d")
		r.Script("a", down)
		r.Script("b", down)
		r.calls(30)
		assert.Equal(t, "ejected ejected healthy healthy", states(r.Pool))
		g.set("a b c", nil)
		assert.NoError(t, r.Refresh(t.Context()))
		assert.Equal(t, "healthy ejected healthy", states(r.Pool))
	})
}

func TestAllOfAPriorityAreEjectedForAReserve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := listed(t, failover.Config{}, at("a"), at("b"), at("c"), failover.Endpoint{URL: "http://spare", Priority: 1})
		assert.NoError(t, r.Refresh(t.Context()))
		r.all(down)
		r.Script("spare", ok)
		r.calls(5)
		assert.Equal(t, "spare spare", r.calls(2))
	})
}

func TestAnEjectedEndpointIsProbedEarlyWhenTheRestFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "a b", failover.Config{})
		r.Script("a", down)
		r.calls(10)
		r.Script("a", ok)
		r.Script("b", down)
		assert.Equal(t, "b b b a", r.calls(1))
		assert.Equal(t, failover.Healthy, r.Hosts()[0].State)
	})
}

func TestTwoThatGive500AreEjectedThoughEachCallMeetsBoth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "a b c d", failover.Config{Balance: failover.RoundRobin})
		r.Script("a", reply{Status: 500})
		r.Script("b", reply{Status: 500})
		r.calls(10)
		assert.Equal(t, "ejected ejected healthy healthy", states(r.Pool))
	})
}

func TestAnEndpointWhoseBodiesBreakIsEjected(t *testing.T) {
	pool := guardtest.Must(failover.New(failover.Config{Service: "orders", Endpoints: []string{"http://a", "http://b"}}))
	client := &http.Client{Transport: rebound.NewTransport(guardtest.Base(func(req *http.Request) (*http.Response, error) {
		var body io.Reader = strings.NewReader("whole")
		if req.URL.Host == "a" {
			body = iotest.ErrReader(io.ErrUnexpectedEOF)
		}
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(body)}, nil
	}), rebound.WithGuard(pool))}
	for range 100 {
		guardtest.Call(client, guardtest.Request(t.Context(), t, "GET", service, nil))
	}
	assert.Equal(t, "ejected healthy", states(pool))
}

func TestAnEndpointThatHangsUntilTheDeadlineIsEjected(t *testing.T) {
	got := scenario{Servers: servers{steady(10 * ms), poolsim.Silent()}, Rate: 1, For: 5 * time.Minute, Deadline: s, Balance: failover.RoundRobin}.Run(t)
	assert.Equal(t, 1, got.Ejections)
	assert.Greater(t, got.Success(), 0.95)
}

func TestOnlyFailuresInARowEject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "a", failover.Config{}, rebound.WithMaxAttempts(1))
		r.Script("a", down, down, reply{Status: 404}, down, down, reply{After: time.Hour}, down)
		r.calls(5)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(s, cancel)
		r.Do(ctx, "GET", service)
		assert.Empty(t, r.Changes(), "a caller who hangs up is no failure")
		r.calls(1)
		assert.Equal(t, []string{"a ejected"}, r.Changes(), "and no success")
	})
}

func TestLateResultsNeitherRestoreAnEndpointNorProlongItsEjection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "a", failover.Config{EjectAfter: 1}, rebound.WithMaxAttempts(1))
		r.Script("a", reply{After: s}, reply{Status: 503, After: s}, down)
		go r.Get(service)
		go r.Get(service)
		synctest.Wait()
		r.Get(service)
		time.Sleep(2 * s)
		assert.Equal(t, failover.Status{URL: "http://a", Host: "a", State: failover.Ejected, Failures: 1, RetryAfter: 8 * s}, r.Hosts()[0])
	})
}

func TestOneProbeRunsAtATimeAndACancelledOneIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "a b", failover.Config{EjectAfter: 1})
		r.Script("a", down, reply{After: time.Hour}, ok)
		r.calls(1)
		time.Sleep(10 * s)
		r.Forget()
		ctx, cancel := context.WithCancel(t.Context())
		for range 10 {
			go r.Do(ctx, "GET", service)
		}
		synctest.Wait()
		assert.Equal(t, 1, strings.Count(r.Path(), "a"))
		cancel()
		synctest.Wait()
		assert.Contains(t, r.calls(2), "a")
	})
}
