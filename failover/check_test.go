package failover_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/guardtest"
)

// A checked is a pool with health checks, whose hosts answer those apart from other requests.
type checked struct {
	rig
	checks *guardtest.Rig
}

func newChecked(t *testing.T, cfg failover.Config) checked {
	cfg.Service, cfg.HealthCheck.Path = "orders", "/healthz?deep=1"
	c := checked{rigOf(t, cfg), guardtest.New(t)}
	c.Client = &http.Client{Transport: rebound.NewTransport(guardtest.Base(func(req *http.Request) (*http.Response, error) {
		if req.URL.Path == "/healthz" {
			return c.checks.RoundTrip(req)
		}
		return c.RoundTrip(req)
	}), rebound.WithGuard(c.Pool))}
	t.Cleanup(func() { time.Sleep(2 * time.Minute) }) // for the checks to stop
	return c
}

func TestAnEndpointThatFailsItsChecksGetsNoRequestsUntilItPasses(t *testing.T) {
	for name, bad := range map[string]reply{"503": {Status: 503}, "404": {Status: 404}, "an error": down, "silence": {After: time.Hour}} {
		guardtest.Bubble(t, name, func(t *testing.T) {
			c := newChecked(t, failover.Config{Endpoints: []string{"http://a", "http://b"}})
			c.checks.Script("a", bad)
			c.calls(1)
			time.Sleep(s)
			assert.Equal(t, "healthy healthy", states(c.Pool), "one failure may be chance")
			time.Sleep(6 * s)
			assert.Equal(t, "unhealthy healthy", states(c.Pool))
			assert.NotContains(t, c.calls(50), "a")

			c.checks.Script("a", reply{Status: 204})
			time.Sleep(4 * s)
			assert.InDelta(t, 20, strings.Count(c.calls(100), "a"), 10, "it is ramped up")
		})
	}
}

func TestWhenAllFailTheirChecksAllAreUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newChecked(t, failover.Config{Endpoints: []string{"http://a", "http://b"}})
		c.checks.Script("a", down)
		c.checks.Script("b", down)
		c.calls(2)
		time.Sleep(10 * s)
		assert.Equal(t, "unhealthy unhealthy", states(c.Pool))
		assert.Equal(t, "a b a b", c.calls(4))
	})
}

func TestAPassedCheckDoesNotEndAnEjection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newChecked(t, failover.Config{Endpoints: []string{"http://a", "http://b"}})
		c.Script("a", reply{Status: 503})
		c.calls(10)
		time.Sleep(5 * s)
		assert.Equal(t, "ejected healthy", states(c.Pool))
	})
}

func TestChecksRunOnlyWhileThePoolIsInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newChecked(t, failover.Config{Endpoints: []string{"http://me:secret@a/v1"}, HealthCheck: failover.HealthCheck{Every: 7 * s}})
		for range 2 {
			c.checks.Forget()
			time.Sleep(time.Hour)
			require.Empty(t, c.checks.Sent())
			c.calls(3)
			time.Sleep(time.Hour)
			require.Len(t, c.checks.Sent(), 9, "from 0 to 56 s")
		}
		check := c.checks.Sent()[0]
		assert.Equal(t, "http://a/healthz?deep=1", check.URL.String())
		_, password, _ := check.BasicAuth()
		assert.Equal(t, "secret", password)
	})
}

func TestChecksFollowTheList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := &registry{hosts: "a"}
		c := newChecked(t, failover.Config{Resolver: g.resolve})
		c.calls(1)
		g.set("b", nil)
		require.NoError(t, c.Refresh(t.Context()))
		c.checks.Forget()
		c.calls(1)
		time.Sleep(5 * s)
		assert.Equal(t, "b b b", c.checks.Path())
	})
}

func TestListenersHearOfAFailedCheckWithTheNextRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "a b", failover.Config{HealthCheck: failover.HealthCheck{Path: "/"}},
			rebound.WithListener(rebound.Listener{OnAttempt: func(_ context.Context, a rebound.Attempt) {
				assert.NoError(t, a.Err, "checks are no attempts")
			}}))
		r.Script("b", down)
		r.calls(1)
		time.Sleep(2 * time.Minute)
		r.calls(1)
		assert.Equal(t, []string{"b unhealthy"}, r.Changes())
		time.Sleep(2 * time.Minute)
	})
}
