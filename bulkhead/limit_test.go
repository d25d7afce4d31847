package bulkhead_test

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/bulkhead"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/reboundtest"
)

// work makes calls from so many workers for a time.
func work(workers int, d time.Duration, call func()) {
	var all sync.WaitGroup
	for end := time.Now().Add(d); workers > 0; workers-- {
		all.Go(func() {
			for time.Now().Before(end) {
				call()
			}
		})
	}
	all.Wait()
}

func (r rig) limitAfter(t *testing.T, workers int, d time.Duration, answer reply) int {
	r.Script("a", answer)
	work(workers, d, func() { r.Do(t.Context(), "POST", target) })
	return r.Hosts()[0].Limit
}

func TestTheLimitGrowsOnlyWhenUsedAndNeverPastMaxInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, bulkhead.Config{Adaptive: true, MaxInFlight: 300})
		assert.Equal(t, 100, r.limitAfter(t, 10, 5*sec, reply{After: sec}))
		time.AfterFunc(4500*ms, func() { assert.Equal(t, 300, r.Hosts()[0].InFlight) })
		assert.Equal(t, 300, r.limitAfter(t, 500, 5*sec, reply{After: sec}))
	})
}

func TestTheLimitFallsInAnOutageAndReturnsWithTheFirstAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, patient)
		r.limitAfter(t, 20, sec, reply{After: 100 * ms})
		assert.Equal(t, 100, r.limitAfter(t, 20, sec, reply{Status: 429, After: 100 * ms}), "a quota is not about concurrency")
		assert.Equal(t, 1, r.limitAfter(t, 20, sec, reply{Status: 503, After: 100 * ms}))
		assert.Equal(t, 100, r.limitAfter(t, 1, 1, reply{After: 100 * ms}))
	})
}

func TestTheLimitRecoversFromTimeoutsWithOneCallerToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, adaptive)
		r.limitAfter(t, 1, sec, reply{After: 100 * ms})
		assert.Equal(t, 1, r.limitAfter(t, 1, 3*sec, reply{Status: 504, After: sec}))
		assert.Equal(t, 100, r.limitAfter(t, 1, 10*sec, reply{After: 100 * ms}))
	})
}

func TestAHostThatHangsGetsOnlyProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, patient)
		r.Script("a", reply{After: time.Hour})
		for range 1000 {
			go r.Get(target)
		}
		time.Sleep(10 * sec)
		assert.InDelta(t, 140, r.Hosts()[0].InFlight, 2)
	})
}

func TestAShortCallGetsPastABurstOfLongPollsThatCameFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, adaptive)
		r.Script("a", reply{After: time.Hour})
		for range 100 {
			go r.Get(target)
		}
		synctest.Wait()
		r.Script("a", reply{After: 10 * ms})
		assert.LessOrEqual(t, r.Get(target).Took, 310*ms)
		assert.Equal(t, 10*ms, r.Get(target).Took)
	})
}

func TestStreamsCountAgainstMaxInFlightButNotTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, bulkhead.Config{Adaptive: true, MaxInFlight: 500, MaxQueue: bulkhead.NoQueue})
		for range 500 {
			r.hold(context.Background(), t)
		}
		r.Get(target).Refusal(t, bulkhead.ErrFull)
	})
}

func TestBodiesThatBreakLowerTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := reboundtest.NewMemoryServer(step{Delay: 10 * ms, Body: "all of it", CutAfter: 3})
		defer srv.Close()
		b := guardtest.Must(bulkhead.New(adaptive))
		client := &http.Client{Transport: rebound.NewTransport(srv.Transport(), rebound.WithGuard(b))}
		work(1, 30*ms, func() { guardtest.Call(client, guardtest.Request(t.Context(), t, "GET", srv.URL, nil)) })
		assert.Less(t, b.Hosts()[0].Limit, 100)
	})
}
