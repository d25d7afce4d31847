package queue_test

import (
	"errors"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/queue"
	"github.com/rebound/rebound/reboundtest"
)

// plainStore has none of the optional methods.
type plainStore struct{ queue.Store }

func TestAStoreWithNoOptionalMethodsDoesAllButEndAWait(t *testing.T) {
	r := newRig(t, reboundtest.NewServer(), queue.Config{})
	q, ctx := newQueue(t, plainStore{r.store}, queue.Config{}), t.Context()
	put := func() *http.Request { return r.request(ctx, http.MethodPut) }
	ids, err := q.EnqueueAll(ctx, []*http.Request{put(), put(), r.request(ctx, http.MethodPost), put()})
	require.ErrorIs(t, err, queue.ErrUnsafe)
	assert.NotErrorIs(t, err, queue.ErrStore)
	require.Len(t, ids, 2)

	stats, err := q.Stats(ctx)
	require.NoError(t, err)
	assert.Equal(t, queue.Stats{put().URL.Host: {Pending: 2, Oldest: r.items()[0].Added}}, stats)

	_, err = q.Retry(ctx, queue.Filter{State: queue.Pending})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = q.Retry(ctx, queue.Filter{IDs: ids})
	assert.NoError(t, err)
}

func TestABatchThatTheStoreFailsHasNoIDs(t *testing.T) {
	r, store := newRig(t, reboundtest.NewServer(), queue.Config{}), newFile(t)
	require.NoError(t, store.Close())
	for _, store := range []queue.Store{store, plainStore{store}} {
		ids, err := newQueue(t, store, queue.Config{}).EnqueueAll(t.Context(), []*http.Request{r.request(t.Context(), http.MethodPut)})
		assert.ErrorIs(t, err, queue.ErrStore)
		assert.Empty(t, ids)
	}
}

func TestSetTransportAppliesToWhatIsAcceptedAndDelivered(t *testing.T) {
	r := newRig(t, reboundtest.NewServer(step{Status: 410}, step{}), atOnce)
	r.SetTransport(rebound.NewTransport(r.server.Transport(), rebound.AllowMethods("POST"), rebound.WithStatusCodes(410)))
	r.enqueue(r.request(t.Context(), http.MethodPost))
	r.drain()
	assert.Equal(t, queue.Delivered, r.last().State)
}
