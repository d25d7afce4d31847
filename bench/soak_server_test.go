package bench

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"time"
)

const faultShare = 0.1

// content is where the bodies of all requests and responses are cut from.
var content = func() []byte {
	b := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

// bodyOf returns the body of call id: mostly small, now and then past a MiB.
func bodyOf(id int) []byte {
	dice := rand.New(rand.NewPCG(*soakSeed, uint64(id)))
	size := 2 + dice.IntN(1<<(6+dice.IntN(12)))
	if dice.IntN(50) == 0 {
		size += 1 << 20
	}
	return content[dice.IntN(1<<20):][:size]
}

// A ledger is what the servers of a soak did with one call.
type ledger struct {
	arrived, applied atomic.Int32
	failed           atomic.Bool // on purpose, so a POST has a reason to fail
}

// A faultyService fails a tenth of the attempts, each by the seed, its call and its
// number, in one of four ways. Its replicas share it, as they would a database.
type faultyService struct {
	calls   []ledger
	damaged atomic.Int64
	noETag  func(id int) bool // may be nil
}

func idOf(r *http.Request) int {
	id, _ := strconv.Atoi(r.URL.Path[1:])
	return id
}

func (s *faultyService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const resetBefore, early503, resetAfter, cut, none = 0, 1, 2, 3, 4
	id := idOf(r)
	dice := rand.New(rand.NewPCG(*soakSeed+uint64(s.calls[id].arrived.Add(1))<<32, uint64(id)))
	fault := none
	if dice.Float64() < faultShare {
		fault = dice.IntN(none)
		s.calls[id].failed.Store(true)
	}
	switch fault {
	case resetBefore:
		panic(http.ErrAbortHandler)
	case early503:
		http.Error(w, "unavailable", http.StatusServiceUnavailable)
		return
	}

	answer := bodyOf(id)
	if r.Method != http.MethodGet {
		hash := sha256.New()
		if _, err := io.Copy(hash, r.Body); err != nil {
			panic(http.ErrAbortHandler)
		}
		if [sha256.Size]byte(hash.Sum(nil)) != sha256.Sum256(answer) {
			s.damaged.Add(1)
		}
		s.calls[id].applied.Add(1)
		answer = nil // 204
	}
	switch {
	case fault == resetAfter, fault == cut && answer == nil:
		panic(http.ErrAbortHandler)
	case answer == nil:
		w.WriteHeader(http.StatusNoContent)
		return
	case fault == cut:
		w = &halfWriter{ResponseWriter: w}
	}
	if s.noETag == nil || !s.noETag(id) {
		w.Header().Set("ETag", fmt.Sprintf(`"%d"`, id))
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(answer))
}

// halfWriter breaks the response in the middle of its first write.
type halfWriter struct{ http.ResponseWriter }

func (w *halfWriter) Write(p []byte) (int, error) {
	_, _ = w.ResponseWriter.Write(p[:len(p)/2])
	_ = http.NewResponseController(w.ResponseWriter).Flush()
	panic(http.ErrAbortHandler)
}

type requestsOnConn struct{}

// startSoakServer starts a server whose handler can count the requests of each connection.
func startSoakServer(handler http.Handler, start func(*httptest.Server)) *httptest.Server {
	srv := httptest.NewUnstartedServer(handler)
	srv.Config.ErrorLog = log.New(io.Discard, "", 0)
	srv.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		return context.WithValue(ctx, requestsOnConn{}, new(atomic.Int32))
	}
	start(srv)
	return srv
}
