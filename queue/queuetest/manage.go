package queuetest

import (
	"fmt"
	"net/http"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/queue"
)

// These tests go through a queue, which uses what the store offers beyond queue.Store.

func batchesAreStored(t subject) {
	reqs := make([]*http.Request, 600)
	for i := range reqs {
		var err error
		reqs[i], err = http.NewRequestWithContext(t.Context(), http.MethodPut, fmt.Sprint("http://example.test/", i), nil)
		require.NoError(t, err)
	}
	q := t.queue(queue.Config{})
	ids, err := q.EnqueueAll(t.Context(), reqs)
	require.NoError(t, err)
	require.Len(t, ids, len(reqs))
	assert.ElementsMatch(t, ids, t.ids(queue.Filter{}))

	dropped, err := q.Drop(t.Context(), queue.Filter{IDs: ids[1:]})
	require.NoError(t, err)
	assert.ElementsMatch(t, ids[1:], dropped)
	assert.Equal(t, ids[:1], t.ids(queue.Filter{}))
}

// addMixed stores a dead letter and three pending entries, and returns the oldest of those.
func (t subject) addMixed() queue.Entry {
	t.add(entry("dead", 0))
	c := t.consumer()
	require.NoError(t, t.claim(c).Settle(t.Context(), dead))
	c.Close()
	old, other := entry("old", time.Hour), entry("other", time.Hour)
	old.Added, old.Status = old.Added.Add(-time.Hour), 429
	other.Host, other.Added, other.Status = "example.test:8443", old.Added, 503
	t.add(entry("new", 0), old, other)
	return old
}

func hostsAreCounted(t subject) {
	q := t.queue(queue.Config{})
	stats, err := q.Stats(t.Context())
	require.NoError(t, err)
	assert.Empty(t, stats)

	oldest := t.addMixed().Added
	for range 2 { // counting takes nothing away
		stats, err = q.Stats(t.Context())
		require.NoError(t, err)
		assert.Equal(t, queue.Stats{
			"example.test":      {Pending: 2, Dead: 1, Oldest: oldest},
			"example.test:8443": {Pending: 1, Oldest: oldest},
		}, stats)
	}
}

func hostsAndStatusesPick(t subject) {
	t.addMixed()
	q := t.queue(queue.Config{})
	for _, none := range []queue.Filter{
		{Hosts: []string{""}}, {Hosts: []string{"example"}}, {Statuses: []int{404}}, {Statuses: []int{429}, State: queue.Dead},
	} {
		dropped, err := q.Drop(t.Context(), none)
		require.NoError(t, err)
		assert.Empty(t, dropped, none)
	}
	dropped, err := q.Drop(t.Context(), queue.Filter{Hosts: []string{"Example.test"}, Statuses: []int{0, 503}})
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"dead", "new"}, dropped)
	assert.ElementsMatch(t, []string{"old", "other"}, t.ids(queue.Filter{}))
}

func waitsAreEndedEarly(t subject) {
	if _, ok := t.store.(queue.Advancer); !ok {
		t.Skip("the store is no Advancer")
	}
	waiting := entry("waiting", time.Hour)
	waiting.Deliveries = 7
	t.add(entry("claimed", 0), waiting, entry("left", time.Hour))
	c := t.consumer()
	claimed := t.claim(c)

	ids, err := t.queue(queue.Config{}).Retry(t.Context(), queue.Filter{IDs: []string{"claimed", "waiting"}})
	require.NoError(t, err)
	assert.Contains(t, ids, "waiting")
	claim := t.claim(c)
	assert.Equal(t, "waiting", claim.ID)
	assert.Equal(t, 7, claim.Deliveries)
	_, taken := t.claimWithin(c, 500*time.Millisecond)
	assert.False(t, taken)

	require.NoError(t, claim.Settle(t.Context(), delivered))
	require.NoError(t, claimed.Settle(t.Context(), delivered))
	c.Close()
	assert.Equal(t, []string{"left"}, t.ids(queue.Filter{}))
}
