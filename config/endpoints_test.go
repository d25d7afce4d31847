package config_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
)

const shop = `
defaults:
  max_attempts: 3
  backoff: {kind: constant, initial: 5ms}
  status_codes: [429, 502-504]
  attempt_timeout: 2s
routes:
  - name: orders
    match: {path_prefix: /orders}        # also host, methods
    endpoints: ["http://127.0.0.1:9001", "http://127.0.0.1:9002"]
    breaker: {}                          # on, with its defaults
    hedge: {delay: 20ms}
  - name: pay
    match: {path_prefix: /pay}
    endpoints: ["http://127.0.0.1:9003"]
    max_attempts: 1
`

func TestEndpointsServeOnlyTheRequestsMeantForThem(t *testing.T) {
	for url, want := range map[string][]string{
		"http://orders/orders/7":         {"127.0.0.1:9001/orders/7", "127.0.0.1:9002/orders/7"},
		"http://127.0.0.1:9001/orders/7": {"127.0.0.1:9001/orders/7", "127.0.0.1:9002/orders/7"},
		"http://pay/pay":                 {"127.0.0.1:9003/pay"},
		"http://127.0.0.1:9003/pay":      {"127.0.0.1:9003/pay"},
		"https://other.test/orders/7":    {"other.test/orders/7"},
		"http://127.0.0.1:9004/pay":      {"127.0.0.1:9004/pay", "127.0.0.1:9004/pay", "127.0.0.1:9004/pay"},
	} {
		synctest.Test(t, func(t *testing.T) {
			n := &network{status: map[string]int{"127.0.0.1:9001": -1, "127.0.0.1:9003": 503, "127.0.0.1:9004": 503}}
			seen, err := n.call(rebound.NewTransport(n, parse(t, shop).Options()...), "GET", url)
			require.NoError(t, err)
			assert.Equal(t, want, seen, url)
		})
	}
}

func TestAHostInTheMatchIsTheServicesName(t *testing.T) {
	n := new(network)
	transport := rebound.NewTransport(n, parse(t, `
routes:
  - {match: {host: api.test}, endpoints: "http://a/v1"}
  - {match: {host: "*.wild.test"}, endpoints: "http://b"}
`).Options()...)

	seen, _ := n.call(transport, "GET", "https://api.test/users")
	assert.Equal(t, []string{"a/v1/users"}, seen)
	seen, _ = n.call(transport, "GET", "https://x.wild.test/users")
	assert.Equal(t, []string{"x.wild.test/users"}, seen)
}

func TestWeightsAndPrioritiesHoldFromTheFirstRequest(t *testing.T) {
	n := new(network)
	transport := rebound.NewTransport(n, parse(t, `
routes:
  - name: svc
    endpoints: [{url: "http://reserve", priority: 1}, {url: "http://big", weight: 3}, "http://small"]
`).Options()...)
	counts := map[string]int{}
	for range 8 {
		seen, err := n.call(transport, "GET", "http://svc")
		require.NoError(t, err)
		counts[seen[0]]++
	}
	assert.Equal(t, map[string]int{"big": 6, "small": 2}, counts)
}

func TestAWeightOfZeroDrainsAnEndpoint(t *testing.T) {
	f := parse(t, `routes: [{name: pay, endpoints: [{url: "http://old", weight: 0}, {url: "http://new"}]}]`)
	assert.Contains(t, settings(planFor(t, f, "GET", "http://pay/"))["failover"], "over http://old (draining), http://new")
}

func TestARouteChangesOnePartOfAHealthCheckOrTurnsItOff(t *testing.T) {
	f := parse(t, `
defaults: {failover: {health_check: {path: /up, every: 5s}}}
routes:
  - {name: often, match: {path_prefix: /a}, dns: {url: "http://a"}, failover: {health_check: {every: 1s}}}
  - {name: never, match: {path_prefix: /b}, dns: {url: "http://b"}, failover: {health_check: off}}`)
	assert.Contains(t, settings(planFor(t, f, "GET", "http://often/a"))["failover"], "resolved every 30s; checks /up every 1s")
	assert.NotContains(t, settings(planFor(t, f, "GET", "http://never/b"))["failover"], "checks")
}

func TestRetryCountsSetTheAttemptsUnlessALaterLevelDoes(t *testing.T) {
	f := parse(t, `
defaults: {failover: {retries_same_server: 3, retries_next_server: 3}}
routes:
  - {name: a, match: {host: a}, endpoints: "http://x"}
  - {name: b, match: {host: b}, endpoints: "http://x", max_attempts: 2}
  - {name: c, match: {host: c}, endpoints: "http://x", failover: {retries_same_server: 0, retries_next_server: 0}}
`)
	for host, want := range map[string]int{"a": 16, "b": 2, "c": 1, "other": 5} {
		assert.Equal(t, want, planFor(t, f, "GET", "http://"+host).MaxAttempts, host)
	}
}

func TestAnEndpointsPasswordAndPathMayHoldCommas(t *testing.T) {
	file := parse(t, "routes: [{name: s, endpoints: 'http://u:1,2*@a/x,y,http://b, http://c,'}]")
	assert.Contains(t, settings(planFor(t, file, "GET", "http://s/"))["failover"], "over http://a/x,y, http://b, http://c;")
}

func TestARequestToAWeightedEndpointKeepsTheSettingsOfItsRoute(t *testing.T) {
	file := parse(t, `
defaults: {allow_methods: POST}
routes: [{name: pay, max_attempts: 1, endpoints: [{url: "http://a", weight: 3}, "http://b"]}]`)
	plan := planFor(t, file, "POST", "http://b/pay")
	assert.Equal(t, "pay", plan.Route)
	assert.Equal(t, 1, plan.MaxAttempts)
	assert.Empty(t, plan.Guards)
}
