package config_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/config"
)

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
