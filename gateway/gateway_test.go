package gateway_test

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/gateway"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/reboundtest"
)

// named starts an upstream that answers with its name and the URI that it got.
func named(t *testing.T, name string) string {
	return upstream(t, func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, name, " ", req.RequestURI) })
}

func TestARequestIsRoutedOnThePathThatIsSentOn(t *testing.T) {
	g := start(t, file(t, `
routes:
  - {match: {host: api.test}, endpoints: %q}
  - {match: {path_prefix: /orders/private}}
  - {match: {path_prefix: /orders}, endpoints: %q}
  - {name: Café, match: {path_prefix: /v1/café/}, endpoints: %q, strip_prefix: true,
     routes: [{match: {path_prefix: /v1/café/menu}, max_attempts: 1}]}
`, named(t, "api"), named(t, "orders"), named(t, "cafe")+"/base"), gateway.Config{})

	for target, want := range map[string]string{
		"/orders":                     "orders /orders",
		"/orders/7/?a=1;b=%zz":        "orders /orders/7/?a=1;b=%zz",
		"/orders/.well-known":         "orders /orders/.well-known",
		"/orders/a%2Fb":               "orders /orders/a%2Fb",
		"/orders/a%2Fb/x|y":           "orders /orders/a%2Fb/x%7Cy",
		"/orders/7;v=2":               "orders /orders/7;v=2",
		"//x/../orders/./7/%2e%2E/8":  "orders /orders/8",
		"/../orders/7/..":             "orders /orders/",
		"/v1/caf%C3%A9":               "cafe /base/",
		"/v1/caf%C3%A9/menu/7":        "cafe /base/menu/7",
		"/v1/caf%c3%a9/a%2Fb?":        "cafe /base/a%2Fb?",
		"/v%31/caf%C3%A9/x/../y%20z":  "cafe /base/y%20z",
		"http://api.test":             "api /",
		"http://u:p@API.test:1/a/../": "api /",
		"/orders-old":                 "Not Found\n",
		"/orders/../admin":            "Not Found\n",
		"/orders/%2e%2e/admin":        "Not Found\n",
		"/orders//private":            "Not Found\n",
		"/orders/%70rivate/x":         "Not Found\n",
		"/orders/..%2Fadmin":          "Bad Request\n",
		"/orders/..%5Cadmin":          "Bad Request\n",
		"/orders/..;/admin":           "Bad Request\n",
		"/orders%2F7":                 "Bad Request\n",
		"/orders/private%2Fx":         "Bad Request\n",
		"/orders/private;x":           "Bad Request\n",
		"*":                           "Bad Request\n",
		"orders:7":                    "Bad Request\n",
	} {
		resp := g.raw(t, "GET "+target+" HTTP/1.1\r\nHost: gateway\r\n\r\n")
		assert.Equal(t, want, readAll(t, resp.Body), target)
	}
	assert.Equal(t, "api /orders", readAll(t, g.raw(t, "GET /orders HTTP/1.1\r\nHost: api.test:8080\r\n\r\n").Body))
}

func TestOnlyConfiguredEndpointsAreReached(t *testing.T) {
	endpoint, bystander := scripted(t), scripted(t)
	other := strings.TrimPrefix(bystander.URL, "http://")
	g := start(t, oneRoute(t, endpoint.URL, ""), gateway.Config{})

	for head, want := range map[string]int{
		"GET http://" + other + "/ HTTP/1.1\r\nHost: " + other: 200,
		"GET / HTTP/1.1\r\nHost: " + other:                     200,
		"GET //" + other + "/ HTTP/1.1\r\nHost: a":             200,
		"GET /@" + other + " HTTP/1.0":                         200,
		"CONNECT " + other + " HTTP/1.1\r\nHost: " + other:     405,
	} {
		assert.Equal(t, want, g.raw(t, head+"\r\n\r\n").StatusCode, head)
	}
	assert.Empty(t, bystander.Requests())
	for _, req := range endpoint.Requests() {
		assert.Equal(t, endpoint.URL, "http://"+req.Host)
	}
}

func TestForwardedHeadersAreSetAndNothingElseIsAdded(t *testing.T) {
	endpoint := scripted(t)
	g := start(t, oneRoute(t, endpoint.URL, ""), gateway.Config{})

	g.raw(t, "GET / HTTP/1.1\r\nHost: shop.test\r\nAuthorization: Bearer t\r\n"+
		"Forwarded: for=a\r\nX-Forwarded-For: a\r\nX-Forwarded-Port: 1\r\nX-Forwarded-Proto: https\r\nX-Real-IP: a\r\nX_Forwarded_For: a\r\n"+
		"Connection: Upgrade, HTTP2-Settings, X-Forwarded-Host\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n\r\n")

	assert.Equal(t, http.Header{
		"Authorization":     {"Bearer t"},
		"X-Forwarded-For":   {"127.0.0.1"},
		"X-Forwarded-Host":  {"shop.test"},
		"X-Forwarded-Proto": {"http"},
	}, endpoint.Requests()[0].Header)
}

func TestZuulTheRoutesRetrySettingWinsEitherWay(t *testing.T) {
	for _, tc := range []struct{ global, route int }{{1, 3}, {3, 1}} {
		own, inherits := scripted(t, reboundtest.Step{Status: 503}), scripted(t, reboundtest.Step{Status: 503})
		g := start(t, file(t, `
defaults: {max_attempts: %d, backoff: {initial: 0s}}
routes:
  - {match: {path_prefix: /own}, endpoints: %q, max_attempts: %d}
  - {endpoints: %q}
`, tc.global, own.URL, tc.route, inherits.URL), gateway.Config{})

		g.get(t, "/own")
		g.get(t, "/other")

		assert.Len(t, own.Requests(), tc.route)
		assert.Len(t, inherits.Requests(), tc.global)
	}
}

func TestZuulBodiesAreReplayedButNotBufferedWithoutLimit(t *testing.T) {
	for size, attempts := range map[int]int{512 << 10: 2, 4 << 20: 1} {
		endpoint := scripted(t, reboundtest.Step{Status: 503}, reboundtest.Step{})
		g := start(t, oneRoute(t, endpoint.URL, "body_buffer: {memory: 64KiB, total: 1MiB}"), gateway.Config{})

		g.open(t, "PUT", "/", io.MultiReader(strings.NewReader(strings.Repeat("x", size))))

		require.Len(t, endpoint.Requests(), attempts)
		for _, req := range endpoint.Requests() {
			assert.True(t, req.Complete)
			assert.EqualValues(t, size, req.Size)
		}
	}
}

func TestADeadEndpointCostsNoRequest(t *testing.T) {
	g := start(t, file(t, `
defaults:
  max_attempts: 3
  backoff: {kind: constant, initial: 5ms}
  status_codes: [429, 502-504]
  attempt_timeout: 20s
routes:
  - name: orders
    match: {path_prefix: /orders}
    endpoints: ["http://%s", %q]
    breaker: {}
    hedge: {delay: 20ms}
`, testenv.FreeAddr(t), named(t, "alive")), gateway.Config{})

	for range 10 {
		_, body := g.get(t, "/orders/7")
		assert.Equal(t, "alive /orders/7", body)
	}
}

func TestTheUpstreamsLastResponsePassesThroughWithOnlyAdviceAdded(t *testing.T) {
	endpoint := scripted(t, reboundtest.Step{Status: 502, Body: "first"}, reboundtest.Step{
		Status: 503, Body: "<html>not really gzip",
		Header: http.Header{"Content-Encoding": {"gzip"}, "Content-Type": nil, "Set-Cookie": {"a=1", "b=2"}},
	})
	g := start(t, oneRoute(t, endpoint.URL, "max_attempts: 2"), gateway.Config{})

	resp := g.open(t, "GET", "/?token=hunter2", nil)

	assert.Equal(t, 503, resp.StatusCode)
	assert.Equal(t, "<html>not really gzip", readAll(t, resp.Body))
	resp.Header.Del("Date")
	assert.Equal(t, http.Header{"Content-Encoding": {"gzip"}, "Content-Length": {"21"}, "Set-Cookie": {"a=1", "b=2"}, "X-Should-Retry": {"false"}}, resp.Header)
	g.awaitLog(t, `msg=request client=127\S+ method=GET host=\S+ path=/ status=503 bytes=21 duration=\S+ route=only attempts=2 endpoint=\S+\n`)
	assert.NotContains(t, g.log.String(), "hunter2")
}

func TestTheGatewaysOwnAnswersTellOnlyTheirStatus(t *testing.T) {
	slow := scripted(t, reboundtest.Step{Delay: time.Hour})
	held := scripted(t, reboundtest.Step{Body: strings.Repeat("x", 1<<16), CutAfter: 1 << 15, Stall: true})
	untrusted := reboundtest.NewHTTP2Server()
	t.Cleanup(untrusted.Close)
	g := start(t, file(t, `
defaults: {max_attempts: 2, backoff: {initial: 0s}}
routes:
  - {match: {path_prefix: /down}, endpoints: "http://%s"}
  - {match: {path_prefix: /tls}, endpoints: %q}
  - {match: {path_prefix: /slow}, endpoints: %q, attempt_timeout: 20ms}
  - {match: {path_prefix: /open}, endpoints: %q, breaker: {min_calls: 2, open_for: 1h}}
  - {match: {path_prefix: /limited}, endpoints: %q, ratelimit: {per_second: 0.001, max_wait: 0s}}
  - {match: {path_prefix: /full}, endpoints: %q, bulkhead: {max_in_flight: 1, max_queue: 0}}
`, testenv.FreeAddr(t), untrusted.URL, slow.URL, scripted(t, reboundtest.Step{Status: 502}).URL, scripted(t).URL, held.URL), gateway.Config{})

	for path, want := range map[string]struct {
		status     int
		retryAfter string
	}{
		"/none": {404, `^$`}, "/down": {502, `^$`}, "/tls": {502, `^$`}, "/slow": {504, `^$`},
		"/open": {503, `^3[56]\d\d$`}, "/limited": {429, `^(1000|9\d\d)$`}, "/full": {503, `^\d+$`},
	} {
		g.open(t, "GET", path, nil) // trips or fills the guard
		resp := g.open(t, "GET", path, nil)

		assert.Equal(t, want.status, resp.StatusCode, path)
		assert.Regexp(t, want.retryAfter, resp.Header.Get("Retry-After"), path)
		assert.Equal(t, http.StatusText(want.status)+"\n", readAll(t, resp.Body))
	}
}

func TestARefusedPostKeepsItsConnection(t *testing.T) {
	g := start(t, oneRoute(t, "http://"+testenv.FreeAddr(t), ""), gateway.Config{})

	_, in := g.dial(t, strings.Repeat("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi", 2))

	for range 2 {
		resp, err := http.ReadResponse(in, nil)
		require.NoError(t, err)
		assert.Equal(t, "Bad Gateway\n", readAll(t, resp.Body))
	}
}

func TestLocationsAreRightForTheClient(t *testing.T) {
	endpoint := upstream(t, func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Location", strings.ReplaceAll(req.Header.Get("To"), "SELF", req.Host))
		w.WriteHeader(http.StatusFound)
	})
	g := start(t, file(t, `
routes:
  - {match: {path_prefix: /app}, endpoints: %[1]q, strip_prefix: true}
  - {match: {path_prefix: /based}, endpoints: "%[1]s/v1", strip_prefix: true}
  - {endpoints: %[1]q}
`, endpoint), gateway.Config{})

	for _, tc := range [][3]string{
		{"/app/x", "/login?next=1", "/app/login?next=1"},
		{"/app/x", "http://SELF/login", "/app/login"},
		{"/app/x", "login", "login"},
		{"/app/x", "https://sso.test/login", "https://sso.test/login"},
		{"/app/x", "//sso.test/login", "//sso.test/login"},
		{"/based/x", "/v1/login", "/based/login"},
		{"/x", "http://SELF/login", "/login"},
	} {
		assert.Equal(t, tc[2], g.open(t, "GET", tc[0], nil, "To", tc[1]).Header.Get("Location"), tc)
	}
}

func TestOptionsInCodeApplyBeneathTheFile(t *testing.T) {
	endpoint := scripted(t, reboundtest.Step{Status: 503})
	sign := func(req *http.Request, _ rebound.Attempt) error {
		req.Header.Set("Signature", "s")
		return nil
	}
	g := start(t, oneRoute(t, endpoint.URL, "max_attempts: 2"),
		gateway.Config{Options: []rebound.Option{rebound.WithMaxAttempts(9), rebound.WithBeforeAttempt(sign)}})

	g.get(t, "/")

	require.Len(t, endpoint.Requests(), 2)
	assert.Equal(t, "s", endpoint.Requests()[1].Header.Get("Signature"))
}

func TestNewRejectsWhatCannotWork(t *testing.T) {
	_, err := gateway.New(file(t, "routes: [{max_attempts: 2}]"), gateway.Config{})
	assert.ErrorContains(t, err, "no route has endpoints")
	_, err = gateway.New(oneRoute(t, "http://a", ""), gateway.Config{Options: []rebound.Option{rebound.WithMaxAttempts(0)}})
	assert.ErrorContains(t, err, "WithMaxAttempts")
	_, err = gateway.New(oneRoute(t, "http://a", ""), gateway.Config{DrainTimeout: -1})
	assert.ErrorContains(t, err, "DrainTimeout")
	_, err = gateway.New(oneRoute(t, "http://a", ""), gateway.Config{TrustedProxies: make([]netip.Prefix, 1)})
	assert.ErrorContains(t, err, "TrustedProxies")
}
