package breaker_test

import (
	"math"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/breaker"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/guardtest"
)

var hostA = &url.URL{Scheme: "http", Host: "A:80"}

func TestTrip(t *testing.T) {
	guardtest.Bubble(t, "refuses one host for the time given, then probes it", func(t *testing.T) {
		r := newRig(t, breaker.Config{Probes: 1})
		r.Trip(hostA, time.Hour)
		time.Sleep(59 * time.Minute)

		var refusal *rebound.RefusedError
		require.ErrorAs(t, r.Get(target).Err, &refusal)
		assert.ErrorIs(t, refusal, breaker.ErrOpen)
		assert.Equal(t, time.Minute, refusal.RetryAfter)
		assert.Empty(t, r.Sent())
		assert.NoError(t, r.Get("http://b/").Err)

		time.Sleep(time.Minute)
		assert.Equal(t, breaker.Closed, r.play("S"))
	})
	guardtest.Bubble(t, "leaves the usual open time to probes that fail", func(t *testing.T) {
		for _, d := range []time.Duration{math.MinInt64, 0, time.Hour} {
			r := newRig(t, breaker.Config{Probes: 1})
			r.Trip(hostA, d)
			time.Sleep(d)
			assert.Equal(t, breaker.Open, r.play("F"))
			assert.Len(t, r.Sent(), 1)
			assert.Equal(t, 2*time.Second, r.Hosts()[0].RetryAfter)
		}
	})
	guardtest.Bubble(t, "is not undone by a probe under way", func(t *testing.T) {
		r := newRig(t, breaker.Config{Probes: 1})
		r.Trip(hostA, 0)
		time.AfterFunc(time.Second, func() { r.Trip(hostA, math.MaxInt64) })
		assert.Equal(t, breaker.Open, r.play("L"))
		time.Sleep(24 * time.Hour)
		assert.ErrorIs(t, r.Get(target).Err, breaker.ErrOpen)
	})
	guardtest.Bubble(t, "takes an endpoint out of a pool until Reset", func(t *testing.T) {
		pool := guardtest.Must(failover.New(failover.Config{Service: "orders", Endpoints: []string{"http://a", "http://b"}}))
		r := newRig(t, breaker.Config{}, rebound.WithGuard(pool))
		reached := func() (hosts []string) {
			r.Forget()
			for range 4 {
				require.NoError(t, r.Get("http://orders/").Err)
			}
			for _, req := range r.Sent() {
				hosts = append(hosts, req.URL.Host)
			}
			return hosts
		}

		r.Trip(hostA, time.Hour)
		assert.Equal(t, []string{"b", "b", "b", "b"}, reached())
		r.Reset(hostA)
		time.Sleep(time.Minute) // the longest that a pool avoids an endpoint after a refusal
		assert.Contains(t, reached(), "a")
	})
}

func TestResetClosesACircuitAndForgetsItsFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, breaker.Config{MinCalls: 3})
		r.Reset(hostA)
		assert.Empty(t, r.Hosts())

		require.Equal(t, breaker.Open, r.play("FFF"))
		r.Reset(hostA)
		assert.Equal(t, breaker.Closed, r.play("FF"))
		r.Reset(hostA)
		assert.Equal(t, breaker.Closed, r.play("FF"))
		assert.Equal(t, breaker.Open, r.play("F"))
	})
}
