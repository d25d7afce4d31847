package otelrebound_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/breaker"
	"github.com/rebound/rebound/bulkhead"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/storm"
	"github.com/rebound/rebound/otelrebound"
	"github.com/rebound/rebound/reboundtest"
)

type values = map[string]float64

func TestAttemptsRetriesWaitsAndGiveUpsAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := reboundtest.NewMemoryServer(reboundtest.Step{Delay: time.Hour}, reboundtest.Step{Status: 503, Delay: time.Second})
		defer server.Close()
		p := newProbe(t, otelrebound.Config{})
		transport := p.transport(server.Transport(), rebound.WithRoute(rebound.Route{Name: "r"},
			rebound.WithMaxAttempts(3), rebound.WithAttemptTimeout(5*time.Second), rebound.WithBackoff(rebound.Constant(2*time.Second))))

		call(t, transport, "GET", "http://api:81/a?token=t")
		call(t, transport, "POST", "http://api:81/b")

		const where = "rebound.route=r,server.address=api,server.port=81"
		const failed = ",rebound.hedge=false,rebound.outcome=transient," + where
		assert.Equal(t, values{
			"http.request.method=GET,rebound.cause=timeout" + failed: 1,
			"http.request.method=GET,rebound.cause=503" + failed:     2,
			"http.request.method=POST,rebound.cause=503" + failed:    1,
		}, p.series(t, "rebound.attempts"))
		assert.Equal(t, values{"rebound.cause=timeout," + where: 1, "rebound.cause=503," + where: 1}, p.series(t, "rebound.retries"))
		assert.Equal(t, values{"rebound.reason=attempts," + where: 1, "rebound.reason=unsafe," + where: 1}, p.series(t, "rebound.give_ups"))
		assert.Equal(t, values{where: 4}, p.series(t, "rebound.retry.wait"))
		assert.Equal(t, values{
			"http.request.method=GET,rebound.cause=503,rebound.reason=attempts," + where: 1,
			"http.request.method=POST,rebound.cause=503,rebound.reason=unsafe," + where:  1,
		}, p.series(t, "rebound.calls"))
		assert.Equal(t, values{where: 8 + 4}, p.series(t, "rebound.call.duration"))
		assert.Equal(t, values{where: 8}, p.series(t, "rebound.attempt.duration"))
	})
}

func TestRequestsCannotMakeUpLabelValuesWithoutEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := reboundtest.NewMemoryServer()
		defer server.Close()
		p := newProbe(t, otelrebound.Config{MaxHosts: 2})
		circuits, err := breaker.New(breaker.Config{})
		require.NoError(t, err)
		transport := p.transport(server.Transport(), rebound.WithGuard(circuits))
		defer p.Observe(transport)()

		for i := range 50 {
			call(t, transport, fmt.Sprint("M", i), fmt.Sprintf("http://h%d/%[1]d", i))
		}

		const answered = "http.request.method=_OTHER,rebound.cause=200,rebound.hedge=false,rebound.outcome=answered,server.address="
		assert.Equal(t, values{answered + "h0": 1, answered + "h1": 1, answered + "_OTHER": 48}, p.series(t, "rebound.attempts"))
		assert.Len(t, p.series(t, "rebound.breaker.state"), 3*3)
		assert.Subset(t, p.series(t, "rebound.breaker.state"), values{"rebound.state=closed,server.address=_OTHER": 48})
	})
}

func TestGaugesShowBudgetBreakerAndEndpointsUntilStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := reboundtest.NewMemoryServer(reboundtest.Step{Status: 503})
		defer server.Close()
		circuits, err := breaker.New(breaker.Config{MinCalls: 3})
		require.NoError(t, err)
		pool, err := failover.New(failover.Config{Service: "svc", Endpoints: []string{"http://a"}})
		require.NoError(t, err)
		p := newProbe(t, otelrebound.Config{})
		transport := p.transport(server.Transport(), rebound.WithGuard(circuits),
			rebound.WithRoute(rebound.Route{Name: "r"}, rebound.WithGuard(pool), rebound.WithMaxAttempts(3), rebound.WithBackoff(rebound.Constant(0))))
		stop := p.Observe(transport)

		call(t, transport, "GET", "http://svc/")

		assert.Equal(t, values{"server.address=svc": 0}, p.series(t, "rebound.budget.tokens"))
		assert.Equal(t, values{
			"rebound.state=closed,server.address=a":    0,
			"rebound.state=half_open,server.address=a": 0,
			"rebound.state=open,server.address=a":      1,
		}, p.series(t, "rebound.breaker.state"), "the route shares it, and it counts once")
		assert.Equal(t, values{
			"rebound.route=r,rebound.state=healthy,server.address=a": 0,
			"rebound.route=r,rebound.state=ejected,server.address=a": 1,
		}, p.series(t, "rebound.endpoint.state"))
		assert.Equal(t, values{
			"rebound.guard=breaker,rebound.route=r,rebound.state=open,server.address=a":     1,
			"rebound.guard=budget,rebound.route=r,rebound.state=failing,server.address=svc": 1,
			"rebound.guard=failover,rebound.route=r,rebound.state=ejected,server.address=a": 1,
		}, p.series(t, "rebound.guard.changes"))

		stop()
		assert.Empty(t, p.series(t, "rebound.breaker.state"))
	})
}

func TestMetricsShowAHostBeingPaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProbe(t, otelrebound.Config{})
		quota := storm.Quota{PerSecond: 20, Depth: time.Second, Refusal: storm.Status(429, storm.Latency)}
		var during sync.WaitGroup
		storm.Storm{Jobs: 400, Workers: 50, NewHost: quota.New}.Run(func(base http.RoundTripper) http.RoundTripper {
			transport := p.transport(base)
			stop := p.Observe(transport)
			during.Go(func() {
				defer stop()
				time.Sleep(10 * time.Second)
				assert.Subset(t, p.series(t, "rebound.budget.state"), values{"rebound.state=throttled,server.address=service.test": 1})
				assert.InDelta(t, 25, p.series(t, "rebound.budget.pace")["server.address=service.test"], 22)
				assert.Greater(t, p.series(t, "rebound.waiting")["rebound.guard=budget,server.address=service.test"], 30.0)
			})
			return transport
		})
		during.Wait()

		assert.Contains(t, p.series(t, "rebound.guard.changes"), "rebound.guard=budget,rebound.state=throttled,server.address=service.test")
		assert.Positive(t, p.series(t, "rebound.budget.wait")["server.address=service.test"])
	})
}

func TestGaugesShowWhoHoldsASlotAndWhoWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := reboundtest.NewMemoryServer(reboundtest.Step{Delay: time.Second})
		defer server.Close()
		slots, err := bulkhead.New(bulkhead.Config{MaxInFlight: 1})
		require.NoError(t, err)
		p := newProbe(t, otelrebound.Config{})
		transport := p.transport(server.Transport(), rebound.WithGuard(slots))
		defer p.Observe(transport)()

		for range 3 {
			go call(t, transport, http.MethodGet, "http://a/")
		}
		synctest.Wait()

		assert.Equal(t, values{"rebound.guard=bulkhead,server.address=a": 1}, p.series(t, "rebound.in_flight"))
		assert.Equal(t, values{"rebound.guard=bulkhead,server.address=a": 2}, p.series(t, "rebound.waiting"))
		time.Sleep(time.Minute)
	})
}

func TestNewRejectsANegativeLimit(t *testing.T) {
	_, err := otelrebound.New(otelrebound.Config{MaxHosts: -1})
	assert.ErrorContains(t, err, "MaxHosts")
}

func TestABodyThatBreaksIsCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := reboundtest.NewMemoryServer(reboundtest.Step{Body: "all of it", CutAfter: 3})
		defer server.Close()
		p := newProbe(t, otelrebound.Config{})
		call(t, p.transport(server.Transport(), rebound.WithResume(false)), "GET", "http://api/")

		assert.Equal(t, values{
			"http.request.method=GET,rebound.cause=200,rebound.hedge=false,rebound.outcome=answered,server.address=api":         1,
			"http.request.method=GET,rebound.cause=connection,rebound.hedge=false,rebound.outcome=transient,server.address=api": 1,
		}, p.series(t, "rebound.attempts"))
		assert.Equal(t, values{"rebound.reason=permanent,server.address=api": 1}, p.series(t, "rebound.give_ups"))
	})
}
