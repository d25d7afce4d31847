package queue_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/queue"
)

// A crowd is a worker among many receivers. Those whose names begin with "bad" answer
// after delay, "distant" in half a second, and the rest in 50 ms.
type crowd struct {
	*queue.Queue
	tb testing.TB

	mu         sync.Mutex
	delay      time.Duration
	open, peak int
	tried      map[string]bool
	answered   map[string]int
}

func newCrowd(tb testing.TB, store queue.Store, cfg queue.Config, delay time.Duration) *crowd {
	c := &crowd{tb: tb, delay: delay, tried: map[string]bool{}, answered: map[string]int{}}
	cfg.Transport = rebound.NewTransport(c)
	c.Queue = newQueue(tb, store, cfg)
	return c
}

func (c *crowd) locked(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

func (c *crowd) RoundTrip(req *http.Request) (*http.Response, error) {
	host, delay := req.URL.Host, 50*time.Millisecond
	c.locked(func() {
		c.open++
		c.peak, c.tried[host] = max(c.peak, c.open), true
		if strings.HasPrefix(host, "bad") {
			delay = c.delay
		} else if host == "distant" {
			delay = time.Second / 2
		}
	})
	defer c.locked(func() { c.open-- })
	select {
	case <-time.After(delay):
		c.locked(func() { c.answered[host]++ })
		return &http.Response{StatusCode: http.StatusOK}, nil
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}

// send enqueues a request for each of the hosts, so many times over.
func (c *crowd) send(times int, body []byte, hosts ...string) {
	var reqs []*http.Request
	for _, host := range slices.Repeat(hosts, times) {
		req, err := http.NewRequest(http.MethodPut, "http://"+host, bytes.NewReader(body))
		require.NoError(c.tb, err)
		reqs = append(reqs, req)
	}
	_, err := c.EnqueueAll(c.tb.Context(), reqs)
	require.NoError(c.tb, err)
}

func (c *crowd) work() (stop func()) {
	ctx, cancel := context.WithCancel(c.tb.Context())
	var worker sync.WaitGroup
	worker.Go(func() { assert.ErrorIs(c.tb, c.Work(ctx), context.Canceled) })
	return func() { cancel(); worker.Wait() }
}

// serve returns how long it takes until n new requests to host are answered, up to a minute.
func (c *crowd) serve(host string, n int) time.Duration {
	var want int
	c.locked(func() { want = c.answered[host] + n })
	began := time.Now()
	c.send(n, nil, host)
	for done := false; !done && time.Since(began) < time.Minute; {
		time.Sleep(5 * time.Millisecond)
		c.locked(func() { done = c.answered[host] >= want })
	}
	return time.Since(began)
}

func badHosts(n int) (hosts []string) {
	for i := range n {
		hosts = append(hosts, fmt.Sprint("bad", i))
	}
	return hosts
}

const forEver = 1000 * time.Hour

func TestReceiversThatStopAnsweringOneAfterAnotherLeaveAHealthyOneItsSpeed(t *testing.T) {
	for name, delay := range map[string]time.Duration{"hung": forEver, "slow": 5 * time.Second} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCrowd(t, newFile(t), queue.Config{}, 0)
				defer c.work()()
				c.send(1, nil, badHosts(10)...)
				time.Sleep(time.Second)
				c.locked(func() { c.delay = delay })
				for _, host := range badHosts(10) {
					c.send(100, nil, host)
					time.Sleep(1100 * time.Millisecond)
				}
				assert.Less(t, c.serve("new", 200), time.Second, "one at a time would take 10 s")
			})
		})
	}
}

func TestANewWorkerServesAHealthyReceiverBehindAThousandThatHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, newFile(t), queue.Config{}, forEver)
		c.send(2, nil, badHosts(1000)...)
		time.Sleep(time.Second)
		defer c.work()()
		assert.Less(t, c.serve("new", 1), time.Second)
		assert.Less(t, c.serve("new", 200), time.Second)
		c.locked(func() { assert.InDelta(t, 1050, c.peak, 50, "each that hangs has about one slot") })
	})
}

func TestMoreReceiversHangThanThereAreSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout, hosts = 2 * time.Second, 800 // more than a store looks at in one claim
		c := newCrowd(t, newFile(t), queue.Config{Concurrency: 256, Timeout: timeout}, forEver)
		c.send(2, nil, badHosts(hosts)...)
		defer c.work()()
		time.Sleep(5 * timeout)
		c.locked(func() { require.Len(t, c.tried, hosts) })
		for i := range 5 {
			assert.Less(t, c.serve(fmt.Sprint("new", i), 20), 300*time.Millisecond)
		}

		c.locked(func() { c.delay = 0 })
		// Its turn mostly comes as the current deliveries time out, and by chance a round or two later.
		assert.Less(t, c.serve("bad7", 3), 5*timeout, "it has recovered")
		c.locked(func() { assert.LessOrEqual(t, c.peak, 256) })
	})
}

func TestReceiversThatWereNeverTriedCannotStopOneThatIsKnownToBeHealthy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, newFile(t), queue.Config{Concurrency: 64}, forEver)
		defer c.work()()
		c.serve("known", 1)
		c.send(1, nil, badHosts(700)...)
		time.Sleep(time.Second)
		assert.Less(t, c.serve("known", 5), time.Second)
	})
}

func TestPerHostLimitsOneReceiver(t *testing.T) {
	for want, cfg := range map[int]queue.Config{32: {}, 5: {Concurrency: 10}, 1: {Concurrency: 1}, 150: {PerHost: 150}} {
		synctest.Test(t, func(t *testing.T) {
			c := newCrowd(t, newFile(t), cfg, 2*time.Second)
			c.send(2*want, nil, "bad")
			began := time.Now()
			require.NoError(t, c.Drain(t.Context()))
			assert.Equal(t, want, c.peak)
			assert.InDelta(t, 4, time.Since(began).Seconds(), 0.5)
		})
	}
}

// heavy hands out the largest requests, which all share their bytes.
type heavy struct {
	queue.Store
	queue.Consumer
	request []byte
}

func (h heavy) Consume(ctx context.Context, capacity int) (_ queue.Consumer, err error) {
	h.Consumer, err = h.Store.Consume(ctx, capacity)
	return h, err
}

func (h heavy) Claim(ctx context.Context, admit func(string) bool) ([]queue.Claim, error) {
	claims, err := h.Consumer.Claim(ctx, admit)
	for i := range claims {
		claims[i].Request = h.request
	}
	return claims, err
}

func TestAWorkerHoldsAtMostAGibibyteOfRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sample := newFile(t)
		newCrowd(t, sample, queue.Config{}, 0).send(1, make([]byte, queue.MaxBody), "bad")
		for e, err := range sample.Entries(t.Context(), queue.Filter{}) {
			require.NoError(t, err)
			c := newCrowd(t, heavy{Store: newFile(t), request: e.Request}, queue.Config{}, forEver)
			c.send(1, nil, badHosts(200)...)
			stop := c.work()
			time.Sleep(time.Second)
			stop()
			assert.InDelta(t, 114, c.peak, 14)
		}
	})
}
