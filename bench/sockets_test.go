package bench

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/testenv"
)

// These are storms on loopback and in real time, since a simulator can flatter.

// A tally counts the calls of a storm, and the requests that its host got.
type tally struct{ calls, succeeded, requests atomic.Int64 }

func (t *tally) get(ctx context.Context, rt http.RoundTripper, url string) {
	t.calls.Add(1)
	resp, err := rt.RoundTrip(newRequest(http.MethodGet, url, nil).WithContext(ctx))
	if err != nil {
		return
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err == nil && resp.StatusCode == http.StatusOK {
		t.succeeded.Add(1)
	}
}

// counting returns a pool of connections whose requests t counts.
func (t *tally) counting(tb testing.TB) http.RoundTripper {
	pool := rebound.NewPool()
	tb.Cleanup(pool.CloseIdleConnections)
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		t.requests.Add(1)
		return pool.RoundTrip(req)
	})
}

func (t *tally) success() float64 { return float64(t.succeeded.Load()) / float64(t.calls.Load()) }

func (t *tally) String() string {
	return fmt.Sprintf("%.4g%%, %.2f", 100*t.success(), float64(t.requests.Load())/float64(t.calls.Load()))
}

// batch has 200 workers share 2,000 jobs.
func (t *tally) batch(ctx context.Context, rt http.RoundTripper, url string) string {
	began := time.Now()
	var taken atomic.Int64
	var workers sync.WaitGroup
	for range 200 {
		workers.Go(func() {
			for taken.Add(1) <= 2000 {
				t.get(ctx, rt, url)
			}
		})
	}
	workers.Wait()
	return fmt.Sprintf("%v, %.0f s", t, time.Since(began).Seconds())
}

func TestABatchAgainstNginxOnSockets(t *testing.T) {
	testenv.Long(t)
	out := newTable(t, "2,000 jobs and 200 workers against limit_req at 100 a second.", append([]string{"limit"}, names(stormClients)...)...)
	for _, limit := range []struct {
		burst  string
		status int
	}{{"burst=100 nodelay", 429}, {"burst=5 nodelay", 503}, {"", 503}} {
		row := []string{fmt.Sprint(limit.status, " ", limit.burst)}
		for _, c := range stormClients {
			t.Run(c.name, func(t *testing.T) { // whose end frees the connections that a client has leaked
				var count tally
				nginx := testenv.StartNginx(t, "limit_req_zone $server_port zone=all:1m rate=100r/s;",
					fmt.Sprintf("location / { limit_req zone=all %s; limit_req_status %d; empty_gif; }", limit.burst, limit.status))
				row = append(row, count.batch(t.Context(), c.on(count.counting(t), usual), "http://"+nginx.Addr))
				if c.name == ours.name {
					assert.Greater(t, count.success(), 0.99)
				}
			})
		}
		out.row(row...)
	}
}

// overloadable starts a server with four workers that take 10 ms each, whatever becomes
// of the client, behind a proxy that answers 504 after a second. It stalls from 2 to 4 s.
func overloadable(t *testing.T) string {
	workers, over := make(chan struct{}, 4), make(chan struct{})
	began := time.Now()
	backend := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		select {
		case workers <- struct{}{}:
		case <-over:
			return
		}
		if since := time.Since(began); since > 2*time.Second {
			time.Sleep(4*time.Second - since)
		}
		time.Sleep(10 * time.Millisecond)
		<-workers
	}))
	target, err := url.Parse(backend.URL)
	require.NoError(t, err)
	upstream := &http.Transport{ResponseHeaderTimeout: time.Second, MaxIdleConnsPerHost: 1000}
	front := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport:    upstream,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusGatewayTimeout) },
	})
	t.Cleanup(func() {
		close(over)
		front.Close()
		upstream.CloseIdleConnections()
		backend.Close()
	})
	return front.URL
}

func TestAFleetAgainstAnOverloadedServerOnSockets(t *testing.T) {
	testenv.Long(t)
	out := newTable(t, "50 clients make 250 calls a second for 15 s, with a 5 s deadline, and the server stalls for 2 s.", "client", "result")
	success := map[string]float64{}
	for _, c := range stormClients {
		t.Run(c.name, func(t *testing.T) {
			var count tally
			url := overloadable(t)
			fleet := make([]http.RoundTripper, 50)
			for i := range fleet {
				fleet[i] = c.on(count.counting(t), usual)
			}
			dice := rand.New(rand.NewPCG(1, 2))
			var calls sync.WaitGroup
			for began, due := time.Now(), time.Duration(0); due < 15*time.Second; due += time.Duration(dice.ExpFloat64() * float64(time.Second) / 250) {
				time.Sleep(time.Until(began.Add(due)))
				member := fleet[dice.IntN(len(fleet))]
				calls.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
					defer cancel()
					count.get(ctx, member, url)
				})
			}
			calls.Wait()
			out.row(c.name, count.String())
			success[c.name] = count.success()
		})
	}
	assert.Greater(t, success[ours.name], success[bare.name])
}
