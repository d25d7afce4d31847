package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/queue"
	"github.com/rebound/rebound/queue/queuetest"
	"github.com/rebound/rebound/queue/sqlite"
)

func TestMain(m *testing.M) {
	testenv.MostlyWaits()
	goleak.VerifyTestMain(m)
}

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "queue.db") }

func open(t *testing.T, path string) *sqlite.Store {
	t.Helper()
	store, err := sqlite.Open(t.Context(), path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

// execute runs SQL on a file, as another program would.
func execute(t *testing.T, path, statements string) {
	t.Helper()
	db, err := sql.Open("sqlite", path)
	require.NoError(t, err)
	_, err = db.Exec(statements)
	require.NoError(t, err)
	require.NoError(t, db.Close())
}

func entry(id, host string) queue.Entry {
	return queue.Entry{ID: id, Host: host, Request: make([]byte, 500), Progress: queue.Progress{State: queue.Pending, Due: time.Now()}}
}

func list(t *testing.T, store queue.Store) (all []queue.Entry) {
	t.Helper()
	for e, err := range store.Entries(t.Context(), queue.Filter{}) {
		require.NoError(t, err)
		all = append(all, e)
	}
	return all
}

func consume(t *testing.T, store queue.Store) queue.Consumer {
	t.Helper()
	c, err := store.Consume(t.Context(), 4)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

// claim takes one entry at most.
func claim(t *testing.T, c queue.Consumer) []queue.Claim {
	t.Helper()
	var offers int
	claims, err := c.Claim(t.Context(), func(string) bool { offers++; return offers == 1 })
	require.NoError(t, err)
	return claims
}

func TestConformance(t *testing.T) {
	t.Parallel()
	queuetest.Run(t, func(t *testing.T) func() queue.Store {
		if strings.Contains(t.Name(), "within_15_s") { // it waits out a lease in real time
			testenv.Full(t)
		}
		path := newPath(t)
		return func() queue.Store { return open(t, path) }
	})
}

func TestALeaseIsRenewedForAsLongAsItsWorkerLives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		store, rival := open(t, path), consume(t, open(t, path))
		require.NoError(t, store.Add(t.Context(), entry("a", "h")))
		held := claim(t, consume(t, store))[0]

		for range 60 {
			time.Sleep(time.Second)
			assert.Empty(t, claim(t, rival))
		}
		assert.NoError(t, held.Held.Err())
		assert.NoError(t, held.Settle(t.Context(), queue.Progress{State: queue.Delivered}))
	})
}

func TestAClaimOnADroppedRequestIsLostAndCannotTouchItsSuccessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := open(t, newPath(t))
		require.NoError(t, store.Add(t.Context(), entry("dropped", "h")))
		c := consume(t, store)
		stale := claim(t, c)[0]
		_, err := store.Remove(t.Context(), queue.Filter{IDs: []string{"dropped"}})
		require.NoError(t, err)
		require.NoError(t, store.Add(t.Context(), entry("in the same row", "h")))
		require.Len(t, claim(t, c), 1)

		time.Sleep(3 * time.Second)
		assert.Error(t, stale.Held.Err())
		assert.ErrorContains(t, stale.Settle(t.Context(), queue.Progress{State: queue.Delivered}), "dropped")
		assert.Len(t, list(t, store), 1)
	})
}

func TestALeaseThatCannotBeRenewedIsGivenUpBeforeAnotherWorkerTakesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		store, rival := open(t, path), consume(t, open(t, path))
		require.NoError(t, store.Add(t.Context(), entry("a", "h")))
		stale := claim(t, consume(t, store))[0]
		require.NoError(t, store.Close())

		time.Sleep(10 * time.Second)
		synctest.Wait()
		assert.Error(t, stale.Held.Err())
		assert.Len(t, claim(t, rival), 1)
	})
}

func TestHostsTakeTurnsEvenOneRequestAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := open(t, newPath(t))
		for i, host := range "aaaaabbc" {
			require.NoError(t, store.Add(t.Context(), entry(fmt.Sprint(i), string(host))))
			time.Sleep(time.Millisecond)
		}
		c := consume(t, store)
		var order string
		for range 8 {
			order += claim(t, c)[0].Host
			time.Sleep(time.Millisecond)
		}
		assert.Equal(t, "abcabaaa", order)
	})
}

func TestEditsReachPastOnePage(t *testing.T) {
	const n = 1234
	store := open(t, newPath(t))
	var adding sync.WaitGroup
	for i := range n {
		adding.Go(func() { assert.NoError(t, store.Add(t.Context(), entry(fmt.Sprint(i), "h"))) })
	}
	adding.Wait()
	assert.Len(t, list(t, store), n)

	removed, err := store.Remove(t.Context(), queue.Filter{State: queue.Pending})
	require.NoError(t, err)
	assert.Len(t, removed, n)
	assert.Empty(t, list(t, store))
}

func TestNothingIsAddedAfterCancellationOrClose(t *testing.T) {
	path := newPath(t)
	store := open(t, path)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, store.Add(ctx, entry("a", "h")), context.Canceled)
	require.NoError(t, store.Close())
	assert.ErrorContains(t, store.Add(t.Context(), entry("b", "h")), "closed")
	assert.Empty(t, list(t, open(t, path)))
}
