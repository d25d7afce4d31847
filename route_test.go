package rebound_test

import (
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/guardtest"
)

func poolFor(service, endpoint string) rebound.Option {
	return rebound.WithGuard(guardtest.Must(failover.New(failover.Config{Service: service, Endpoints: []string{"http://" + endpoint}})))
}

func TestAPlaceholderMatchesOneSegment(t *testing.T) {
	export := rebound.Route{PathPrefix: "/orders/{id}/export"}
	for path, want := range map[string]bool{
		"/orders/7/export": true, "/orders/7/export/csv": true, "/orders/x/../7/export/": true,
		"/orders/export": false, "/orders/7/8/export": false, "/orders/7": false, "/orders/7/exports": false, "/": false,
	} {
		assert.Equal(t, want, export.Matches(httptest.NewRequest("GET", path, nil)), path)
	}
}

func TestANestedRouteKeepsWhatItsParentSets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := guardtest.New(t, rebound.WithRoute(rebound.Route{Name: "orders", Host: "orders"},
			rebound.WithRoute(rebound.Route{Name: "search", PathPrefix: "/search"}, rebound.WithMaxAttempts(2)),
			rebound.WithRoute(rebound.Route{PathPrefix: "/health"}, rebound.WithMaxAttempts(1)),
			poolFor("orders", "a"), rebound.WithMaxAttempts(3)))
		r.Script("a", guardtest.Reply{Status: 503})

		for path, want := range map[string][2]string{"/search": {"search", "a a"}, "/health": {"orders", "a"}, "/7": {"orders", "a a a"}} {
			r.Forget()
			assert.Equal(t, want, [2]string{r.Get("http://orders" + path).Final.Route, r.Path()})
		}
		assert.Empty(t, r.Get("http://other/search").Final.Route)

		transport := r.Client.Transport.(*rebound.Transport)
		plan, err := transport.Explain(httptest.NewRequest("GET", "http://orders/search", nil))
		require.NoError(t, err)
		assert.Equal(t, "2 (route)", explained(plan)["max_attempts"])
		assert.Contains(t, explained(plan)["failover"], "(route)")
		assert.Len(t, transport.Plans(), 4)
	})
}

func TestCheckReportsARouteThatCanNeverMatch(t *testing.T) {
	type route = rebound.Route
	for _, c := range []struct {
		first, second route
		shadowed      bool
	}{
		{route{Host: "orders"}, route{Host: "Orders", PathPrefix: "/search"}, true},
		{route{Host: "*.example.com"}, route{Host: "api.example.com:8443"}, true},
		{route{PathPrefix: "/orders/{id}"}, route{PathPrefix: "/orders/new/{step}", Methods: []string{"GET"}}, true},
		{route{Host: "orders", PathPrefix: "/search"}, route{Host: "orders"}, false},
		{route{Host: "orders:80"}, route{Host: "orders"}, false},
		{route{Methods: []string{"GET"}}, route{Methods: []string{"GET", "PUT"}}, false},
		{route{PathPrefix: "/orders/new"}, route{PathPrefix: "/orders/{id}"}, false},
	} {
		both := []rebound.Option{rebound.WithRoute(c.first), rebound.WithRoute(c.second)}
		for _, err := range []error{rebound.Check(both...), rebound.Check(rebound.WithRoute(route{}, both...))} {
			assert.Equal(t, c.shadowed, err != nil, "%v: %v", c, err)
		}
	}
}

func TestPoolsAtOneLevelServeSideBySide(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := guardtest.New(t, poolFor("orders", "a"), poolFor("stock", "b"),
			rebound.WithRoute(rebound.Route{PathPrefix: "/v2"}, poolFor("orders", "c")))

		for _, url := range []string{"http://orders/", "http://stock/", "http://orders/v2"} {
			r.Get(url)
		}

		assert.Equal(t, "a b c", r.Path())
	})
}

func TestCheckReportsAnInnerRouteThatCanNeverMatch(t *testing.T) {
	outer := rebound.Route{Host: "*.example.com:8443", PathPrefix: "/orders/{id}", Methods: []string{"GET", "PUT"}}
	check := func(inner rebound.Route) error {
		return rebound.Check(rebound.WithRoute(outer, rebound.WithRoute(inner)))
	}
	for _, inner := range []rebound.Route{
		{PathPrefix: "/search"}, {Methods: []string{"POST"}}, {Host: "example.org"}, {Host: "a.example.com:80"},
	} {
		require.ErrorContains(t, check(inner), "can never match", inner)
	}
	for _, inner := range []rebound.Route{
		{}, {PathPrefix: "/orders/7/export"}, {PathPrefix: "/{kind}/"}, {Methods: []string{"put", "POST"}}, {Host: "a.example.com"}, {Host: "*.com"},
	} {
		assert.NoError(t, check(inner), inner)
	}
}
