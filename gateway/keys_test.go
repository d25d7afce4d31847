package gateway_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/gateway"
	"github.com/rebound/rebound/reboundtest"
)

func TestAPostIsSentNoMoreOftenThanItsRouteAllows(t *testing.T) {
	const key, olderKey = "Idempotency-Key", "X-Idempotency-Key"
	for _, tc := range []struct {
		route, header, value string
		want                 int
	}{
		{"", "Other", "k", 1},
		{"", key, "k", 1},
		{"", olderKey, "k", 1},
		{"trust_idempotency_key: true", key, "k", 2},
		{"trust_idempotency_key: true", olderKey, "k", 2},
		{"trust_idempotency_key: true", key, "", 1},
		{"trust_idempotency_key: true", "Other", "k", 1},
		{"trust_idempotency_key: true, routes: [{match: {methods: [POST]}, max_attempts: 1}]", key, "k", 1},
		{"routes: [{match: {methods: [POST]}, trust_idempotency_key: true}]", key, "k", 2},
		{"idempotency_keys: true", key, "k", 2},
		{"allow_methods: [POST]", key, "k", 2},
	} {
		for _, body := range []string{"", "pay"} {
			endpoint := scripted(t, reboundtest.Step{}, reboundtest.Step{Reset: true})
			g := start(t, oneRoute(t, endpoint.URL, "max_attempts: 2, "+tc.route), gateway.Config{})
			g.get(t, "/") // net/http resends only on a connection that it has used before

			resp := g.open(t, "POST", "/", strings.NewReader(body), tc.header, tc.value)

			assert.Equal(t, 502, resp.StatusCode)
			posts := endpoint.Requests()[1:]
			assert.Len(t, posts, tc.want, "%v, body %q", tc, body)
			for _, post := range posts {
				assert.Equal(t, tc.value, post.Header.Get(tc.header))
			}
		}
	}
}

func TestAKeyThatIsNotTrustedEarnsNoHedge(t *testing.T) {
	t.Parallel()
	for route, want := range map[string]int{"": 1, "trust_idempotency_key: true": 2} {
		delay := map[int]time.Duration{1: 500 * time.Millisecond, 2: time.Hour}[want] // a hedge may be slow to arrive
		endpoint := scripted(t, reboundtest.Step{Delay: delay}, reboundtest.Step{})
		g := start(t, oneRoute(t, endpoint.URL, "hedge: {delay: 1ms, writes: true}, "+route), gateway.Config{})

		g.open(t, "POST", "/", nil, "Idempotency-Key", "k")

		assert.Len(t, endpoint.Requests(), want)
	}
}

func TestARouteThatMakesKeysRepeatsNoPostWithoutOne(t *testing.T) {
	for want, header := range map[string][]string{
		`^[0-9a-f-]{36}$`: nil,
		`^[^ ]{36}$`:      {"Idempotency-Key", " "},
		`^own$`:           {"Idempotency-Key", "own", "X-Idempotency-Key", "older"},
		`^older$`:         {"X-Idempotency-Key", "older"},
	} {
		endpoint := scripted(t, reboundtest.Step{Status: http.StatusServiceUnavailable}, reboundtest.Step{})
		g := start(t, oneRoute(t, endpoint.URL, "idempotency_keys: true"), gateway.Config{})

		g.open(t, "POST", "/", strings.NewReader("pay"), header...)

		seen := endpoint.Requests()
		require.Len(t, seen, 2)
		assert.Regexp(t, want, seen[0].Header.Get("Idempotency-Key"))
		assert.Equal(t, seen[0].Header, seen[1].Header)
	}
}
