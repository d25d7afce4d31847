package queue_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/queue"
	"github.com/rebound/rebound/reboundtest"
)

func TestARequestThatGetsNoTurnIsNotCountedAsADelivery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spent := reboundtest.Step{Header: http.Header{"Ratelimit": {`"api";r=0;t=600`}}}
		r := newRig(t, reboundtest.NewMemoryServer(spent), queue.Config{MaxDeliveries: 1})
		for range 2 { // the second confirms that nothing is left
			r.put()
			r.drain()
		}
		r.put()

		assert.InDelta(t, 10*time.Minute, r.drain(), float64(5*time.Second))

		require.Len(t, r.results, 4)
		require.ErrorIs(t, r.results[2].Err, rebound.ErrThrottled)
		assert.Zero(t, r.results[2].Deliveries)
		assert.Equal(t, queue.Delivered, r.last().State)
		assert.Len(t, r.server.Requests(), 3)
	})
}
