package bench

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rebound/rebound"
)

// freeBody is a response body of so many bytes, which cost nothing to read.
type freeBody struct{ left int }

func (b *freeBody) Read(p []byte) (int, error) {
	n := min(len(p), b.left)
	if b.left -= n; b.left == 0 {
		return n, io.EOF
	}
	return n, nil
}

func (*freeBody) Close() error { return nil }

// freeBase answers at once. It reads a request body only if that has no GetBody.
type freeBase struct {
	header     http.Header
	size       int  // of the response body
	failsEvery bool // other request
	calls      int
}

func (f *freeBase) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		if req.ContentLength <= 0 {
			_, _ = io.Copy(io.Discard, req.Body)
		}
		req.Body.Close()
	}
	answer := &struct {
		http.Response
		body freeBody
	}{http.Response{StatusCode: http.StatusOK, Header: f.header, ContentLength: int64(f.size), Request: req}, freeBody{f.size}}
	answer.Body = &answer.body
	if f.failsEvery {
		if f.calls++; f.calls%2 == 1 {
			answer.StatusCode = http.StatusServiceUnavailable
		}
	}
	return &answer.Response, nil
}

// newFreeBase returns a base that answers with two bytes of JSON, and two headers beside these.
func newFreeBase(more http.Header) *freeBase {
	header := http.Header{"Content-Type": {"application/json"}, "Date": {"Sat, 01 Jan 2000 00:00:00 GMT"}}
	maps.Copy(header, more)
	return &freeBase{header: header, size: 2}
}

// apiHeaders are what a large public API adds to each answer.
func apiHeaders() http.Header {
	header := http.Header{
		"Etag": {`W/"5f1c9a0e7b3d4c2a"`}, "Last-Modified": {"Fri, 31 Dec 1999 12:00:00 GMT"},
		"X-Ratelimit-Limit": {"5000"}, "X-Ratelimit-Remaining": {"4990"}, "X-Ratelimit-Reset": {"3600"},
	}
	for name := range strings.FieldsSeq(`Access-Control-Allow-Origin Access-Control-Expose-Headers Alt-Svc Cache-Control
		Content-Length Content-Security-Policy Referrer-Policy Server Server-Timing Strict-Transport-Security Vary Via
		X-Api-Version X-Cache X-Content-Type-Options X-Frame-Options X-Request-Id X-Xss-Protection`) {
		header.Set(name, "2")
	}
	return header
}

// oneShot is a request body that offers nothing but Read.
type oneShot struct{ r bytes.Reader }

func (b *oneShot) Read(p []byte) (int, error) { return b.r.Read(p) }
func (*oneShot) Close() error                 { return nil }

type overheadCase struct {
	name     string
	job      job
	size     int  // of the request body
	stream   bool // without GetBody
	header   http.Header
	download int // the size of the response body, if not the usual
	deadline bool
	retry    bool
	override bool
	parallel bool
}

func (oc overheadCase) entrant(tb testing.TB, c client) (entrant, bool) {
	base := newFreeBase(oc.header)
	base.size, base.failsEvery = cmp.Or(oc.download, base.size), oc.retry && c.name != bare.name
	rt := c.on(base, oc.job)
	if rt == nil || oc.stream && (c.name == oras.name || c.name == restyV2.name) { // they do not replay a stream
		return entrant{}, false
	}
	content, ctx := make([]byte, oc.size), context.Background()
	if oc.deadline {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Hour)
		tb.Cleanup(cancel)
	}
	return entrant{c.name, func() func() {
		template := newRequest(http.MethodGet, "http://service.test/orders/7", nil)
		if oc.size > 0 {
			template = newRequest(http.MethodPut, template.URL.String(), bytes.NewReader(content))
		}
		if oc.stream {
			template.GetBody, template.ContentLength = nil, -1
		}
		template = template.WithContext(ctx)
		req, body := new(http.Request), new(oneShot)
		return func() {
			*req = *template // some peers write to the request
			if oc.size > 0 {
				body.r.Reset(content)
				req.Body = body
			}
			if oc.retry && c.name == bare.name {
				mustSucceed(rt, req) // the base is called twice for everyone
			}
			if oc.override {
				mustSucceed(overridden(c, rt, base, req), req)
			} else {
				mustSucceed(rt, req)
			}
		}
	}}, true
}

type attemptsKey struct{}

// overridden gives one request a limit on attempts of its own, in the way of each
// library, and returns the transport to send it with.
func overridden(c client, rt, base http.RoundTripper, req *http.Request) http.RoundTripper {
	switch c.name {
	case ours.name:
		*req = *req.WithContext(rebound.Override(req.Context(), rebound.WithMaxAttempts(8)))
	case retryable.name, oras.name, restyV2.name: // a value for a retry function to look up
		*req = *req.WithContext(context.WithValue(req.Context(), attemptsKey{}, 8))
	case failsafeGo.name: // a policy for the request
		return c.on(base, usual)
	}
	return rt
}

var overheadCases = []overheadCase{
	{name: "GET", job: usual},
	{name: "GET, parallel", job: usual, parallel: true},
	{name: "GET, 25 headers and a deadline", job: usual, header: apiHeaders(), deadline: true},
	{name: "GET with an ETag", job: usual, header: http.Header{"Etag": {`"v1"`}}},
	{name: "GET with a Last-Modified", job: usual, header: http.Header{"Last-Modified": {"Fri, 31 Dec 1999 12:00:00 GMT"}}},
	{name: "GET of 64 KiB with neither", job: usual, download: 64 << 10},
	{name: "PUT 1 KiB", job: usual, size: 1 << 10},
	{name: "PUT 1 KiB, parallel", job: usual, size: 1 << 10, parallel: true},
	{name: "PUT 1 MiB", job: usual, size: 1 << 20},
	{name: "a new override", job: usual, override: true},
	{name: "attempt timeout", job: job{wait: -1, timeout: time.Minute}},
	{name: "attempt timeout, 25 headers and a deadline", job: job{wait: -1, timeout: time.Minute}, header: apiHeaders(), deadline: true},
	{name: "1 KiB stream", job: usual, size: 1 << 10, stream: true},
	{name: "1 KiB stream, parallel with a deadline", job: usual, size: 1 << 10, stream: true, parallel: true, deadline: true},
	{name: "64 KiB stream", job: usual, size: 64 << 10, stream: true},
	{name: "8 MiB stream", job: usual, size: 8 << 20, stream: true},
	{name: "one retry", job: job{wait: 0}, retry: true},
}

// BenchmarkOverhead measures what each client adds to a base that costs nothing.
func BenchmarkOverhead(b *testing.B) {
	clients := everyone[1:]
	out := newTable(b, "Added to a free base: ns (allocations). Ratio: rebound to the better of retryablehttp and failsafe-go.",
		slices.Concat([]string{"work"}, names(clients), []string{"ratio"})...)
	for _, oc := range overheadCases {
		b.Run(oc.name, func(b *testing.B) {
			var entrants []entrant
			for _, c := range everyone {
				if e, ok := oc.entrant(b, c); ok {
					entrants = append(entrants, e)
				}
			}
			callers := 1
			if oc.parallel {
				callers = runtime.GOMAXPROCS(0)
			}
			results := compare(entrants, callers, 41, 20*time.Millisecond)

			base := results[0]
			added := func(c client) float64 { x, _ := results.of(c); return x.ns - base.ns }
			ratio := added(ours) / min(added(retryable), added(failsafeGo))
			b.ReportMetric(ratio, "of-peer")
			b.ReportMetric(added(ours), "ns/op")
			out.row(slices.Concat([]string{oc.name}, results.cells(clients, base.added), []string{fmt.Sprintf("%.2f", ratio)})...)
		})
	}
}
