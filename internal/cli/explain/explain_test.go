package explain

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/cli/exit"
)

func TestMain(m *testing.M) { clitest.Main(m, NewCommand) }

const shopConfig = `
defaults:
  max_attempts: 3
  backoff: {kind: constant, initial: 5ms}
  status_codes: [429, 502-504]
  attempt_timeout: 2s
routes:
  - name: orders
    match: {path_prefix: /orders}
    endpoints: ["http://127.0.0.1:9001", "http://user:hunter2@127.0.0.1:9002"]
    breaker: {}
    hedge: {delay: 20ms}
  - name: pay
    match: {path_prefix: /pay}
    endpoints: ["http://127.0.0.1:9003"]
    max_attempts: 1
`

// explainText returns the output with each run of spaces and newlines as one space.
func explainText(t *testing.T, file string, args ...string) string {
	t.Helper()
	got := clitest.Run(t, append([]string{"explain", "--config", clitest.TempFile(t, "c.yaml", file)}, args...)...)
	require.Equal(t, 0, got.Code, got.Stderr)
	return strings.Join(strings.Fields(got.Stdout), " ")
}

func TestExplainShowsEveryRouteWithItsLevelsAndTimeline(t *testing.T) {
	sections := strings.Split(explainText(t, shopConfig), "Route ")

	require.Len(t, sections, 3)
	assert.Contains(t, sections[0], "c.yaml is valid.")
	for _, want := range []string{
		"orders (/orders)", "max_attempts defaults 3", "max_retry_after built in 1m0s", "breaker route", "backoff defaults 5ms each time",
		"GET is repeated after a transient failure: its method is idempotent.", "POST is not repeated: its method is not idempotent",
		"1 0s 0s 2s 2 5ms 2.005s 4.005s 3 5ms 4.01s 6.01s Worst case: 6.01s",
	} {
		assert.Contains(t, sections[1], want)
	}
	assert.NotContains(t, sections[1], "hunter2")
	assert.Contains(t, sections[2], "max_attempts route 1")
	assert.Contains(t, sections[2], "GET is not repeated: max_attempts is 1")
}

func TestExplainTrustsAKeyWhereTheGatewayWould(t *testing.T) {
	const file = `routes: [{match: {host: a.test}, endpoints: "http://b.test", trust_idempotency_key: %v}]`
	keyed := []string{"POST", "http://a.test/", "-H", "Idempotency-Key: 7"}

	assert.Regexp(t, `^POST .* trust_idempotency_key route on.* POST is repeated`, explainText(t, fmt.Sprintf(file, true), keyed...))
	assert.Regexp(t, `^Through rebound proxy, .* POST is not repeated.* From a client .* POST is repeated`, explainText(t, fmt.Sprintf(file, false), keyed...))
}

func TestExplainShowsWhereSecretsComeFromAndNeedsNone(t *testing.T) {
	t.Setenv("PRESENT", "hunter2")
	got := explainText(t, `
routes:
  - endpoints: https://a.test
    headers: {A: {env: PRESENT}, B: hunter2, C: null, D: {env: NOT_SET_ANYWHERE}}
    tls: {ca: missing.pem, server_name: b.test}
    preserve_host: true`)

	assert.Contains(t, got, "headers route A from $PRESENT, B set, C removed, D from $NOT_SET_ANYWHERE")
	assert.Regexp(t, `tls route ca \S+missing.pem, server_name b.test .* preserve_host route on`, got)
	assert.Regexp(t, `is valid. Warning: rebound proxy could not serve it here: .*c.yaml:4: .*NOT_SET_ANYWHERE is not set .*c.yaml:5: .*missing.pem`, got)
	assert.NotContains(t, got, "hunter2")
}

func TestExplainSaysWhenTheProxyHasNowhereToSendARequest(t *testing.T) {
	assert.Contains(t, explainText(t, ""), "rebound proxy could not serve it here: no route has endpoints")
	assert.NotContains(t, explainText(t, shopConfig), "could not serve")
}

func TestExplainOneRequest(t *testing.T) {
	for command, want := range map[string]string{
		"post /orders/7":                      `^POST /orders/7 takes route orders .* POST is not repeated: .* Worst case: 2s`,
		"POST /orders -H Idempotency-Key:7":   `POST is not repeated: .* trust_idempotency_key: true.* Worst case: 2s`,
		"/orders/../pay":                      `takes route pay`,
		"GET /nothing":                        `^GET /nothing gets 404`,
		"GET /orders/..%2Fpay":                `gets 400`,
		"GET http://127.0.0.1:9003/pay?key=k": `^GET http://127.0.0.1:9003/pay takes route pay`,
		"GET https://example.com/":            `^GET https://example.com/ is on no route`,
		"GET https://example.com/pay":         `^Through rebound proxy, .* takes route pay .* Worst case: 2s.* From a client .* is on no route .* Worst case: 6.01s`,
	} {
		assert.Regexp(t, want, explainText(t, shopConfig, strings.Fields(command)...), command)
	}
}

func TestExplainSaysWhereARequestReallyGoes(t *testing.T) {
	const file = `
defaults: {attempt_timeout: 10s}
routes:
  - {name: any, match: {host: "*.a.test"}, endpoints: "http://127.0.0.1:9001"}
  - {name: one, match: {host: b.test}, endpoints: "http://127.0.0.1:9002"}
  - {name: tuned, match: {path_prefix: /tuned}, max_attempts: 2}
  - {name: ranked, match: {path_prefix: /r}, endpoints: [{url: "http://c.test", weight: 2}]}
`
	const passesBy = `^Through rebound proxy, .* failover route adaptive .* From a client .* not to the endpoints .* failover its host off`
	for command, want := range map[string]string{
		"/ -H Host:b.test":            `^GET / takes route one`,
		"/tuned":                      `^GET /tuned gets 404 from rebound proxy: it takes route tuned`,
		"http://b.test/":              `^GET http://b.test/ takes route one .* failover route adaptive`,
		"http://b.test:81/":           passesBy,
		"http://c.test/r":             passesBy,
		"http://x.a.test/":            passesBy,
		"http://b.test/ --deadline 5": `Warning: the deadline is shorter than attempt_timeout`,
	} {
		assert.Regexp(t, want, explainText(t, file, strings.Fields(command)...), command)
	}
}

// With Ribbon's 1 s to connect and 1 s to read, one retry on the same server and
// two further servers, the Hystrix timeout has to be 12 s.
func TestExplainHystrixTimeoutMustCoverAllAttempts(t *testing.T) {
	const ribbon = `
routes:
  - endpoints: ["http://a", "http://b", "http://c"]
    failover: {retries_same_server: 1, retries_next_server: 2}
    connect_timeout: 1s
    attempt_timeout: 2s
    backoff: {kind: constant, initial: 0s}
`
	enough := explainText(t, ribbon, "--deadline=12s", "/")
	assert.Contains(t, enough, "Worst case: 12s")
	assert.NotContains(t, enough, "Warning")
	assert.Contains(t, explainText(t, ribbon, "--deadline=11s", "/"),
		"Warning: the deadline is too short: in 11s only 5 of 6 attempts may finish. Raise it to 12s")

	assert.NotContains(t, explainText(t, ribbon+"    max_elapsed: 10s", "/"), "Warning")
	short := explainText(t, ribbon+"    max_elapsed: 5s", "/")
	assert.Contains(t, short, "Warning: max_elapsed is too short: in 5s only 3 of 6 attempts may start. Raise it to 10s")
	assert.Contains(t, short, "Worst case: 7s")
}

func TestExplainTimelines(t *testing.T) {
	for defaults, want := range map[string]string{
		"": `5 800ms to 2.4s 4.5s \+ attempts no limit Worst case: no limit.* up to 4.5s`,
		"backoff: {initial: 1234ms, jitter: 0.1}": ` 2 1.1106s to 1.3574s `,
		"max_elapsed: 1m":                         `Warning: one attempt that hangs`,
		"read_timeout: 1s":                        `Warning: read_timeout covers only the body`,
		"max_attempts: 10000":                     ` 10 5s to 15s .* \.\.\. 10000 `,
		"max_attempts: 99, attempt_timeout: 1s, backoff: {max: none}": `Worst case: over 100 years`,
	} {
		assert.Regexp(t, want, explainText(t, "defaults: {"+defaults+"}"), defaults)
	}
}

func TestExplainFailsOnABadFileOrCommandLine(t *testing.T) {
	bad := clitest.Run(t, "explain", "--config", clitest.TempFile(t, "c.yaml", "defaults:\n  max_atempts: 3\n  attempt_timeout: 2"))
	assert.Equal(t, exit.Failure, bad.Code)
	assert.Empty(t, bad.Stdout)
	assert.Regexp(t, `c.yaml:2: defaults.max_atempts: unknown key; did you mean max_attempts\?\n.*c.yaml:3: .*no unit`, bad.Stderr)

	assert.Equal(t, exit.Usage, clitest.Run(t, "explain").Code)
	for _, args := range []string{"GET", "/orders GET", "-H Idempotency-Key:7", "--deadline=-5s"} {
		got := clitest.Run(t, append([]string{"explain", "--config", clitest.TempFile(t, "c.yaml", "")}, strings.Fields(args)...)...)
		assert.Equal(t, exit.Usage, got.Code, args)
		assert.NotContains(t, got.Stderr, "-X", "explain has no such flag")
	}
}

func TestExplainJudgesOnlyTheFirstOfManyMethods(t *testing.T) {
	got := explainText(t, "routes: [{match: {methods: 'A,B,C,D,E,F,G,H,I,J'}}]")
	assert.Regexp(t, `for the first 9 of its methods .* I is not repeated`, got)
	assert.NotContains(t, got, "J is not repeated")
}

func TestExplainListsTheFailuresAfterWhichAPOSTIsRepeated(t *testing.T) {
	const file = `
defaults: {allow_when: [not_applied, 503]}
routes:
  - match: {path_prefix: /a}
    routes:
      - {match: {path_prefix: /a/own}, allow_when: never_sent}
      - {match: {path_prefix: /a/none}, allow_when: []}
`
	for path, want := range map[string]string{
		"/b": "defaults not_applied, 503", "/a": "defaults not_applied, 503", "/a/own": "route never_sent", "/a/none": "route off",
	} {
		assert.Contains(t, explainText(t, file, "POST", "http://service.test"+path), "allow_when "+want+" ", path)
	}
}
