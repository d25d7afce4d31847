package gateway_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/gateway"
	"github.com/rebound/rebound/internal/testdns"
	"github.com/rebound/rebound/reboundtest"
)

func trusting(networks ...string) (cfg gateway.Config) {
	for _, n := range networks {
		cfg.TrustedProxies = append(cfg.TrustedProxies, netip.MustParsePrefix(n))
	}
	return cfg
}

func TestOnlyTheXForwardedOfATrustedProxyIsKept(t *testing.T) {
	for network, want := range map[string]http.Header{
		"127.0.0.0/8": {
			"X-Forwarded-For": {"192.0.2.1, 192.0.2.2, 127.0.0.1"}, "X-Forwarded-Host": {"shop.test"},
			"X-Forwarded-Proto": {"https"}, "X-Forwarded-Port": {"443"},
		},
		"10.0.0.0/8": {"X-Forwarded-For": {"127.0.0.1"}, "X-Forwarded-Host": {"shop.test"}, "X-Forwarded-Proto": {"http"}},
	} {
		endpoint := scripted(t)
		g := start(t, oneRoute(t, endpoint.URL, ""), trusting(network))

		g.raw(t, "GET / HTTP/1.1\r\nHost: shop.test\r\nX-Forwarded-For: 192.0.2.1\r\nx-forwarded-for: 192.0.2.2\r\n"+
			"X-Forwarded-Proto: https\r\nX-Forwarded-Port: 443\r\nX-Forwarded-Host:\r\n"+
			"Forwarded: for=a\r\nX-Real-IP: a\r\nX_Forwarded_Proto: a\r\nX-Forwarded-Client_Cert: a\r\nX-Original-URL: /a\r\n\r\n")

		assert.Equal(t, want, endpoint.Requests()[0].Header, network)
	}
}

func TestTheClientIsTheFirstStrangerFromTheRight(t *testing.T) {
	endpoint := scripted(t)
	g := start(t, oneRoute(t, endpoint.URL, ""), trusting("10.0.0.0/8", "::ffff:172.16.0.0/108", "fe80::/10"))

	for i, tc := range []struct{ peer, claim, passedOn, logged string }{
		{"10.0.0.1:9", "192.0.2.1", "192.0.2.1, 10.0.0.1", "192.0.2.1 via=10.0.0.1:9"},
		{"10.0.0.1:9", "10.6.6.6, 192.0.2.1:80,10.0.0.2", "10.6.6.6, 192.0.2.1:80,10.0.0.2, 10.0.0.1", "192.0.2.1 via=10.0.0.1:9"},
		{"10.0.0.1:9", "192.0.2.1, unknown", "192.0.2.1, unknown, 10.0.0.1", "10.0.0.1:9"},
		{"10.0.0.1:9", "", "10.0.0.1", "10.0.0.1:9"},
		{"[::ffff:10.0.0.1]:9", "[2001:db8::1]", "[2001:db8::1], 10.0.0.1", "2001:db8::1 via=[::ffff:10.0.0.1]:9"},
		{"172.16.0.1:9", "::ffff:192.0.2.1", "::ffff:192.0.2.1, 172.16.0.1", "192.0.2.1 via=172.16.0.1:9"},
		{"[fe80::1%eth0]:9", "192.0.2.1", "192.0.2.1, fe80::1", "192.0.2.1 via=[fe80::1%eth0]:9"},
		{"192.0.2.9:9", "10.0.0.1", "192.0.2.9", "192.0.2.9:9"},
		{"@", "192.0.2.1", "", "@"},
	} {
		req := httptest.NewRequest("GET", fmt.Sprint("/", i), nil)
		req.RemoteAddr = tc.peer
		req.Header.Set("X-Forwarded-For", tc.claim)

		g.ServeHTTP(httptest.NewRecorder(), req)

		assert.Equal(t, tc.passedOn, endpoint.Requests()[i].Header.Get("X-Forwarded-For"))
		assert.Contains(t, g.log.String(), fmt.Sprintf("client=%s method=GET host=example.com path=/%d ", tc.logged, i))
	}
}

func TestAPreservedHostGoesWithEveryAttempt(t *testing.T) {
	for _, host := range []string{"shop.test:8443", "only"} { // the second is the route's own name
		cut := reboundtest.Step{Body: "all of it", CutAfter: 3, Header: http.Header{"Etag": {`"1"`}}}
		whole := reboundtest.Step{Body: cut.Body, Header: cut.Header}
		failing, cutting := scripted(t, reboundtest.Step{Status: 503}), scripted(t, cut, whole)
		g := start(t, file(t, "routes: [{name: only, preserve_host: true, backoff: {initial: 0s}, endpoints: [%q, {url: %q, priority: 1}]}]",
			failing.URL, cutting.URL), gateway.Config{})

		assert.Equal(t, "all of it", readAll(t, g.raw(t, "GET / HTTP/1.1\r\nHost: "+host+"\r\n\r\n").Body))

		require.NotEmpty(t, failing.Requests())
		require.Len(t, cutting.Requests(), 2)
		for _, req := range append(failing.Requests(), cutting.Requests()...) {
			assert.Equal(t, host, req.Host)
		}
	}
}

func TestAPreservedHostIsNeitherTheTLSNameNorAHostOfItsOwn(t *testing.T) {
	endpoint := reboundtest.NewHTTP2Server()
	t.Cleanup(endpoint.Close)
	g := start(t, oneRoute(t, endpoint.URL, "preserve_host: true"), gateway.Config{TLS: endpoint.Transport().TLSClientConfig})

	for _, head := range []string{"POST / HTTP/1.1\r\nHost: a.test", "GET / HTTP/1.1\r\nHost: b.test", "GET / HTTP/1.0"} {
		assert.Equal(t, 200, g.raw(t, head+"\r\n\r\n").StatusCode)
	}

	for i, want := range []string{"a.test", "b.test", strings.TrimPrefix(endpoint.URL, "https://")} {
		assert.Equal(t, want, endpoint.Requests()[i].Host)
		assert.Equal(t, endpoint.Requests()[0].RemoteAddr, endpoint.Requests()[i].RemoteAddr)
	}
}

func TestAMalformedHostIsNotPreserved(t *testing.T) {
	endpoint := scripted(t)
	g := start(t, oneRoute(t, endpoint.URL, "preserve_host: true"), gateway.Config{})
	req, answer := httptest.NewRequest("GET", "/", nil), httptest.NewRecorder()
	req.Host = "a b"

	g.ServeHTTP(answer, req)

	assert.Equal(t, 400, answer.Code)
	assert.Empty(t, endpoint.Requests())
}

func TestAnEndpointFromDNSIsCalledByItsName(t *testing.T) {
	usual := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = usual })
	net.DefaultResolver = testdns.Addresses(func() []string { return []string{"127.0.0.1"} })
	endpoint := scripted(t)
	named := strings.Replace(endpoint.URL, "127.0.0.1", "orders.test", 1)
	g := start(t, file(t, "routes: [{dns: {url: %q}}]", named), gateway.Config{})

	g.get(t, "/")

	require.Len(t, endpoint.Requests(), 1)
	assert.Equal(t, named, "http://"+endpoint.Requests()[0].Host)
}

func TestARedirectToAPreservedHostLeadsBackThroughItsRoute(t *testing.T) {
	endpoint := upstream(t, func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Location", req.Header.Get("To"))
		w.WriteHeader(http.StatusFound)
	})
	for _, c := range []struct {
		base     string
		strip    bool
		to, want string
	}{
		{"", true, "https://Shop.test/a%2Fb?c#d", "https://Shop.test/app/a%2Fb?c#d"},
		{"", true, "//shop.test", "//shop.test/app"},
		{"", true, "https://sso.test/login", "https://sso.test/login"},
		{"", true, "login", "login"},
		{"/v1", true, "https://shop.test/v1/login?a", "https://shop.test/app/login?a"},
		{"/v1", true, "https://shop.test/v1", "https://shop.test/app"},
		{"/v1", true, "/v1/login", "/app/login"},
		{"/v1", true, "https://shop.test/v10/login", "https://shop.test/v10/login"},
		{"/v%2F1/", false, "https://shop.test/v%2F1/app/login", "https://shop.test/app/login"},
	} {
		f := oneRoute(t, endpoint+c.base, fmt.Sprint("match: {path_prefix: /app}, preserve_host: true, strip_prefix: ", c.strip))
		g, err := gateway.New(f, gateway.Config{}) // with no access log, which also asks who answered
		require.NoError(t, err)
		for _, path := range []string{"/app", "/app/", "/app/v1/%41%2F"} {
			req, w := httptest.NewRequest(http.MethodGet, "http://shop.test"+path, nil), httptest.NewRecorder()
			req.Header.Set("To", c.to)
			g.ServeHTTP(w, req)
			assert.Equal(t, c.want, w.Header().Get("Location"), "%s under %q", path, c.base)
		}
		g.Close()
	}
}
