package hedge_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/hedge"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/reboundtest"
)

type (
	step     = reboundtest.Step
	protocol = func(...step) *reboundtest.Server
)

func eachProtocol(t *testing.T, test func(*testing.T, protocol)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, reboundtest.NewServer) })
	t.Run("HTTP2", func(t *testing.T) { test(t, reboundtest.NewHTTP2Server) })
}

func clientOf(srv *reboundtest.Server, cfg hedge.Config, opts ...rebound.Option) *http.Client {
	cfg.Writes = true
	return &http.Client{Transport: rebound.NewTransport(srv.Transport(), append(opts, rebound.WithGuard(guardtest.Must(hedge.New(cfg))))...)}
}

func TestTheLoserIsCancelledAndTheWinnerIsReadToItsEnd(t *testing.T) {
	eachProtocol(t, func(t *testing.T, serve protocol) {
		cancelled := make(chan struct{})
		upload := strings.Repeat("0123456789", 300_000)
		srv := serve(
			step{Handler: http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
				<-req.Context().Done()
				close(cancelled)
			})},
			step{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				_ = http.NewResponseController(w).Flush()
				select {
				case <-cancelled:
				case <-time.After(time.Second): // it was cut off before its handler ran
				}
				fmt.Fprint(w, "late body")
			})})
		defer srv.Close()

		stream := struct{ io.Reader }{strings.NewReader(upload)}
		got := guardtest.Call(clientOf(srv, hedge.Config{Delay: ms}), guardtest.Request(t.Context(), t, "PUT", srv.URL, stream))
		require.NoError(t, got.Err)
		assert.Equal(t, "late body", got.Body)
		assert.Equal(t, sha256.Sum256([]byte(upload)), srv.Requests()[1].SHA256)
		if srv.Requests()[0].Complete {
			<-cancelled
		}
	})
}

func TestHedgingDoesNotBreakAnUploadTooLongToKeep(t *testing.T) {
	eachProtocol(t, func(t *testing.T, serve protocol) {
		srv := serve()
		defer srv.Close()
		for range 10 {
			client := clientOf(srv, hedge.Config{Delay: ms}, rebound.WithBodyBuffer(64<<10, 64<<10))
			source, sink := io.Pipe()
			go func() {
				fmt.Fprint(sink, "start")
				time.Sleep(10 * ms)
				fmt.Fprint(sink, strings.Repeat("x", 1<<20))
				_ = sink.Close()
			}()
			got := guardtest.Call(client, guardtest.Request(t.Context(), t, "PUT", srv.URL, source))
			require.NoError(t, got.Err)
		}
		for _, req := range srv.Requests() {
			assert.True(t, !req.Complete || req.Size == 5+1<<20, "a part of %d bytes passed for the whole", req.Size)
		}
	})
}

// The race detector is the judge of this test.
func TestTheCallerMayReuseItsRequest(t *testing.T) {
	eachProtocol(t, func(t *testing.T, serve protocol) {
		srv := serve()
		defer srv.Close()
		client := clientOf(srv, hedge.Config{Delay: time.Microsecond, MaxShare: 1}, rebound.WithBudget(nil))
		req := guardtest.Request(t.Context(), t, "GET", srv.URL, nil)
		for i := range 200 {
			req.Header.Set("Round", fmt.Sprint(i))
			req.URL.RawQuery = fmt.Sprint(i)
			require.Equal(t, 200, guardtest.Call(client, req).Status)
		}
		for _, got := range srv.Requests() {
			assert.Equal(t, "/?"+got.Header.Get("Round"), got.URI)
		}
	})
}

// tail returns the 99th percentile of 4,000 calls to a server that takes 300 ms
// over 1 response in 40, and the share of extra requests.
func tail(t *testing.T, serve protocol, opts ...rebound.Option) (p99 time.Duration, extra float64) {
	const callers, each = 16, 250
	var mu sync.Mutex
	var took []time.Duration
	var sent atomic.Int64
	dice := rand.New(rand.NewPCG(4, 40))
	script := make([]step, 2*callers*each)
	for i := range script {
		script[i].Delay = 2 * ms
		if dice.IntN(40) == 0 {
			script[i].Delay = 300 * ms
		}
	}
	srv := serve(script...)
	defer srv.Close()
	srv.Transport().MaxIdleConnsPerHost = 2 * callers
	client := &http.Client{Transport: rebound.NewTransport(guardtest.Base(func(req *http.Request) (*http.Response, error) {
		sent.Add(1)
		return srv.Transport().RoundTrip(req)
	}), opts...)}

	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for range each {
				got := guardtest.Call(client, guardtest.Request(t.Context(), t, "GET", srv.URL, nil))
				assert.Equal(t, 200, got.Status)
				mu.Lock()
				took = append(took, got.Took)
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	slices.Sort(took)
	return took[len(took)*99/100], float64(sent.Load())/float64(len(took)) - 1
}

func checkTail(t *testing.T, serve protocol) {
	plain, _ := tail(t, serve)
	for name, cfg := range map[string]hedge.Config{"at 20 ms": at20ms, "at p95": {}} {
		hedged, extra := tail(t, serve, rebound.WithGuard(guardtest.Must(hedge.New(cfg))))
		t.Logf("hedging %s: p99 from %v to %v (%.1f times less) for %.1f%% more requests",
			name, plain.Round(ms/10), hedged.Round(ms/10), float64(plain)/float64(hedged), 100*extra)
		if cfg == at20ms {
			assert.LessOrEqual(t, 5*hedged, plain)
			assert.LessOrEqual(t, extra, 0.05)
		}
	}
}

func TestHedgingCutsTheTailFivefoldForFewRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { checkTail(t, reboundtest.NewMemoryServer) })
}

// TestTailFigures is the same on loopback, in real time.
//
//	REBOUND_TEST_LONG=1 go test ./hedge -run TailFigures -v
func TestTailFigures(t *testing.T) {
	testenv.Long(t)
	eachProtocol(t, checkTail)
}
