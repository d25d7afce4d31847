// Package poolsim runs clients with a failover pool against simulated servers, in virtual time.
package poolsim

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
)

// A Scenario is some servers and the calls that they get.
type Scenario struct {
	Servers []Server
	Weights []int // of the servers; nil for all alike

	Clients int     // that share nothing; each call picks one at random. Zero is 1.
	Rate    float64 // calls a second, from all clients together
	For     time.Duration
	Poisson bool // calls arrive at random, and not at an even pace
	Seed    uint64

	// Post makes the calls POSTs that may be repeated after 429 and 503, in place of GETs.
	Post bool

	Deadline time.Duration // of each call; zero for none
	CutOff   time.Duration // when the calls still under way are cancelled; zero for after an hour

	Balance failover.Balance
	Options func() []rebound.Option // of each client; may be nil
}

// A Result is what the callers and servers saw.
type Result struct {
	Calls, Failed int
	Mean          time.Duration // of the calls that were not cut off
	Attempts      []int         // at each server
	Ejections     int
}

// Success is the share of the calls that got a 200.
func (r Result) Success() float64 { return 1 - float64(r.Failed)/float64(r.Calls) }

// Share is the part of all attempts that went to one server.
func (r Result) Share(server int) float64 { return float64(r.Attempts[server]) / float64(r.total()) }

// Load is the attempts per call.
func (r Result) Load() float64 { return float64(r.total()) / float64(r.Calls) }

func (r Result) total() (n int) {
	for _, attempts := range r.Attempts {
		n += attempts
	}
	return n
}

func (r Result) String() string {
	return fmt.Sprintf("%.2f%% (%d of %d failed), mean %v, load %.2f, %d ejections",
		100*r.Success(), r.Failed, r.Calls, r.Mean.Round(100*time.Microsecond), r.Load(), r.Ejections)
}

// Run plays s. The result depends only on s and on the client's jitter, so a scenario in
// which no call waits to retry always has the same. Run must not be called inside a synctest bubble.
func (s Scenario) Run(t *testing.T) (result Result) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{Scenario: s, start: time.Now(), open: make([]int, len(s.Servers)), rand: rand.New(rand.NewPCG(s.Seed, 1))}
		w.result.Attempts = make([]int, len(s.Servers))
		w.play(t)
		result = w.result
	})
	return result
}

// A world is a scenario under way, and the base transport of its clients.
type world struct {
	Scenario
	start time.Time

	mu     sync.Mutex
	rand   *rand.Rand
	open   []int
	result Result
	ended  int
	took   time.Duration
}

func (w *world) play(t *testing.T) {
	clients := make([]*rebound.Transport, max(w.Clients, 1))
	for i := range clients {
		clients[i] = w.newClient(t)
	}
	ctx, cutOff := context.WithCancel(t.Context())
	defer cutOff()
	defer time.AfterFunc(cmp.Or(w.CutOff, w.For+time.Hour), cutOff).Stop()

	var calls sync.WaitGroup
	arrivals := rand.New(rand.NewPCG(w.Seed, 2))
	for w.result.Calls = 0; w.result.Calls < int(w.Rate*w.For.Seconds()+0.5); w.result.Calls++ {
		client, number, gap := clients[arrivals.IntN(len(clients))], w.result.Calls, float64(time.Second)/w.Rate
		calls.Go(func() { w.call(ctx, client, number) })
		if w.Poisson {
			gap *= arrivals.ExpFloat64()
		}
		// The extra nanosecond keeps the events of different calls from falling on one
		// instant, where the scheduler would choose their order.
		time.Sleep(time.Duration(gap) + 1)
	}
	calls.Wait()
	w.result.Mean = w.took / time.Duration(max(w.ended, 1))
}

func (w *world) newClient(t *testing.T) *rebound.Transport {
	list := make([]failover.Endpoint, len(w.Servers))
	for i := range list {
		if list[i].URL = "http://s" + strconv.Itoa(i); w.Weights != nil {
			list[i].Weight = w.Weights[i]
		}
	}
	pool, err := failover.New(failover.Config{
		Service: "service", Balance: w.Balance,
		Resolver: func(context.Context) ([]failover.Endpoint, error) { return list, nil },
	})
	require.NoError(t, err)
	require.NoError(t, pool.Refresh(t.Context()))

	opts := []rebound.Option{rebound.WithGuard(pool), rebound.WithListener(rebound.Listener{OnChange: w.countEjection})}
	if w.Post {
		opts = append(opts, rebound.AllowWhen(func(a rebound.Attempt) bool {
			return a.StatusCode == http.StatusTooManyRequests || a.StatusCode == http.StatusServiceUnavailable
		}))
	}
	if w.Options != nil {
		opts = append(opts, w.Options()...)
	}
	return rebound.NewTransport(w, opts...)
}

func (w *world) countEjection(_ context.Context, c rebound.Change) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if c.State == string(failover.Ejected) {
		w.result.Ejections++
	}
}

type callKey struct{}

func (w *world) call(run context.Context, client *rebound.Transport, number int) {
	ctx := context.WithValue(run, callKey{}, number)
	if w.Deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, w.Deadline)
		defer cancel()
	}
	method := http.MethodGet
	if w.Post {
		method = http.MethodPost
	}
	req, _ := http.NewRequestWithContext(ctx, method, "http://service/", http.NoBody)
	began := time.Now()
	resp, err := client.RoundTrip(req)
	if err == nil {
		_ = resp.Body.Close()
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil || resp.StatusCode != http.StatusOK {
		w.result.Failed++
	}
	if run.Err() == nil {
		w.ended++
		w.took += time.Since(began)
	}
}

// RoundTrip plays the servers.
func (w *world) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	server, _ := strconv.Atoi(strings.TrimPrefix(req.URL.Host, "s"))
	call, _ := ctx.Value(callKey{}).(int)
	w.mu.Lock()
	w.open[server]++
	w.result.Attempts[server]++
	answer := w.Servers[server](Arrival{At: time.Since(w.start), Call: call, Open: w.open[server], Rand: w.rand})
	w.mu.Unlock()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.open[server]--
	}()

	if answer.Status == 0 {
		if trace := httptrace.ContextClientTrace(ctx); trace != nil && trace.GetConn != nil {
			trace.GetConn(req.URL.Host) // with no GotConn, the proof that nothing was sent
		}
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
	timer := time.NewTimer(answer.After)
	defer timer.Stop()
	select {
	case <-timer.C:
		return &http.Response{StatusCode: answer.Status, Header: answer.Header, Body: http.NoBody, Request: req}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
