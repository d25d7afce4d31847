package rebound_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound"
)

// successfulCalls are calls that must add no allocation to their base.
func successfulCalls(tb testing.TB) map[string]func() {
	resp := &http.Response{StatusCode: 200, Header: header("Content-Type", "application/json", "Date", "Sat, 01 Jan 2000 00:00:00 GMT"), Body: io.NopCloser(nil), ContentLength: 10}
	base := baseFunc(func(*http.Request) (*http.Response, error) { return resp, nil })
	plain := rebound.NewTransport(base)
	routed := rebound.NewTransport(base, rebound.WithRoute(rebound.Route{Host: "service.test", PathPrefix: "/path"}, rebound.WithMaxAttempts(2)))
	budget := rebound.WithBudget(rebound.NewBudget(rebound.BudgetConfig{PerSecond: 1e-9}))
	get(tb, clientOn(statuses(503), budget), "http://failing.test")
	call := func(transport *rebound.Transport, req *http.Request) func() {
		return func() {
			if got, _ := transport.RoundTrip(req); got != resp {
				tb.Fatal("not the response of the base")
			}
		}
	}
	plainGet := request(tb, "GET", anyURL, nil)
	return map[string]func(){
		"GET":                     call(plain, plainGet),
		"PUT with GetBody":        call(plain, request(tb, "PUT", anyURL, strings.NewReader("data"))),
		"POST of a stream":        call(plain, request(tb, "POST", anyURL, streamOf("data"))),
		"on a route":              call(routed, plainGet),
		"with a kept override":    call(plain, plainGet.WithContext(rebound.Override(tb.Context(), rebound.WithMaxAttempts(9)))),
		"while another host ails": call(rebound.NewTransport(base, budget), plainGet),
	}
}

func TestASuccessfulCallAllocatesNothing(t *testing.T) {
	for name, call := range successfulCalls(t) {
		assert.Zero(t, testing.AllocsPerRun(1000, call), name)
	}
}

func BenchmarkSuccessfulCall(b *testing.B) {
	for name, call := range successfulCalls(b) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				call()
			}
		})
	}
}

func TestAnAmpleQuotaCostsNoAllocation(t *testing.T) {
	resp := &http.Response{StatusCode: 200, Body: http.NoBody, Header: header(
		"X-RateLimit-Remaining", "4999", "X-RateLimit-Reset", "3600", "RateLimit", `"api";r=4999;t=3600`)}
	transport := rebound.NewTransport(baseFunc(func(*http.Request) (*http.Response, error) { return resp, nil }))
	req := request(t, "GET", anyURL, nil)
	assert.Zero(t, testing.AllocsPerRun(1000, func() { _, _ = transport.RoundTrip(req) }))
}
