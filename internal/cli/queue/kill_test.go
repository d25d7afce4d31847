package queue

import (
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/queue"
)

func TestQueueLosesNothingToAFewKills(t *testing.T) {
	testenv.Full(t) // it waits out the leases of the killed
	t.Parallel()
	killWorkersOnEachStore(t, 1000, 4)
}

func TestQueueLosesNothingToTwentyKills(t *testing.T) {
	testenv.Long(t)
	killWorkersOnEachStore(t, 10_000, 20)
}

func killWorkersOnEachStore(t *testing.T, requests, kills int) {
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		killWorkers(t, newStorePath(t), func() {}, requests, kills)
	})
	t.Run("rabbitmq", func(t *testing.T) {
		t.Parallel()
		broker := testenv.StartBroker(t)
		killWorkers(t, broker.URL, broker.Restart, requests, kills)
	})
}

// A ledger is a flaky server that notes what it applied.
type ledger struct {
	mu       sync.Mutex
	random   *rand.Rand
	keys     map[string]string // by path, as they were stored
	applied  map[string]int
	failed   int
	mistaken int // requests with another key or body than they were stored with
}

func (l *ledger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return // its worker was killed
	}
	time.Sleep(20 * time.Millisecond) // so that each kill cuts deliveries off
	l.mu.Lock()
	defer l.mu.Unlock()
	if string(body) != r.URL.Path || r.Header.Get("Idempotency-Key") != l.keys[r.URL.Path] {
		l.mistaken++
	}
	switch luck := l.random.IntN(10); luck {
	case 0:
		l.failed++
		panic(http.ErrAbortHandler)
	case 1, 2:
		l.failed++
		w.WriteHeader(http.StatusServiceUnavailable)
	default:
		l.applied[r.URL.Path]++
	}
}

func (l *ledger) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.applied)
}

// killWorkers has two workers deliver the requests, and kills one or the other at
// even steps. It kills the broker right after enqueueing, and again halfway.
func killWorkers(t *testing.T, location string, restartBroker func(), requests, kills int) {
	l := &ledger{random: rand.New(rand.NewPCG(1, 2)), keys: map[string]string{}, applied: map[string]int{}}
	server := httptest.NewServer(l)
	defer server.Close()
	enqueuePosts(t, location, server.URL, requests)
	restartBroker()
	l.mu.Lock()
	for _, item := range listQueue(t, location) {
		assert.NotEmpty(t, item.Key)
		l.keys[strings.TrimPrefix(item.URL, server.URL)] = item.Key
	}
	l.mu.Unlock()
	require.Len(t, l.keys, requests)

	start := func() *clitest.Child {
		worker := clitest.NewChild(t, "queue", "work", "--store", location, "--backoff", "200ms,1s")
		require.NoError(t, worker.Start())
		require.Eventually(t, func() bool { return strings.Contains(worker.StderrSoFar(), "started") }, clitest.Patience, time.Millisecond)
		return worker
	}
	await := func(n int) {
		for deadline := time.Now().Add(2 * clitest.Patience); l.count() < n; time.Sleep(5 * time.Millisecond) {
			require.True(t, time.Now().Before(deadline), "%d requests have not arrived", n-l.count())
		}
	}
	began := time.Now()
	workers := []*clitest.Child{start(), start()}
	for i := range kills {
		await((i + 1) * requests / (kills + 2))
		require.NoError(t, workers[i%2].Process.Kill())
		assert.Equal(t, -1, workers[i%2].Finish(t).Code, "it ended by itself")
		workers[i%2] = start()
		if i == kills/2-1 {
			restartBroker()
		}
	}
	await(requests)
	took := time.Since(began)
	for _, worker := range workers {
		require.NoError(t, worker.Process.Kill())
	}
	runQueue(t, location, "work", "--until-empty", "--backoff", "1ms,1ms")
	assert.Empty(t, listQueue(t, location))

	server.Close()
	duplicates := -requests
	for _, times := range l.applied {
		duplicates += times
	}
	assert.Zero(t, l.mistaken)
	t.Logf("%d requests, %d kills, %d server failures: %d lost, %d duplicates, %d with another key or body, in %v",
		requests, kills, l.failed, requests-len(l.applied), duplicates, l.mistaken, took.Round(time.Second))
}

func enqueuePosts(t *testing.T, location, base string, n int) {
	store, err := openStore(t.Context(), location, true)
	require.NoError(t, err)
	defer store.Close()
	q, err := queue.New(store, queue.Config{})
	require.NoError(t, err)
	ctx := rebound.Override(t.Context(), rebound.WithIdempotencyKeys(true))
	var callers errgroup.Group
	callers.SetLimit(32)
	for i := range n {
		callers.Go(func() error {
			path := "/" + strconv.Itoa(i)
			req, err := http.NewRequestWithContext(ctx, http.MethodPost, base+path, strings.NewReader(path))
			if err == nil {
				_, err = q.Enqueue(req)
			}
			return err
		})
	}
	require.NoError(t, callers.Wait())
}
