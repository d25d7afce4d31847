package sqlite_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/queue"
	"github.com/rebound/rebound/queue/sqlite"
)

const day = 24 * time.Hour

func waiting(id string, wait time.Duration) queue.Entry {
	e := entry(id, id)
	e.Added, e.Due = time.Now(), time.Now().Add(wait)
	return e
}

// deliverFor works for so many seconds, and returns in which of them each entry came.
func deliverFor(t *testing.T, c queue.Consumer, seconds int) map[string]int {
	came := map[string]int{}
	for second := range seconds {
		for range 4 {
			for _, got := range claim(t, c) {
				came[got.ID] = second
				require.NoError(t, got.Settle(t.Context(), queue.Progress{State: queue.Delivered}))
			}
		}
		time.Sleep(time.Second)
	}
	return came
}

// Each bubble starts at the same time, so the second finds the clock a day back.
func TestAClockThatWasCorrectedBetweenRunsDelaysNothing(t *testing.T) {
	for name, then := range map[string]string{"a file of today": "", "a file with no clock": "DROP TABLE IF EXISTS clock"} {
		t.Run(name, func(t *testing.T) {
			path := newPath(t)
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(day)
				store := open(t, path)
				require.NoError(t, store.Add(t.Context(), waiting("held by a dead worker", 0)))
				require.Len(t, claim(t, consume(t, store)), 1)
				require.NoError(t, store.Add(t.Context(), waiting("overdue", 0)))
				require.NoError(t, store.Add(t.Context(), waiting("waiting", 20*time.Second)))
			})
			execute(t, path, then)
			synctest.Test(t, func(t *testing.T) {
				store := open(t, path)
				assert.WithinDuration(t, time.Now().Add(20*time.Second), list(t, store)[2].Due, 0)
				require.NoError(t, store.Add(t.Context(), waiting("new", 5*time.Second)))
				assert.Equal(t, map[string]int{"overdue": 0, "new": 5, "held by a dead worker": 10, "waiting": 20},
					deliverFor(t, consume(t, store), 30))
			})
		})
	}
}

func TestAJumpOfTheClockChangesNoWaitLeaseOrTurn(t *testing.T) {
	for _, jump := range []time.Duration{-day, day, -8 * time.Second, 9 * time.Second} {
		t.Run(jump.String(), func(t *testing.T) {
			setWrongBy := sqlite.FakeSystemClock(t)
			synctest.Test(t, func(t *testing.T) {
				path := newPath(t)
				store, rival := open(t, path), consume(t, open(t, path))
				require.NoError(t, store.Add(t.Context(), waiting("held", 0)))
				held := claim(t, consume(t, store))[0]
				require.NoError(t, store.Add(t.Context(), waiting("waiting", 20*time.Second)))
				assert.Empty(t, deliverFor(t, rival, 5))
				require.NoError(t, store.Add(t.Context(), waiting("overdue", 0)))

				setWrongBy(jump)
				require.NoError(t, store.Add(t.Context(), waiting("new", 3*time.Second)))
				assert.Equal(t, map[string]int{"overdue": 0, "new": 3, "waiting": 15}, deliverFor(t, rival, 30))
				assert.NoError(t, held.Settle(t.Context(), queue.Progress{State: queue.Delivered}))
			})
		})
	}
}

func TestTimeInWhichNothingRanCountsTowardsAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		store := open(t, path)
		require.NoError(t, store.Add(t.Context(), waiting("a", day)))
		require.NoError(t, store.Close())
		time.Sleep(day)
		assert.Len(t, claim(t, consume(t, open(t, path))), 1)
	})
}
