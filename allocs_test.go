package rebound_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/breaker"
	"github.com/rebound/rebound/bulkhead"
	"github.com/rebound/rebound/hedge"
	"github.com/rebound/rebound/ratelimit"
)

// successfulCalls are calls to a base that allocates nothing, and answers with body.
func successfulCalls(tb testing.TB, body io.ReadCloser, length int64) map[string]func() {
	resp := &http.Response{StatusCode: 200, ProtoMajor: 2, Header: header("Content-Type", "application/json", "Date", "Sat, 01 Jan 2000 00:00:00 GMT"), ContentLength: length}
	base := baseFunc(func(req *http.Request) (*http.Response, error) {
		resp.Body, resp.ProtoMajor = body, 2
		if req.URL.Host == "http1.test" { // over HTTP/2 a stream must be watched, or it could be lost
			resp.ProtoMajor = 1
		}
		return resp, nil
	})
	room := make([]byte, 1000)
	plain := rebound.NewTransport(base)
	routed := rebound.NewTransport(base, rebound.WithRoute(rebound.Route{Host: "service.test", PathPrefix: "/path"}, rebound.WithMaxAttempts(2)))
	budget := rebound.WithBudget(rebound.NewBudget(rebound.BudgetConfig{PerSecond: 1e-9}))
	get(tb, clientOn(statuses(503), budget), "http://failing.test")
	call := func(transport *rebound.Transport, req *http.Request) func() {
		return func() {
			if got, _ := transport.RoundTrip(req); got != resp {
				tb.Fatal("not the response of the base")
			}
			_, _ = resp.Body.Read(room)
		}
	}
	plainGet := request(tb, "GET", anyURL, nil)
	return map[string]func(){
		"GET":                     call(plain, plainGet),
		"PUT with GetBody":        call(plain, request(tb, "PUT", anyURL, strings.NewReader("data"))),
		"POST of a stream":        call(plain, request(tb, "POST", "http://http1.test", streamOf("data"))),
		"on a route":              call(routed, plainGet),
		"with a kept override":    call(plain, plainGet.WithContext(rebound.Override(tb.Context(), rebound.WithMaxAttempts(9)))),
		"while another host ails": call(rebound.NewTransport(base, budget), plainGet),
	}
}

// filled is a body that ends with its first Read, however often that comes.
type filled int

func (f filled) Read([]byte) (int, error) { return int(f), io.EOF }
func (filled) Close() error               { return nil }

func TestASuccessfulCallWithNoResponseBodyAllocatesNothing(t *testing.T) {
	for _, none := range []io.ReadCloser{http.NoBody, filled(0)} { // HTTP/2 has its own
		for name, call := range successfulCalls(t, none, 0) {
			assert.Zero(t, testing.AllocsPerRun(1000, call), name)
		}
	}
}

func TestOnlyTheBodyOfAGETCostsAnAllocation(t *testing.T) {
	for _, length := range []int64{500, -1} {
		for name, call := range successfulCalls(t, filled(500), length) {
			want := 1
			if strings.HasPrefix(name, "PUT") || strings.HasPrefix(name, "POST") {
				want = 0
			}
			assert.Equal(t, want, int(testing.AllocsPerRun(1000, call)), name)
		}
	}
}

func TestHashingALongBodyCostsNoFurtherAllocation(t *testing.T) {
	resp, endless := &http.Response{StatusCode: 200, ContentLength: 1 << 20}, io.NopCloser(&ramp{left: 1 << 40})
	transport := rebound.NewTransport(baseFunc(func(*http.Request) (*http.Response, error) { resp.Body = endless; return resp, nil }))
	req, room := request(t, "GET", anyURL, nil), make([]byte, 1000)
	assert.Equal(t, 1, int(testing.AllocsPerRun(1000, func() {
		_, _ = transport.RoundTrip(req)
		_, _ = resp.Body.Read(room)
		_ = resp.Body.Close()
	})))
}

func TestFeaturesKeepToTheirAllocations(t *testing.T) {
	guard := func(g rebound.Guard, err error) rebound.Option {
		require.NoError(t, err)
		return rebound.WithGuard(g)
	}
	override := func(req *http.Request) {
		*req = *req.WithContext(rebound.Override(req.Context(), rebound.WithMaxAttempts(9)))
	}
	stream := func(req *http.Request) { req.Method, req.Body = "PUT", filled(1) }
	for name, tc := range map[string]struct {
		option   rebound.Option
		change   func(*http.Request)
		failures int
		most     int
	}{
		"a new override":     {change: override, most: 5},
		"a stream":           {change: stream, most: 10}, // 9, but under the race detector a pool drops items
		"an attempt timeout": {option: rebound.WithAttemptTimeout(time.Hour), most: 7},
		"a breaker":          {option: guard(breaker.New(breaker.Config{})), most: 5},
		"a rate limit":       {option: guard(ratelimit.New(ratelimit.Config{})), most: 3},
		"a bulkhead":         {option: guard(bulkhead.New(bulkhead.Config{})), most: 4},
		"a hedge":            {option: guard(hedge.New(hedge.Config{Delay: time.Hour})), most: 11},
		"one retry":          {option: rebound.WithBudget(nil), failures: 1, most: 13},
	} {
		var resp http.Response
		var sent int
		room, answerHeader := make([]byte, 1000), header("Content-Type", "application/json")
		transport := rebound.NewTransport(baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.Body != nil {
				_, _ = io.Copy(io.Discard, req.Body)
				_ = req.Body.Close()
			}
			resp = http.Response{StatusCode: 200, Header: answerHeader, Body: filled(1), ContentLength: 1}
			if sent++; sent <= tc.failures {
				resp.StatusCode = 503
			}
			return &resp, nil
		}), tc.option, rebound.WithBackoff(rebound.Constant(0)))
		template, req := request(t, "GET", anyURL, nil).WithContext(context.Background()), new(http.Request)

		allocs := testing.AllocsPerRun(1000, func() {
			if *req, sent = *template, 0; tc.change != nil {
				tc.change(req)
			}
			got, err := transport.RoundTrip(req)
			if err != nil || got.StatusCode != 200 {
				t.Fatal(name, "failed")
			}
			_, _ = got.Body.Read(room)
			_ = got.Body.Close()
		})

		assert.LessOrEqual(t, int(allocs), tc.most, name)
	}
}

func BenchmarkSuccessfulCall(b *testing.B) {
	for name, call := range successfulCalls(b, filled(500), 500) {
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
