package failover_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
)

func TestANewPoolStartsFromTheListOfTheOldWhileItsResolverIsDown(t *testing.T) {
	poolWith := func(list []failover.Endpoint, failure error) *failover.Pool {
		pool, err := failover.New(failover.Config{Service: "api", Resolver: func(context.Context) ([]failover.Endpoint, error) { return list, failure }})
		require.NoError(t, err)
		return pool
	}
	old := poolWith([]failover.Endpoint{{URL: "http://a"}, {URL: "http://b", Drain: true}}, nil)
	require.NoError(t, old.Refresh(t.Context()))
	down, answered := poolWith(nil, errors.New("down")), poolWith([]failover.Endpoint{{URL: "http://c"}}, nil)
	require.NoError(t, answered.Refresh(t.Context()))

	down.Inherit(old)
	answered.Inherit(old)

	require.Error(t, down.Refresh(t.Context()))
	assert.Equal(t, old.Hosts(), down.Hosts())
	assert.Equal(t, "http://c", answered.Hosts()[0].URL)
}

// hangingChecks answers all but health checks, and counts those that are under way.
type hangingChecks struct{ open atomic.Int32 }

func (h *hangingChecks) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Path != "/up" {
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	}
	h.open.Add(1)
	defer h.open.Add(-1)
	<-req.Context().Done()
	return nil, req.Context().Err()
}

func TestClosingIdleConnectionsStopsHealthChecksUntilTheNextRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, err := failover.New(failover.Config{
			Service: "api", Endpoints: []string{"http://a"}, HealthCheck: failover.HealthCheck{Path: "/up", Timeout: time.Hour, UnhealthyAfter: 1},
		})
		require.NoError(t, err)
		base := new(hangingChecks)
		client := &http.Client{Transport: rebound.NewTransport(base, rebound.WithRoute(rebound.Route{Host: "api"}, rebound.WithGuard(pool)))}

		for range 2 {
			resp, err := client.Get("http://api/")
			require.NoError(t, err)
			resp.Body.Close()
			synctest.Wait()
			require.EqualValues(t, 1, base.open.Load())

			client.CloseIdleConnections()
			time.Sleep(10 * time.Second)
			assert.Zero(t, base.open.Load())
			assert.Equal(t, failover.Healthy, pool.Hosts()[0].State, "a check that was cut short is no failure")
		}
	})
}
