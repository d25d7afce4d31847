package config_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/breaker"
	"github.com/rebound/rebound/bulkhead"
	"github.com/rebound/rebound/ratelimit"
	"github.com/rebound/rebound/reboundtest"
)

// Resilience4j has named instances that build on shared configs.
func TestResilience4jNamedInstancesShareSettingsButNotState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := &network{status: map[string]int{"backend": 503}}
		transport := rebound.NewTransport(n, parse(t, `
x-strict: &strict
  max_attempts: 1
  breaker: {failure_rate: 50%, min_calls: 5, open_for: 1m}
routes:
  - {<<: *strict, name: backendA, match: {path_prefix: /a}}
  - {<<: *strict, name: backendB, match: {path_prefix: /b}, max_attempts: 2}
`).Options()...)

		for range 5 {
			_, err := n.call(transport, "GET", "http://backend/a")
			require.NoError(t, err)
		}
		_, err := n.call(transport, "GET", "http://backend/a")
		assert.ErrorIs(t, err, breaker.ErrOpen)
		assert.Equal(t, time.Minute, rebound.RecordOf(nil, err).Final.RetryAfter)

		seen, err := n.call(transport, "GET", "http://backend/b")
		assert.NoError(t, err)
		assert.Len(t, seen, 2)
	})
}

func TestAZeroWaitOrQueueMeansNoneAndNotTheDefault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := reboundtest.NewMemoryServer(reboundtest.Step{Body: "held open"})
		defer server.Close()
		for text, want := range map[string]error{
			"ratelimit: {per_second: 1, max_wait: 0s}":   ratelimit.ErrLimited,
			"bulkhead: {max_in_flight: 1, max_queue: 0}": bulkhead.ErrFull,
		} {
			client := &http.Client{Transport: rebound.NewTransport(server.Transport(), parse(t, "defaults: {"+text+"}").Options()...)}
			first, err := client.Get(server.URL)
			require.NoError(t, err)
			began := time.Now()
			_, err = client.Get(server.URL)
			assert.ErrorIs(t, err, want)
			assert.Zero(t, time.Since(began))
			first.Body.Close()
		}
	})
}

func TestKeyHeaderGivesEachValueItsOwnRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := reboundtest.NewMemoryServer()
		defer server.Close()
		transport := rebound.NewTransport(server.Transport(), parse(t, "defaults: {ratelimit: {per_second: 1, key_header: x-tenant}}").Options()...)
		began := time.Now()
		for _, tenant := range []string{"a", "b", "c", "a"} {
			req, err := http.NewRequest(http.MethodGet, server.URL, nil)
			require.NoError(t, err)
			req.Header.Set("X-Tenant", tenant)
			resp, err := transport.RoundTrip(req)
			require.NoError(t, err)
			resp.Body.Close()
		}
		assert.Equal(t, time.Second, time.Since(began))
	})
}
