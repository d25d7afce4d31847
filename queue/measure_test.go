package queue_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/queue"
	"github.com/rebound/rebound/queue/internal/testbroker"
)

// onEachStore runs bench with a function that makes an empty store.
func onEachStore(b *testing.B, bench func(b *testing.B, newStore func() queue.Store)) {
	b.Run("sqlite", func(b *testing.B) { bench(b, func() queue.Store { return newFile(b) }) })
	b.Run("rabbitmq", func(b *testing.B) {
		bench(b, func() queue.Store {
			url, _ := testbroker.NewStore(b)
			return openBroker(b, url)
		})
	})
}

// fill enqueues n requests of 256 bytes from so many callers, and returns how long
// that took.
func fill(b *testing.B, q *queue.Queue, url string, n, callers int) time.Duration {
	body := make([]byte, 256)
	var taken atomic.Int64
	var running sync.WaitGroup
	began := time.Now()
	for range callers {
		running.Go(func() {
			for taken.Add(1) <= int64(n) && !b.Failed() {
				req, _ := http.NewRequest(http.MethodPut, url, bytes.NewReader(body))
				_, err := q.Enqueue(req)
				assert.NoError(b, err)
			}
		})
	}
	running.Wait()
	return time.Since(began)
}

// BenchmarkEnqueue compares 32 callers with one, who pays for a commit or awaits a
// confirm for each request in turn. They alternate, so that noise strikes both.
func BenchmarkEnqueue(b *testing.B) {
	onEachStore(b, func(b *testing.B, newStore func() queue.Store) {
		const round = 1000
		q := newQueue(b, newStore(), queue.Config{})
		var inTurn, together time.Duration
		for b.Loop() {
			inTurn += fill(b, q, "http://never-sent.test/", round, 1)
			together += fill(b, q, "http://never-sent.test/", round, 32)
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(b.N*round)/inTurn.Seconds(), "in-turn/s")
		b.ReportMetric(float64(b.N*round)/together.Seconds(), "32-callers/s")
		b.ReportMetric(inTurn.Seconds()/together.Seconds(), "ratio")
	})
}

// BenchmarkBacklog compares a worker's rate and memory with 10,000 requests waiting
// and with 1,000,000, all of them due. Filling the stores takes minutes.
func BenchmarkBacklog(b *testing.B) {
	testenv.Long(b)
	const few, many, round, rounds = 10_000, 1_000_000, 5000, 21
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer server.Close()
	onEachStore(b, func(b *testing.B, newStore func() queue.Store) {
		type side struct {
			store         queue.Store
			rates, memory []float64
		}
		sides := map[int]*side{few: {store: newStore()}, many: {store: newStore()}}
		for n, s := range sides {
			fill(b, newQueue(b, s.store, queue.Config{}), server.URL, n, 512)
		}
		var ratios []float64 // of rounds that are next to each other, and so meet the same noise
		for order := []*side{sides[few], sides[many]}; b.Loop(); {
			for range rounds {
				slices.Reverse(order)
				for _, s := range order {
					sent, rate, memory := deliverSome(b, s.store, round)
					s.rates, s.memory = append(s.rates, rate), append(s.memory, memory)
					fill(b, newQueue(b, s.store, queue.Config{}), server.URL, sent, 512)
				}
				ratios = append(ratios, sides[many].rates[len(ratios)]/sides[few].rates[len(ratios)])
			}
		}
		median := func(all []float64) float64 { return slices.Sorted(slices.Values(all))[len(all)/2] }
		b.ReportMetric(0, "ns/op")
		for n, s := range sides {
			b.ReportMetric(median(s.rates), fmt.Sprintf("deliveries/s@%d", n))
			b.ReportMetric(median(s.memory), fmt.Sprintf("resident-MiB@%d", n))
		}
		b.ReportMetric(median(ratios), "ratio")
	})
}

// deliverSome works until n requests are delivered. It returns how many were in
// the end, and the rate and the memory of the process at the nth.
func deliverSome(b *testing.B, store queue.Store, n int64) (sent int, rate, memory float64) {
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	transport := rebound.NewTransport(rebound.NewPool())
	defer transport.CloseIdleConnections()
	debug.FreeOSMemory()
	var count atomic.Int64
	began := time.Now()
	q := newQueue(b, store, queue.Config{Transport: transport, OnResult: func(_ context.Context, r queue.Result) {
		assert.Equal(b, queue.Delivered, r.State)
		if count.Add(1) == n {
			rate, memory = float64(n)/time.Since(began).Seconds(), residentMiB(b)
			stop()
		}
	}})
	require.ErrorIs(b, q.Work(ctx), context.Canceled)
	return int(count.Load()), rate, memory
}

// residentMiB asks the system, since SQLite's memory is not on Go's heap.
func residentMiB(b *testing.B) float64 {
	if runtime.GOOS != "linux" {
		return 0
	}
	status, err := os.ReadFile("/proc/self/status")
	assert.NoError(b, err)
	kib, _ := strconv.ParseFloat(string(regexp.MustCompile(`VmRSS:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	return kib / 1024
}
