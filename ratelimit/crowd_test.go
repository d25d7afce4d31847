package ratelimit_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/ratelimit"
)

// offer makes calls at an even pace for 30 seconds, and returns how many were answered.
func (r rig) offer(perSecond int, newContext func() (context.Context, context.CancelFunc)) int {
	var calls sync.WaitGroup
	var answered atomic.Int64
	for range 30 * perSecond {
		calls.Go(func() {
			ctx, cancel := newContext()
			defer cancel()
			if r.Do(ctx, "GET", target).Err == nil {
				answered.Add(1)
			}
		})
		time.Sleep(s / time.Duration(perSecond))
	}
	calls.Wait()
	return int(answered.Load())
}

func hangUpAfter(d time.Duration) func() (context.Context, context.CancelFunc) {
	return func() (context.Context, context.CancelFunc) {
		ctx, cancel := context.WithCancel(context.Background())
		time.AfterFunc(d, cancel)
		return ctx, cancel
	}
}

func TestCallersWhoLeaveCostNoTurns(t *testing.T) {
	for name, newContext := range map[string]func() (context.Context, context.CancelFunc){
		"hang up":  hangUpAfter(s + time.Microsecond), // never at the very instant of a turn
		"deadline": func() (context.Context, context.CancelFunc) { return context.WithTimeout(context.Background(), s) },
	} {
		for _, offered := range []int{22, 40, 200} {
			for _, latency := range []time.Duration{0, s / 5} {
				guardtest.Bubble(t, fmt.Sprint(name, "/", offered, "/", latency), func(t *testing.T) {
					r := newRig(t, ratelimit.Config{PerSecond: 20})
					r.Script("a", reply{After: latency})
					answered := r.offer(offered, newContext)
					sent := r.Times()
					inTime, _ := slices.BinarySearch(sent, 30*s)
					assert.Equal(t, 600, inTime)
					assert.Greater(t, answered, 580, "turns go to callers who stay for the answer")
					for i := 1; i < len(sent); i++ {
						assert.GreaterOrEqual(t, sent[i]-sent[i-1], s/20-time.Microsecond)
					}
				})
			}
		}
	}
}

func TestAPatientCallerIsServedAmongThoseWhoHangUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ratelimit.Config{PerSecond: 20})
		r.Script("a", reply{After: s / 5})
		time.AfterFunc(10*s, func() { assert.Less(t, r.Get(target).Took, 2*s) })
		r.offer(40, hangUpAfter(s))
	})
}

func TestCallsWithNoRateAreSpreadOutAfterAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ratelimit.Config{})
		r.Script("a", guardtest.RetryAfter(429, "10"), reply{})
		r.Get(target)
		r.together(200)
		after := r.Times()[1:]
		assert.GreaterOrEqual(t, after[0], 10*s)
		assert.InDelta(t, 11*s, after[100], float64(s/2))
		assert.LessOrEqual(t, after[199], 12*s)
	})
}

func TestAPauseAtOnceRefusesTheWaitingCallsThatItLeavesNoTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ratelimit.Config{PerSecond: 1, MaxWait: 12 * s})
		tooMany := guardtest.RetryAfter(429, "10")
		tooMany.After = s / 2
		r.Script("a", tooMany, reply{})
		for range 3 {
			go r.Get(target)
			synctest.Wait()
		}
		got := r.Get(target)
		assert.Equal(t, 12*s, got.Refusal(t, ratelimit.ErrPaused).RetryAfter)
		assert.Equal(t, s/2, got.Took)
		time.Sleep(time.Minute)
		assert.Equal(t, times{0, 10*s + s/2, 11*s + s/2}, r.Times())
	})
}

func byTenant(req *http.Request) string { return req.URL.Query().Get("tenant") }

func TestEachKeyHasItsOwnRateAndPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ratelimit.Config{PerSecond: 1, Key: byTenant})
		r.Script("a", guardtest.RetryAfter(429, "10"), reply{})
		for _, url := range []string{"http://a/?tenant=x", "http://a/?tenant=y", "http://b/?tenant=x", "http://a/?tenant=y", "http://a/?tenant=x"} {
			r.Get(url)
		}
		assert.Equal(t, times{0, 0, 0, s, 10 * s}, r.Times())
	})
}

func TestManyKeysTakeBoundedMemoryAndEndNoPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ratelimit.Config{Key: byTenant})
		r.Script("a", guardtest.RetryAfter(429, "600"), reply{})
		r.Get(target + "?tenant=paused")
		for i := range hostkey.Limit + 100 {
			r.Get(fmt.Sprint(target, "?tenant=", i))
		}
		assert.Less(t, len(r.Hosts()), hostkey.Limit)
		r.Get(target+"?tenant=paused").Refusal(t, ratelimit.ErrPaused)
	})
}
