package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
)

const (
	replicas    = 3
	slowReplica = 0
	spellEvery  = 1000 // calls
)

// A cluster puts more trouble in front of a service. One replica is slow, and each renews
// a connection after 20 requests. Once in every 1,000 calls all are down for 300 ms, and
// later they answer 429 for 200 calls whenever they are working on four.
type cluster struct {
	*faultyService
	latest, working, downUntil atomic.Int64
	served                     [replicas]atomic.Int64
	renewed, ranges, posts     atomic.Int64
}

func (c *cluster) replica(n int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if count, _ := r.Context().Value(requestsOnConn{}).(*atomic.Int32); count.Add(1) == 20 {
			w.Header().Set("Connection", "close") // which HTTP/2 turns into a GOAWAY
			c.renewed.Add(1)
		}
		if r.Method == http.MethodPost {
			c.posts.Add(1)
		}
		if status := c.admit(idOf(r)); status != http.StatusOK {
			c.calls[idOf(r)].failed.Store(true)
			w.WriteHeader(status)
			return
		}
		if r.Header.Get("Range") != "" {
			c.ranges.Add(1)
		}
		if c.served[n].Add(1); n == slowReplica {
			time.Sleep(250 * time.Millisecond) // far above the delays of a busy machine
		}
		c.ServeHTTP(w, r)
	})
}

// admit returns the status with which the cluster turns call id away, or 200.
func (c *cluster) admit(id int) int {
	if int64(id) > c.latest.Load() {
		c.latest.Store(int64(id))
	}
	if id%spellEvery == 300 && !c.calls[id].failed.Load() {
		c.downUntil.Store(time.Now().Add(300 * time.Millisecond).UnixNano())
	}
	if time.Now().UnixNano() < c.downUntil.Load() {
		return http.StatusServiceUnavailable
	}
	if place := c.latest.Load() % spellEvery; place >= 600 && place < 800 {
		defer c.working.Add(-1)
		if c.working.Add(1) > 4 {
			return http.StatusTooManyRequests
		}
		time.Sleep(30 * time.Millisecond)
	}
	return http.StatusOK
}

// soakEvents counts what a client went through, to show that the soak reached it.
type soakEvents struct{ heldBack, throttled, resumed, postsWritten atomic.Int64 }

func (e *soakEvents) listener() rebound.Listener {
	return rebound.Listener{
		OnAttempt: func(_ context.Context, a rebound.Attempt) {
			if a.Waited > 0 {
				e.heldBack.Add(1)
			}
			if a.Resume && a.Outcome == rebound.OutcomeAnswered {
				e.resumed.Add(1)
			}
		},
		OnChange: func(_ context.Context, c rebound.Change) {
			if c.State == string(rebound.HostThrottled) {
				e.throttled.Add(1)
			}
		},
	}
}

// around counts the POSTs that rt writes. It also has streams recorded, so that a long
// one can be sent again after a GOAWAY. Other POSTs keep the default of no permission.
func (e *soakEvents) around(rt http.RoundTripper) http.RoundTripper {
	trace := &httptrace.ClientTrace{WroteHeaders: func() { e.postsWritten.Add(1) }}
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		ctx := req.Context()
		if req.Method == http.MethodPost {
			ctx = httptrace.WithClientTrace(ctx, trace)
		}
		if req.GetBody == nil {
			ctx = rebound.Override(ctx, rebound.AllowWhen(rebound.NotApplied))
		}
		return rt.RoundTrip(req.WithContext(ctx))
	})
}

func soakCluster(t *testing.T, start func(*httptest.Server)) (soakResult, *cluster, *soakEvents) {
	c := &cluster{faultyService: &faultyService{calls: make([]ledger, *soakCalls), noETag: func(id int) bool { return id%2 == 0 }}}
	var servers []*httptest.Server
	var urls []string
	for n := range replicas {
		servers = append(servers, startSoakServer(c.replica(n), start))
		urls = append(urls, servers[n].URL)
	}
	pool := rebound.NewPool()
	pool.TLSClientConfig = trust(servers[0])
	events := new(soakEvents)
	transport := rebound.NewTransport(pool,
		rebound.WithGuard(failover.New(failover.Config{Service: "soak", Endpoints: urls})),
		rebound.WithMaxAttempts(20), // so many that no run of bad luck explains a failure
		rebound.WithBackoff(rebound.Exponential(5*time.Millisecond, 2).Cap(time.Second)),
		rebound.WithListener(events.listener()),
	)
	defer transport.CloseIdleConnections()

	failures := soak(t, events.around(transport), "http://soak", c.faultyService)
	for _, srv := range servers {
		stopSoakServer(srv)
	}
	return c.result(failures), c, events
}

func TestSoakOfACluster(t *testing.T) {
	require.GreaterOrEqual(t, *soakCalls, spellEvery, "too few calls to meet every kind of trouble")
	out := newTable(t, fmt.Sprintf("Soak of %d replicas: %d calls, seed %d.", replicas, *soakCalls, *soakSeed),
		"protocol", "failed, lost, doubled, damaged", "attempts held back", "times throttled", "slow replica's share",
		"connections renewed", "POSTs turned away", "resumes", "by range")
	checkLeaks := watchLeaks(t)

	for _, protocol := range soakProtocols {
		r, c, events := soakCluster(t, protocol.start)
		var served int64
		for n := range replicas {
			served += c.served[n].Load()
		}
		slowShare, turnedAway := float64(c.served[slowReplica].Load())/float64(served), events.postsWritten.Load()-c.posts.Load()
		out.row(protocol.name, fmt.Sprint(len(r.failed), len(r.lost), r.doubled, r.damaged), fmt.Sprint(events.heldBack.Load()),
			fmt.Sprint(events.throttled.Load()), fmt.Sprintf("%.0f%%", 100*slowShare), fmt.Sprint(c.renewed.Load()),
			fmt.Sprint(turnedAway), fmt.Sprint(events.resumed.Load()), fmt.Sprint(c.ranges.Load()))

		assert.NoError(t, errors.Join(r.failed...), "idempotent calls failed")
		r.checkWrites(t)
		assert.Positive(t, events.heldBack.Load(), "flow control held no attempt back")
		assert.Positive(t, events.throttled.Load(), "flow control set no pace")
		assert.Less(t, slowShare, 0.25, "the balancer did not spare the slow replica")
		assert.Positive(t, c.ranges.Load(), "no download was resumed by a range")
		assert.Greater(t, events.resumed.Load(), c.ranges.Load(), "no download was fetched again")
		if protocol.name == "HTTP/2" {
			assert.Positive(t, turnedAway, "no POST met a GOAWAY")
		}
	}
	checkLeaks()
}
