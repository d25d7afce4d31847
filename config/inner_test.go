package config_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/config"
)

func TestAnInnerRouteKeepsTheEndpointsAndSettingsAroundIt(t *testing.T) {
	f := parse(t, `
routes:
  - routes:
      - {name: export, match: {path_prefix: "/orders/{id}/export"}, max_attempts: 1}
      - {match: {methods: post}, allow_methods: post}
    name: orders
    match: {path_prefix: /orders}
    endpoints: http://a.test
    max_attempts: 3
    backoff: {kind: constant, initial: 1ms}
    budget: off
`)
	require.NoError(t, rebound.Check(f.Options()...))
	n := &network{status: map[string]int{"a.test": 503}}
	transport := rebound.NewTransport(n, f.Options()...)
	for _, c := range []struct {
		method, path, route string
		attempts            int
	}{
		{"GET", "/orders/7", "orders", 3},
		{"GET", "/orders/7/export", "export", 1},
		{"POST", "/orders", "orders-2", 3},
		{"PATCH", "/orders", "orders", 1},
	} {
		seen, err := n.call(transport, c.method, "http://orders"+c.path)
		require.NoError(t, err)
		assert.Len(t, seen, c.attempts, c)
		assert.Equal(t, "a.test"+c.path, seen[0])
		assert.Equal(t, c.route, planFor(t, f, c.method, "http://orders"+c.path).Route)
	}
}

func TestAnInnerRouteStaysInsideTheRouteAroundIt(t *testing.T) {
	for inner, want := range map[string]string{
		`{match: {path_prefix: /search}}`:                  "give the whole path",
		`{match: {methods: delete}}`:                       "only methods of that route",
		`{match: {host: b.test}}`:                          "move the key there",
		`{match: {methods: get}, endpoints: "http://b.c"}`: "move the key there",
		`{match: {methods: get}, routes: []}`:              "one deep",
		`{max_attempts: 2}`:                                "route orders can never match",
		`{name: orders, match: {methods: get}}`:            "also called orders",
	} {
		_, err := config.Parse("f", []byte(`routes: [{name: orders, match: {path_prefix: /orders, methods: [get, put]}, routes: [`+inner+`]}]`))
		assert.ErrorContains(t, err, want, inner)
	}
}
