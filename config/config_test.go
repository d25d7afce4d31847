package config_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/breaker"
	"github.com/rebound/rebound/bulkhead"
	"github.com/rebound/rebound/config"
	"github.com/rebound/rebound/ratelimit"
	"github.com/rebound/rebound/reboundtest"
)

func parse(t *testing.T, text string) *config.File {
	t.Helper()
	f, err := config.Parse("test.yaml", []byte(text))
	require.NoError(t, err)
	return f
}

func planFor(t *testing.T, f *config.File, method, url string) rebound.Plan {
	t.Helper()
	plan, err := rebound.NewTransport(nil, f.Options()...).Explain(httptest.NewRequest(method, url, nil))
	require.NoError(t, err)
	return plan
}

func settings(plan rebound.Plan) map[string]string {
	values := map[string]string{}
	for _, s := range plan.Settings {
		values[s.Name] = s.Value
	}
	return values
}

// A network stands for every host, and answers with the status set for it or 200.
// A negative status is a refused connection.
type network struct {
	status map[string]int
	seen   []string
}

func (n *network) RoundTrip(req *http.Request) (*http.Response, error) {
	n.seen = append(n.seen, req.URL.Host+req.URL.Path)
	if n.status[req.URL.Host] < 0 {
		return nil, &net.OpError{Op: "dial", Err: errors.New("refused")}
	}
	return &http.Response{StatusCode: cmp.Or(n.status[req.URL.Host], 200), Header: http.Header{}, Body: http.NoBody, Request: req}, nil
}

// call returns where the attempts of one call went.
func (n *network) call(transport http.RoundTripper, method, url string) ([]string, error) {
	n.seen = nil
	req, err := http.NewRequest(method, url, nil)
	if err == nil {
		_, err = transport.RoundTrip(req)
	}
	return n.seen, err
}

func TestTheExampleIsValidAndShowsEverySetting(t *testing.T) {
	f, err := config.Load("example.yaml")
	require.NoError(t, err)
	require.NoError(t, rebound.Check(f.Options()...))

	unset := map[string]bool{}
	plans := rebound.NewTransport(nil, f.Options()...).Plans()
	for _, s := range plans[0].Settings {
		unset[s.Name] = true
	}
	for _, plan := range plans {
		for _, s := range plan.Settings {
			if s.Level != "default" {
				delete(unset, s.Name)
			}
		}
	}
	assert.Equal(t, map[string]bool{"strategy": true, "trace": true}, unset, "only what is not data has no key")
}

func TestTheExampleTellsTheTruthAboutBuiltInValues(t *testing.T) {
	example, err := config.Load("example.yaml")
	require.NoError(t, err)
	itsOwnChoices := parse(t, "defaults: {connect_timeout: 2s, attempt_timeout: 10s, allow_when: never_sent, breaker: on}")

	assert.Equal(t, settings(planFor(t, itsOwnChoices, "GET", "http://a/")), settings(planFor(t, example, "GET", "http://a/")))
}

func TestBlocksStartFromTheLibrarysDefaults(t *testing.T) {
	builtIn := planFor(t, parse(t, ""), "GET", "http://a/")
	named := planFor(t, parse(t, "defaults: {body_buffer: {}, budget: {}, backoff: {}}"), "GET", "http://a/")

	assert.Equal(t, settings(builtIn), settings(named))
	for _, retry := range []int{1, 2, 30} {
		var sums [2]time.Duration
		for range 20_000 {
			sums[0] += builtIn.Backoff(retry)
			sums[1] += named.Backoff(retry)
		}
		assert.InEpsilon(t, sums[0], sums[1], 0.03)
	}
}

func TestEachKeySetsItsOption(t *testing.T) {
	for text, want := range map[string]string{
		"max_attempts: 08":                       "8",
		"max_attempts: '3'":                      "3",
		"max_elapsed: 1m 30s":                    "1m30s",
		"max_retry_after: 0":                     "0s",
		"connect_timeout: 250 ms":                "250ms",
		"attempt_timeout: 1.5S":                  "1.5s",
		"read_timeout: off":                      "none",
		"status_codes: [429, 502-504]":           "429, 502-504",
		"status_codes: '404, 418,502, ,'":        "404, 418, 502",
		"status_codes: 5XX":                      "500-599",
		"status_codes: []":                       "none",
		"allow_methods: [post, Patch]":           "POST, PATCH",
		"allow_methods: post, patch":             "POST, PATCH",
		"allow_when: [never_sent, 4xx]":          "on",
		"idempotency_keys: Yes":                  "on",
		"resume: false":                          "off",
		"body_buffer: {memory: 64 KiB}":          "64KiB in memory, 1GiB in all",
		"body_buffer: off":                       "0B in memory, 0B in all",
		"buffered_response: 2MiB":                "2MiB",
		"budget: {burst: 5, per_second: 0.5}":    "5 tokens per host, 0.5 more per second",
		"budget: off":                            "off",
		"fallback: {status: 200, body: 'stale'}": "on",
	} {
		key, _, _ := strings.Cut(text, ":")
		for _, file := range []string{"defaults:\n  " + text, "routes:\n- " + text} {
			assert.Equal(t, want, settings(planFor(t, parse(t, file), "GET", "http://a/"))[key], file)
		}
	}
}

func TestBackoffKinds(t *testing.T) {
	for text, want := range map[string][]time.Duration{
		"{kind: constant, initial: 5ms}":                       {5, 5, 5},
		"{initial: 2s, factor: 2, jitter: 0}":                  {2000, 4000, 8000, 10_000},
		"{initial: 20s, max: none, jitter: 0}":                 {20_000, 40_000},
		"{step: 100ms, initial: 500ms, kind: Linear}":          {500, 600, 700},
		"{kind: linear, initial: 10ms}":                        {10, 20, 30},
		"{kind: fibonacci, initial: 1ms, max: 6ms}":            {1, 1, 2, 3, 5, 6},
		"{kind: uniform, initial: 30ms, max: 30ms, jitter: 0}": {30, 30},
	} {
		backoff := planFor(t, parse(t, "defaults: {backoff: "+text+"}"), "GET", "http://a/").Backoff
		for i, ms := range want {
			assert.Equal(t, ms*time.Millisecond, backoff(i+1), text)
		}
	}
}

func TestARouteChangesOnlyWhatItNames(t *testing.T) {
	f := parse(t, `
routes:
  - match: {host: tuned}
    backoff: {initial: 7ms}
    budget: {burst: 9}
    allow_methods: [PATCH]
  - match: {host: bare}
    breaker: off
    hedge: false
    allow_methods: []
defaults:
  backoff: {kind: constant, initial: 5ms}
  budget: {per_second: 2}
  allow_methods: [POST]
  breaker: on
  hedge: {}
  bulkhead: {}
`)
	tuned, bare := planFor(t, f, "POST", "http://tuned/"), planFor(t, f, "POST", "http://bare/")

	assert.Equal(t, 7*time.Millisecond, tuned.Backoff(3))
	assert.Subset(t, settings(tuned), map[string]string{"budget": "9 tokens per host, 2 more per second", "allow_methods": "PATCH"})
	assert.Len(t, tuned.Guards, 3)
	assert.Equal(t, 5*time.Millisecond, bare.Backoff(3))
	assert.False(t, bare.Repeatable)
	require.Len(t, bare.Guards, 1, "a route turns off a guard that the defaults turned on")
	assert.Equal(t, rebound.StageBulkhead, bare.Guards[0].Stage())
}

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

func TestAllowWhenRepeatsAPostOnlyAfterTheNamedFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := &network{status: map[string]int{"limited": 429, "broken": 503}}
		transport := rebound.NewTransport(n, parse(t, "defaults: {max_attempts: 2, allow_when: [never_sent, 429]}").Options()...)
		for host, want := range map[string]int{"limited": 2, "broken": 1} {
			seen, _ := n.call(transport, "POST", "http://"+host)
			assert.Len(t, seen, want, host)
		}
	})
}

func TestAFallbackAnswersForAFailedCall(t *testing.T) {
	f := parse(t, `
defaults: {max_attempts: 1, fallback: {body: sorry, headers: {content-type: text/plain}}}
routes: [{match: {path_prefix: /ok}, fallback: {status: 200}}]`)
	client := &http.Client{Transport: rebound.NewTransport(&network{status: map[string]int{"down": -1}}, f.Options()...)}
	for path, want := range map[string]int{"/": 503, "/ok": 200} {
		resp, err := client.Get("http://down" + path)
		require.NoError(t, err)
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Equal(t, want, resp.StatusCode)
		assert.Equal(t, "sorry", string(body))
		assert.Equal(t, "text/plain", resp.Header.Get("Content-Type"))
	}
}

func TestAllowWhenTakesJustTheStatusesThatTheLibraryRetries(t *testing.T) {
	builtIn, err := rebound.ParseStatusCodes(settings(planFor(t, parse(t, ""), "GET", "http://a/"))["status_codes"])
	require.NoError(t, err)
	for code := 400; code < 600; code++ {
		_, err := config.Parse("f", fmt.Appendf(nil, "defaults: {allow_when: %d}", code))
		assert.Equal(t, slices.Contains(builtIn, code), err == nil, code)
	}
	parse(t, "defaults: {status_codes: 401}\nroutes: [{allow_when: 401}]")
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
