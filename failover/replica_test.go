package failover_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/guardtest"
)

// A replica is a server that can be killed. It keeps its port meanwhile, which
// another program might take, and resets each connection.
type replica struct {
	net.Listener
	served atomic.Int64

	mu    sync.Mutex
	dead  bool
	conns []net.Conn
}

func startReplica(t *testing.T, handler http.HandlerFunc) *replica {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	r := &replica{Listener: listener}
	srv := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.served.Add(1)
		handler(w, req)
	})}
	go srv.Serve(r) //nolint:errcheck // It ends with the test.
	t.Cleanup(func() { _ = srv.Close() })
	return r
}

func (r *replica) Accept() (net.Conn, error) {
	conn, err := r.Listener.Accept()
	if err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.conns = append(r.conns, conn)
		r.resetIfDead()
	}
	return conn, err
}

func (r *replica) setDead(dead bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dead = dead
	r.resetIfDead()
}

func (r *replica) resetIfDead() {
	if !r.dead {
		return
	}
	for _, conn := range r.conns {
		_ = conn.(*net.TCPConn).SetLinger(0)
		_ = conn.Close()
	}
	r.conns = nil
}

func TestAReplicaIsKilledUnderLoad(t *testing.T) {
	t.Parallel()
	cfg := failover.Config{EjectFor: 500 * time.Millisecond, MaxEjectFor: s}
	var posts sync.Map
	var calls, attempts, toVictim, failed, failedPosts, doubled atomic.Int64
	var victim *replica
	for range 3 {
		victim = startReplica(t, func(w http.ResponseWriter, req *http.Request) {
			id, err := io.ReadAll(req.Body)
			if req.Method == http.MethodPost && err == nil {
				if _, seen := posts.LoadOrStore(string(id), true); seen {
					doubled.Add(1)
				}
			}
			time.Sleep(2 * time.Millisecond)
			fmt.Fprint(w, "ok")
		})
		cfg.Endpoints = append(cfg.Endpoints, "http://"+victim.Addr().String())
	}
	cfg.Service = "orders"
	client := rebound.NewClient(rebound.WithGuard(guardtest.Must(failover.New(cfg))), rebound.WithListener(rebound.Listener{
		OnAttempt: func(_ context.Context, a rebound.Attempt) {
			attempts.Add(1)
			if a.Request.URL.Host == victim.Addr().String() {
				toVictim.Add(1)
			}
		},
	}))
	defer client.CloseIdleConnections()

	var stopped atomic.Bool
	var callers sync.WaitGroup
	stop := func() { stopped.Store(true); callers.Wait() }
	defer stop()
	for range 64 {
		callers.Go(func() {
			for !stopped.Load() {
				id := calls.Add(1)
				method, failures := []string{"GET", "PUT", "POST"}[id%7%3], &failed
				var body io.Reader
				if method != "GET" {
					body = strings.NewReader(strconv.FormatInt(id, 10))
				}
				if method == "POST" {
					failures = &failedPosts
				}
				if guardtest.Call(client, guardtest.Request(t.Context(), t, method, service, body)).Body != "ok" {
					failures.Add(1)
				}
			}
		})
	}
	awaitMore := func(n *atomic.Int64, more int64) {
		want := n.Load() + more
		require.Eventually(t, func() bool { return n.Load() >= want }, time.Minute, time.Millisecond)
	}

	awaitMore(&victim.served, 300)
	victim.setDead(true)
	killed := time.Now()
	attempts.Store(0)
	toVictim.Store(0)
	awaitMore(&attempts, 10_000)
	later, wasted := attempts.Load(), toVictim.Load()
	probes := int64(time.Since(killed) / cfg.MaxEjectFor) // a slow machine has time for more

	victim.setDead(false)
	returned := time.Now()
	awaitMore(&victim.served, 300)
	stop()

	t.Logf("%d calls: %d idempotent ones failed, %d POSTs failed, %d were doubled", calls.Load(), failed.Load(), failedPosts.Load(), doubled.Load())
	t.Logf("%d of %d later attempts (%.3f%%) went to the dead replica, which had traffic %v after its return",
		wasted, later, 100*float64(wasted)/float64(later), time.Since(returned).Round(100*time.Millisecond))
	assert.Zero(t, failed.Load())
	assert.Zero(t, doubled.Load())
	assert.Less(t, wasted-probes, later/100)
}
