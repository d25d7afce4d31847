package h2test

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
)

// A Renewing server is healthy, and sends a graceful GOAWAY after every 100 requests on a
// connection, as nginx does after 1,000. Each request has a number as its query, and
// the same as its body or no body.
type Renewing struct {
	*httptest.Server

	mu      sync.Mutex
	applied map[string]int
}

type countKey struct{}

// StartRenewing starts a [Renewing] server with TLS.
func StartRenewing(tb testing.TB) *Renewing {
	s := &Renewing{applied: map[string]int{}}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(s.serve))
	s.EnableHTTP2 = true
	s.Config.ErrorLog = log.New(io.Discard, "", 0) // clients hang up on connections that they did not need
	s.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		return context.WithValue(ctx, countKey{}, new(atomic.Int32))
	}
	s.StartTLS()
	tb.Cleanup(func() { s.CloseClientConnections(); s.Close() })
	return s
}

func (s *Renewing) serve(w http.ResponseWriter, r *http.Request) {
	if count, _ := r.Context().Value(countKey{}).(*atomic.Int32); count.Add(1) == 100 {
		w.Header().Set("Connection", "close") // which net/http turns into a GOAWAY
	}
	s.mu.Lock()
	s.applied[r.URL.RawQuery]++ // on its headers alone, as a server may
	s.mu.Unlock()
	if body, err := io.ReadAll(r.Body); err != nil || len(body) > 0 && string(body) != r.URL.RawQuery {
		w.WriteHeader(http.StatusBadRequest)
	}
}

// Check has 32 callers send n requests, and fails tb unless each arrives exactly once.
func (s *Renewing) Check(tb testing.TB, n int, send func(id string) error) {
	tb.Helper()
	var callers sync.WaitGroup
	var next, failed atomic.Int64
	for range 32 {
		callers.Go(func() {
			for id := next.Add(1); id <= int64(n); id = next.Add(1) {
				if err := send(strconv.FormatInt(id, 10)); err != nil && failed.Add(1) == 1 {
					tb.Log(err)
				}
			}
		})
	}
	callers.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	doubled := 0
	for _, times := range s.applied {
		doubled += times - 1
	}
	lost := n - len(s.applied)
	tb.Logf("%d requests: %d failed, %d lost, %d doubled", n, failed.Load(), lost, doubled)
	if failed.Load() > 0 || lost > 0 || doubled > 0 {
		tb.Fail()
	}
}
