package bench

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
)

// sink starts a server that discards each request body and answers with 1 KiB.
func sink(tb testing.TB, start func(*httptest.Server)) *httptest.Server {
	answer := make([]byte, 1<<10)
	srv := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = w.Write(answer)
	}))
	srv.Config.ErrorLog = log.New(io.Discard, "", 0) // spare dials end in broken handshakes
	start(srv)
	tb.Cleanup(srv.Close)
	return srv
}

func startHTTP2(srv *httptest.Server) {
	srv.EnableHTTP2 = true
	srv.StartTLS()
}

func trust(srv *httptest.Server) *tls.Config {
	return srv.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
}

// entrantsOn gives each client a pool of its own, all alike.
func entrantsOn(tb testing.TB, srv *httptest.Server, clients []client, work func(http.RoundTripper)) (entrants []entrant) {
	for _, c := range clients {
		pool := rebound.NewPool()
		pool.TLSClientConfig = trust(srv)
		tb.Cleanup(pool.CloseIdleConnections)
		rt := c.on(pool, usual)
		entrants = append(entrants, entrant{c.name, func() func() { return func() { work(rt) } }})
	}
	return entrants
}

// BenchmarkLoopback measures calls per second over real connections.
func BenchmarkLoopback(b *testing.B) {
	clients := everyone[1:]
	out := newTable(b, "GET of 1 KiB on loopback: speed as a multiple of bare net/http.", slices.Concat([]string{"work", "net/http calls/s"}, names(clients))...)
	for i, start := range []func(*httptest.Server){(*httptest.Server).Start, startHTTP2} {
		for _, callers := range []int{1, 64} {
			name := fmt.Sprintf("%s, %d callers", []string{"HTTP/1.1", "HTTP/2"}[i], callers)
			b.Run(name, func(b *testing.B) {
				srv := sink(b, start)
				results := compare(entrantsOn(b, srv, everyone, func(rt http.RoundTripper) {
					mustSucceed(rt, newRequest(http.MethodGet, srv.URL, nil))
				}), callers, 201, 30*time.Millisecond)

				b.ReportMetric(results[1].speed(results[0]), "of-bare")
				b.ReportMetric(results[1].ns, "ns/op")
				out.row(slices.Concat([]string{name, fmt.Sprintf("%.0f", 1e9/results[0].ns)},
					results.cells(clients, func(x cost) string { return fmt.Sprintf("%.3f", x.speed(results[0])) }))...)
			})
		}
	}
}

// BenchmarkBursts sends 64 calls at once, again and again, through the client
// that each library makes by default. Only the trusted certificate is set.
func BenchmarkBursts(b *testing.B) {
	srv := sink(b, (*httptest.Server).StartTLS)
	theirs := retryablehttp.NewClient()
	theirs.Logger = nil
	theirs.HTTPClient.Transport.(*http.Transport).TLSClientConfig = trust(srv)
	defer theirs.HTTPClient.CloseIdleConnections()
	pool := rebound.NewPool() // what NewClient is made of
	pool.TLSClientConfig = trust(srv)
	defer pool.CloseIdleConnections()
	bursts := func(name string, rt http.RoundTripper) entrant {
		return entrant{name, func() func() {
			return func() {
				var burst sync.WaitGroup
				for range 64 {
					burst.Go(func() { mustSucceed(rt, newRequest(http.MethodGet, srv.URL, nil)) })
				}
				burst.Wait()
			}
		}}
	}

	results := compare([]entrant{bursts(ours.name, rebound.NewTransport(pool)), bursts(retryable.name, theirs.StandardClient().Transport)}, 1, 15, 100*time.Millisecond)

	speed := results[0].speed(results[1])
	b.ReportMetric(speed, "times-peer")
	b.ReportMetric(results[0].ns, "ns/op")
	newTable(b, "A burst of 64 over TLS HTTP/1.1, default clients.", "rebound", "retryablehttp", "speed").
		row(fmt.Sprintf("%.2f ms", results[0].ns/1e6), fmt.Sprintf("%.2f ms", results[1].ns/1e6), fmt.Sprintf("%.1f", speed))
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

// BenchmarkUploads sends bodies that have no GetBody, so that each client must
// find its own way to be ready for a retry.
func BenchmarkUploads(b *testing.B) {
	clients := []client{bare, ours, retryable, failsafeGo}
	out := newTable(b, "PUT on loopback: ms (MiB allocated, the server's share included). Speed: rebound as a multiple of bare net/http.",
		slices.Concat([]string{"body"}, names(clients), []string{"speed"})...)
	srv := sink(b, (*httptest.Server).Start)
	report := func(b *testing.B, name string, results costs) {
		speed := results[1].speed(results[0])
		b.ReportMetric(speed, "of-bare")
		b.ReportMetric(results[1].ns, "ns/op")
		out.row(slices.Concat([]string{name},
			results.cells(clients, func(x cost) string { return fmt.Sprintf("%.2f (%.2f)", x.ns/1e6, x.bytes/(1<<20)) }),
			[]string{fmt.Sprintf("%.2f", speed)})...)
	}
	upload := func(name string, rounds int, req func() *http.Request) {
		b.Run(name, func(b *testing.B) {
			report(b, name, compare(entrantsOn(b, srv, clients, func(rt http.RoundTripper) { mustSucceed(rt, req()) }), 1, rounds, 50*time.Millisecond))
		})
	}
	stream := func(size int64) func() *http.Request {
		return func() *http.Request { return newRequest(http.MethodPut, srv.URL, io.LimitReader(zeros{}, size)) }
	}
	upload("64 KiB stream", 15, stream(64<<10))
	upload("16 MiB stream", 15, stream(16<<20))
	b.Run("1 GiB stream", func(b *testing.B) {
		first, later := firstAndLater(entrantsOn(b, srv, clients, func(rt http.RoundTripper) { mustSucceed(rt, stream(1<<30)()) }))
		report(b, "1 GiB stream, the first", first)
		report(b, "1 GiB stream, later ones", later)
	})

	const size = 1 << 30
	file, err := os.Create(filepath.Join(b.TempDir(), "upload"))
	require.NoError(b, err)
	_, err = io.CopyN(file, zeros{}, size)
	require.NoError(b, err)
	require.NoError(b, file.Sync())
	require.NoError(b, file.Close())
	upload("1 GiB file", 9, func() *http.Request {
		body, err := os.Open(file.Name())
		require.NoError(b, err)
		req := newRequest(http.MethodPut, srv.URL, body)
		req.ContentLength = size
		return req
	})
}
