package bench

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"testing"
	"time"
)

// BenchmarkSizes moves bodies of many sizes in the ways that cost rebound most: downloads
// that must be hashed, and uploads that must be recorded.
func BenchmarkSizes(b *testing.B) {
	sizes := []int{300, 20_000, 200_000, 3_000_000, 40_000_000}
	content := make([]byte, slices.Max(sizes))
	stream := func(size int) io.Reader { return io.LimitReader(bytes.NewReader(content), int64(size)) }
	kinds := []struct {
		name    string
		request func(url string, size int) *http.Request
	}{
		{"GET with no validator", func(url string, size int) *http.Request {
			return newRequest(http.MethodGet, url+"/"+strconv.Itoa(size), nil)
		}},
		{"PUT of a stream", func(url string, size int) *http.Request { return newRequest(http.MethodPut, url, stream(size)) }},
		{"PUT of a stream with a length", func(url string, size int) *http.Request {
			req := newRequest(http.MethodPut, url, stream(size))
			req.ContentLength = int64(size)
			return req
		}},
		{"PUT of a pipe", func(url string, size int) *http.Request {
			r, w := io.Pipe()
			go func() {
				_, err := io.CopyBuffer(w, stream(size), make([]byte, 4000))
				w.CloseWithError(err)
			}()
			return newRequest(http.MethodPut, url, r)
		}},
	}
	columns := []string{"bytes"}
	for _, size := range sizes {
		columns = append(columns, strconv.Itoa(size))
	}
	out := newTable(b, "Time on loopback, as a multiple of bare net/http's and of the faster peer's.", columns...)
	for i, start := range []func(*httptest.Server){(*httptest.Server).Start, startHTTP2} {
		srv := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			size, _ := strconv.Atoi(r.URL.Path[1:])
			_, _ = w.Write(content[:size])
		}))
		start(srv)
		b.Cleanup(srv.Close)
		for _, kind := range kinds {
			row := []string{[]string{"HTTP/1.1 ", "HTTP/2 "}[i] + kind.name}
			for _, size := range sizes {
				r := compare(entrantsOn(b, srv, []client{bare, ours, retryable, failsafeGo}, func(rt http.RoundTripper) {
					mustSucceed(rt, kind.request(srv.URL, size))
				}), 1, 15, 20*time.Millisecond)
				row = append(row, fmt.Sprintf("%.2f, %.2f", r[1].ns/r[0].ns, r[1].ns/min(r[2].ns, r[3].ns)))
			}
			out.row(row...)
		}
	}
	b.ReportMetric(0, "ns/op")
}
