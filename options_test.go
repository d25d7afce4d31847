package rebound_test

import (
	"context"
	"math"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
)

func TestEachLevelChangesOnlyWhatItNames(t *testing.T) {
	client := clientOn(statuses(409), rebound.WithRoute(rebound.Route{PathPrefix: "/orders"}, rebound.WithMaxAttempts(4)),
		rebound.WithRoute(rebound.Route{PathPrefix: "/orders/7"}, rebound.WithMaxAttempts(9)),
		rebound.WithBudget(nil), rebound.WithStatusCodes(409)) // after the routes, and still beneath them
	attempts := func(ctx context.Context, method, path string) int {
		return len(do(client, request(t, method, "http://service.test"+path, nil).WithContext(ctx)).Attempts)
	}
	posts := rebound.Override(t.Context(), rebound.AllowMethods("POST"))
	more := rebound.Override(posts, rebound.WithMaxAttempts(6))

	assert.Equal(t, 3, attempts(t.Context(), "GET", "/"))
	assert.Equal(t, 4, attempts(t.Context(), "GET", "/orders/7"), "the first route that matches")
	assert.Equal(t, 4, attempts(posts, "POST", "/orders"))
	assert.Equal(t, 3, attempts(posts, "POST", "/"), "one context, another route")
	assert.Equal(t, 6, attempts(more, "POST", "/orders"), "overrides add up")
	assert.Equal(t, 1, attempts(t.Context(), "POST", "/"), "and leave the transport as it was")
}

func TestRouteMatching(t *testing.T) {
	for _, tc := range []struct {
		route   rebound.Route
		yes, no []string
	}{
		{rebound.Route{Host: "API.example.com"},
			[]string{"http://api.example.com", "https://api.EXAMPLE.com.:8443/x"},
			[]string{"http://example.com", "http://api.example.com.other.test", "http://api.example.com@other.test"}},
		{rebound.Route{Host: "example.com:443"}, []string{"https://example.com", "http://example.com:443"}, []string{"http://example.com"}},
		{rebound.Route{Host: "*.example.com"}, []string{"http://a.example.com", "http://a.b.example.com"}, []string{"http://example.com", "http://badexample.com"}},
		{rebound.Route{Host: "[::1]"}, []string{"http://[::1]:80"}, []string{"http://[::2]"}},
		{rebound.Route{PathPrefix: "/orders/"},
			[]string{"http://h/orders", "http://h/orders/7?x", "http://h//orders", "http://h/pay/../orders"},
			[]string{"http://h", "http://h/orders-old", "http://h/Orders", "http://h/orders/../pay", "http://h/orders/%2e%2e/pay"}},
		{rebound.Route{PathPrefix: "/", Methods: []string{"get"}}, []string{"http://h"}, nil},
		{rebound.Route{Methods: []string{"POST"}}, nil, []string{"http://h"}},
	} {
		require.NoError(t, rebound.Check(rebound.WithRoute(tc.route)))
		for _, url := range tc.yes {
			assert.True(t, tc.route.Matches(request(t, "GET", url, nil)), "%v %s", tc.route, url)
		}
		for _, url := range tc.no {
			assert.False(t, tc.route.Matches(request(t, "GET", url, nil)), "%v %s", tc.route, url)
		}
	}
}

func TestAnInvalidOptionFailsRequestsByNameBeforeAnythingIsSent(t *testing.T) {
	type options = []rebound.Option
	backoffs := []rebound.Backoff{
		nil, rebound.Constant(-1), rebound.Exponential(ms, 0.5), rebound.Exponential(ms, math.NaN()).Cap(ms).Jitter(0.1),
		rebound.Uniform(2, 1), rebound.Fibonacci(-1), rebound.Constant(ms).Jitter(2), rebound.Constant(ms).Cap(-1),
	}
	var tooDeep rebound.Option
	for range 9 {
		tooDeep = rebound.WithRoute(rebound.Route{}, tooDeep)
	}
	invalid := map[string]options{
		"WithMaxAttempts":      {rebound.WithMaxAttempts(0), rebound.WithMaxAttempts(-1)},
		"WithStatusCodes":      {rebound.WithStatusCodes(503, 99), rebound.WithStatusCodes(600)},
		"WithAttemptTimeout":   {rebound.WithAttemptTimeout(-time.Second)},
		"WithConnectTimeout":   {rebound.WithConnectTimeout(-1)},
		"WithReadTimeout":      {rebound.WithReadTimeout(-1)},
		"WithMaxElapsed":       {rebound.WithMaxElapsed(-1)},
		"WithMaxRetryAfter":    {rebound.WithMaxRetryAfter(-1)},
		"WithBodyBuffer":       {rebound.WithBodyBuffer(-1, 0)},
		"WithBufferedResponse": {rebound.WithBufferedResponse(-1), rebound.WithBufferedResponse(1 << 40)},
		"WithBeforeAttempt":    {rebound.WithBeforeAttempt(nil)},
		"WithLogger":           {rebound.WithLogger(nil)},
		"AllowMethods":         {rebound.AllowMethods("POST, PATCH"), rebound.AllowMethods(""), rebound.AllowMethods("*")},
		"WithBudget":           {rebound.WithBudget(rebound.NewBudget(rebound.BudgetConfig{Burst: -1})), rebound.WithBudget(&rebound.Budget{})},
		"WithRoute": {
			rebound.WithRoute(rebound.Route{Host: "https://example.com"}), rebound.WithRoute(rebound.Route{Host: "a.*.com"}),
			rebound.WithRoute(rebound.Route{Host: "a.test,b.test"}), rebound.WithRoute(rebound.Route{Host: ".a.test"}),
			rebound.WithRoute(rebound.Route{PathPrefix: "orders"}), rebound.WithRoute(rebound.Route{PathPrefix: "/orders/*"}),
			rebound.WithRoute(rebound.Route{PathPrefix: "/files/{path...}"}), tooDeep,
		},
	}
	for _, b := range backoffs {
		invalid["WithBackoff"] = append(invalid["WithBackoff"], rebound.WithBackoff(b))
	}
	unreachable := baseFunc(func(*http.Request) (*http.Response, error) { panic("sent") })

	for name, opts := range invalid {
		for _, option := range opts {
			assert.ErrorContains(t, rebound.Check(rebound.WithMaxAttempts(2), option), name)
			overridden := request(t, "GET", anyURL, nil).WithContext(rebound.Override(t.Context(), option))
			for _, r := range []result{get(t, clientOn(unreachable, option), anyURL), do(clientOn(unreachable), overridden)} {
				r.fails(t, 0, rebound.ReasonInvalid)
				assert.ErrorContains(t, r.err, name)
			}
		}
	}
}

func TestAnInvalidOptionInARouteFailsOnlyItsRequests(t *testing.T) {
	route := rebound.WithRoute(rebound.Route{PathPrefix: "/bad"}, rebound.WithMaxAttempts(0))
	client := clientOn(statuses(200), route)

	assert.ErrorContains(t, rebound.Check(route), "WithMaxAttempts")
	get(t, client, "http://service.test/bad").fails(t, 0, rebound.ReasonInvalid)
	get(t, client, "http://service.test/good").is(t, 200, 1, rebound.ReasonAnswered)
}

func TestARouteCannotBeAnOverride(t *testing.T) {
	ctx := rebound.Override(t.Context(), rebound.WithRoute(rebound.Route{}))
	assert.ErrorContains(t, do(clientOn(statuses(200)), request(t, "GET", anyURL, nil).WithContext(ctx)).err, "WithRoute")
}
