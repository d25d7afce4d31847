package watchdog_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound/internal/watchdog"
)

func TestOnlyTimeAfterStartCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		watch, ctx := watchdog.New(t.Context(), watchdog.Timeouts{Attempt: time.Second})
		time.Sleep(time.Hour) // in a hook
		began := time.Now()

		<-watch.Start(httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)).Context().Done()
		_, err := watch.Finish(nil, ctx.Err())

		assert.Equal(t, time.Second, time.Since(began))
		assert.ErrorAs(t, err, new(watchdog.Error))
	})
}
