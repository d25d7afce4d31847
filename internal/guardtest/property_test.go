package guardtest_test

import (
	"context"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/breaker"
	"github.com/rebound/rebound/bulkhead"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/hedge"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/ratelimit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var seeds = flag.Uint64("seeds", testenv.Size[uint64](100, 500), "how many random combinations to try")

const ms = time.Millisecond

// Each seed fixes the features, the calls and the faults that each attempt of a
// call meets; the order of events at one instant is left to the scheduler. A
// goroutine that is left behind fails its bubble.
//
//	go test ./internal/guardtest -v -run AnyCombination -seeds 20000 | grep -v seed
func TestAnyCombinationKeepsThePromises(t *testing.T) {
	var seen tally
	for seed := range *seeds {
		guardtest.Bubble(t, fmt.Sprint("seed ", seed), func(t *testing.T) { newWorld(t, seed, &seen).run() })
	}
	t.Log(seen.counts)
	if seen.counts["worlds"] >= 500 {
		for _, event := range []string{"hedge", "answered", "attempts", "canceled", "deadline", "unsafe", "refused", "ejected", "open", "half_open", "paused", "full"} {
			assert.Positive(t, seen.counts[event], "no combination led to %q", event)
		}
	}
}

// A tally shows that the combinations reach what they are meant to test.
type tally struct {
	sync.Mutex
	counts map[string]int
}

func (t *tally) add(event string) {
	t.Lock()
	defer t.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[event]++
}

type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }
func (d dice) upTo(limit time.Duration) time.Duration {
	return time.Duration(1+d.IntN(int(limit/ms))) * ms
}

type world struct {
	t    *testing.T
	seed uint64
	seen *tally

	client      *http.Client
	maxAttempts int
	slots       int
	pool        *failover.Pool
	limiter     *ratelimit.Limiter
	bulkhead    *bulkhead.Bulkhead

	calls      [40]call
	openBodies atomic.Int64 // of requests and responses
	atBase     sync.Map     // host → *atomic.Int64
}

type call struct {
	host, payload string
	safe          bool
	sent          atomic.Int64
	returned      atomic.Bool
}

func newWorld(t *testing.T, seed uint64, seen *tally) *world {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	w := &world{t: t, seed: seed, seen: seen, maxAttempts: 1 + d.IntN(6), slots: 1 + d.IntN(8)}
	w.pool = guardtest.Must(failover.New(failover.Config{
		Service: "orders", Endpoints: []string{"http://a", "http://b/v1", "http://c"}[:1+d.IntN(3)],
		Balance:           []failover.Balance{failover.RoundRobin, failover.LeastOutstanding}[d.IntN(2)],
		RetriesSameServer: d.IntN(2), EjectAfter: d.IntN(4), EjectFor: d.upTo(300 * ms),
	}))
	w.limiter = guardtest.Must(ratelimit.New(ratelimit.Config{PerSecond: float64(10 + d.IntN(200)), Burst: d.IntN(5), MaxWait: d.upTo(500 * ms)}))
	w.bulkhead = guardtest.Must(bulkhead.New(bulkhead.Config{MaxInFlight: w.slots, MaxQueue: d.IntN(6) - 1, MaxWait: d.upTo(200 * ms), Adaptive: d.IntN(2) == 0}))

	opts := []rebound.Option{
		rebound.WithBackoff(rebound.Constant(d.upTo(50 * ms))),
		rebound.WithListener(rebound.Listener{OnChange: func(_ context.Context, c rebound.Change) { seen.add(c.State) }}),
	}
	for _, feature := range []rebound.Option{
		rebound.WithGuard(w.pool),
		rebound.WithGuard(w.limiter),
		rebound.WithGuard(guardtest.Must(breaker.New(breaker.Config{FailureRate: 0.5, MinCalls: 1 + d.IntN(8), OpenFor: d.upTo(100 * ms), Probes: d.IntN(3)}))),
		rebound.WithGuard(guardtest.Must(hedge.New(hedge.Config{Delay: d.upTo(30 * ms), Percentile: float64(d.IntN(2)) / 2, MaxShare: 1, Writes: true}))),
		rebound.WithBudget(rebound.NewBudget(rebound.BudgetConfig{Burst: 1 + d.IntN(20)})),
		rebound.WithAttemptTimeout(d.upTo(150 * ms)),
		rebound.WithMaxElapsed(d.upTo(time.Second)),
		rebound.WithBufferedResponse(1 << 10),
		rebound.WithBeforeAttempt(func(req *http.Request, _ rebound.Attempt) error { req.Header.Add("Signed", "1"); return nil }),
		rebound.WithStrategy(func(a rebound.Attempt) rebound.Decision {
			if a.Response != nil {
				_, _ = a.Response.Body.Read(make([]byte, 1))
			}
			return rebound.Decision{}
		}),
		rebound.WithFallback(func(*http.Request, rebound.Record) (*http.Response, error) {
			return &http.Response{StatusCode: 299}, nil
		}),
	} {
		if d.oneIn(2) {
			opts = append(opts, feature)
		}
	}
	if d.oneIn(2) {
		opts = append(opts, rebound.WithGuard(w.bulkhead))
	} else {
		w.slots = 2 * len(w.calls)
	}
	w.client = &http.Client{Transport: rebound.NewTransport(w, append(opts, rebound.WithMaxAttempts(w.maxAttempts))...)}
	return w
}

func (w *world) run() {
	w.seen.add("worlds")
	var callers sync.WaitGroup
	for id := range w.calls {
		callers.Go(func() { w.call(id) })
	}
	callers.Wait()
	synctest.Wait()

	assert.Zero(w.t, w.openBodies.Load(), "bodies left open")
	for _, s := range w.bulkhead.Hosts() {
		assert.Zero(w.t, s.InFlight+s.Waiting, "slots of %s", s.Host)
	}
	for _, s := range w.pool.Hosts() {
		assert.Zero(w.t, s.Outstanding, "outstanding at %s", s.Host)
	}
	for _, s := range w.limiter.Hosts() {
		assert.Zero(w.t, s.Waiting, "waiting for %s", s.Host)
	}
}

func (w *world) body(text string) io.ReadCloser {
	w.openBodies.Add(1)
	return &guardtest.Body{Reader: strings.NewReader(text), OnClose: func() { w.openBodies.Add(-1) }}
}

func (w *world) call(id int) {
	d, c := dice{rand.New(rand.NewPCG(w.seed, uint64(1+id)<<32))}, &w.calls[id]
	time.Sleep(d.upTo(500 * ms))

	ctx := context.Background() // one that never ends hides no leak
	var cancel context.CancelFunc
	switch d.IntN(6) {
	case 0:
		ctx, cancel = context.WithTimeout(ctx, d.upTo(150*ms))
		defer cancel()
	case 1:
		ctx, cancel = context.WithCancel(ctx)
		defer time.AfterFunc(d.upTo(150*ms), cancel).Stop()
		defer cancel()
	}

	method := []string{"GET", "PUT", "POST"}[d.IntN(3)]
	c.host, c.safe = []string{"orders", "orders", "orders", "other"}[d.IntN(4)], method != "POST"
	req := guardtest.Request(ctx, w.t, method, fmt.Sprintf("http://%s/?%d", c.host, id), nil)
	if method != "GET" {
		c.payload = strings.Repeat(fmt.Sprint(id, ","), 100)
		req.Body = w.body(c.payload)
		if d.oneIn(2) {
			req.GetBody = func() (io.ReadCloser, error) { return w.body(c.payload), nil }
		}
	}
	if !c.safe && d.oneIn(3) {
		req.Header.Set("Idempotency-Key", "key")
		c.safe = true
	}

	resp, err := w.client.Do(req)
	c.returned.Store(true)
	req.Header.Set("Reused", "1")
	record := rebound.RecordOf(resp, err)
	w.seen.add(string(record.Reason))
	if record.Final.Hedge {
		w.seen.add("hedge")
	}
	if err != nil {
		return
	}
	defer resp.Body.Close()
	time.Sleep(d.upTo(20 * ms))
	if d.oneIn(2) {
		body, err := io.ReadAll(resp.Body)
		if resp.StatusCode == http.StatusOK && ctx.Err() == nil {
			assert.NoError(w.t, err)
			assert.Equal(w.t, strconv.Itoa(id), string(body))
		}
	}
}

// RoundTrip plays the hosts, and checks each attempt that reaches them.
func (w *world) RoundTrip(req *http.Request) (*http.Response, error) {
	id, _ := strconv.Atoi(req.URL.RawQuery)
	c, ctx := &w.calls[id], req.Context()
	number := c.sent.Add(1)
	d := dice{rand.New(rand.NewPCG(w.seed, uint64(1+id)<<32+uint64(number)))}
	assert.LessOrEqual(w.t, int(number), w.maxAttempts, "attempts of call %d", id)
	assert.True(w.t, c.safe || number == 1, "call %d was repeated", id)
	assert.Equal(w.t, c.host == "other", req.URL.Host == "other")
	assert.LessOrEqual(w.t, len(req.Header["Signed"]), 1)
	defer func() { assert.False(w.t, c.returned.Load(), "an attempt outlived call %d", id) }()

	count, _ := w.atBase.LoadOrStore(req.URL.Host, new(atomic.Int64))
	assert.LessOrEqual(w.t, int(count.(*atomic.Int64).Add(1)), w.slots, "attempts in flight")
	defer count.(*atomic.Int64).Add(-1)

	if req.Body != nil {
		defer req.Body.Close()
		if !d.oneIn(4) {
			if got, err := io.ReadAll(req.Body); ctx.Err() == nil {
				assert.NoError(w.t, err)
				assert.Equal(w.t, c.payload, string(got))
			}
		}
	}

	gone := ctx.Done()
	if d.oneIn(5) {
		gone = nil // the response is already on its way
	}
	select {
	case <-time.After(d.upTo([]time.Duration{5 * ms, 40 * ms, 200 * ms}[d.IntN(3)])):
	case <-gone:
		return nil, ctx.Err()
	}

	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Request: req}
	text := strconv.Itoa(id)
	switch d.IntN(14) {
	case 0, 1:
		return nil, errors.New("reset")
	case 2:
		return nil, x509.UnknownAuthorityError{}
	case 3, 4:
		resp.StatusCode = http.StatusServiceUnavailable
	case 5:
		resp.StatusCode, text = http.StatusBadGateway, tooLongToKeep
	case 6:
		resp.StatusCode = http.StatusTooManyRequests
		resp.Header.Set("Retry-After", "0.1")
	case 7:
		resp.StatusCode = http.StatusNotFound
	}
	resp.Body = boundBody{w.body(text), ctx}
	return resp, nil
}

var tooLongToKeep = strings.Repeat("x", 300<<10)

// A boundBody ends with its context, as those of net/http do.
type boundBody struct {
	io.ReadCloser
	ctx context.Context
}

func (b boundBody) Read(p []byte) (int, error) {
	if err := b.ctx.Err(); err != nil {
		return 0, err
	}
	return b.ReadCloser.Read(p)
}
