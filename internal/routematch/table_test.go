package routematch_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/routematch"
)

func TestPropertyATableFindsTheFirstRuleThatMatches(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 1))
	pick := func(list ...string) string { return list[dice.IntN(len(list))] }
	pathOf := func(segments ...string) (p string) {
		if dice.IntN(5) == 0 {
			p = strings.Repeat("/a", 31)
		}
		for range dice.IntN(4) {
			p += "/" + pick(segments...)
		}
		return p + pick("", "/")
	}
	var found int
	for range 1000 {
		var table routematch.Table[int]
		rules := make([]routematch.Rule, dice.IntN(30))
		for i := range rules {
			rules[i] = routematch.Rule{
				Host:       pick("", "s.test", "S.test.", "s.test:80", "s.test:8443", "*.test", "*.S.test:443", "a.s.test", "[::1]"),
				PathPrefix: pathOf("a", "b", "B", "{id}"),
				Methods:    strings.Fields(pick("", "", "GET", "put Post")),
			}
			require.NoError(t, rules[i].Check())
			table.Add(rules[i], i)
		}
		for range 50 {
			host := pick("s.test", "S.TEST.", "ſ.test", "s.test:8443", "a.s.test", "b.a.s.test:443", ".test", "test", "[::1]:80", "")
			req := &http.Request{
				Method: pick("", "GET", "get", "PUT", "POST", "DELETE"), Host: host,
				URL: &url.URL{Scheme: pick("http", "https"), Host: pick(host, ""), Path: pick("", "", "", "a") + pathOf("a", "b", "c", "..", "", "{id}")},
			}
			want := slices.IndexFunc(rules, func(r routematch.Rule) bool { return r.Matches(req) })

			got, ok := table.First(req)

			if !ok {
				got = -1
			} else {
				found++
			}
			require.Equal(t, want, got, "%s %s %s in %v", req.Method, req.Host, req.URL, rules)
		}
	}
	require.InDelta(t, 25_000, found, 15_000, "too few requests match, or too many")
}

func BenchmarkRoutes(b *testing.B) {
	for _, routes := range []int{1, 10, 1000} {
		var table routematch.Table[int]
		for i := range routes {
			table.Add(routematch.Rule{Host: "service.test", PathPrefix: fmt.Sprintf("/v1/kind%d/{id}", i)}, i)
		}
		req := &http.Request{URL: &url.URL{Host: "service.test", Path: fmt.Sprintf("/v1/kind%d/7/items", routes-1)}}
		b.Run(fmt.Sprint(routes), func(b *testing.B) {
			for b.Loop() {
				if _, ok := table.First(req); !ok {
					b.Fatal("no route")
				}
			}
		})
	}
}
