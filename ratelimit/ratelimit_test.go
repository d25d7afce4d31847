package ratelimit_test

import (
	"context"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/ratelimit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	reply = guardtest.Reply
	times = []time.Duration
)

const (
	target = "http://a/"
	s      = time.Second
)

type rig struct {
	*guardtest.Rig
	*ratelimit.Limiter
}

// newRig makes one attempt for each call, unless opts say otherwise.
func newRig(t *testing.T, cfg ratelimit.Config, opts ...rebound.Option) rig {
	l := guardtest.Must(ratelimit.New(cfg))
	return rig{guardtest.New(t, append([]rebound.Option{rebound.WithGuard(l), rebound.WithMaxAttempts(1)}, opts...)...), l}
}

func (r rig) together(calls int) {
	var wg sync.WaitGroup
	for range calls {
		wg.Go(func() { r.Get(target) })
	}
	wg.Wait()
}

func TestABurstGoesAtOnceAndTheRestIsPaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ratelimit.Config{PerSecond: 0.5, Burst: 2})
		r.together(4)
		assert.Equal(t, times{0, 0, 2 * s, 4 * s}, r.Times())
		assert.Zero(t, r.Get("http://b/").Took, "each host has its own limit")
	})
}

func TestRetriesCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ratelimit.Config{PerSecond: 1}, rebound.WithMaxAttempts(3))
		r.Script("a", reply{Status: 503})
		r.Get(target)
		assert.Equal(t, times{0, s, 2 * s}, r.Times())
	})
}

func TestAWaitThatCannotFitIsRefusedAtOnceAndCostsNoTurn(t *testing.T) {
	check := func(ctx context.Context, t *testing.T, r rig) {
		r.Get(target)
		for range 100 {
			got := r.Do(ctx, "GET", target)
			require.Equal(t, 4*s, got.Refusal(t, ratelimit.ErrLimited).RetryAfter)
			require.Zero(t, got.Took)
		}
		time.Sleep(2 * s)
		r.Do(context.WithoutCancel(ctx), "GET", target)
		assert.Equal(t, times{0, 4 * s}, r.Times())
	}
	cfg := ratelimit.Config{PerSecond: 0.25}
	guardtest.Bubble(t, "deadline", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*s)
		defer cancel()
		check(ctx, t, newRig(t, cfg))
	})
	guardtest.Bubble(t, "Client.Timeout", func(t *testing.T) {
		r := newRig(t, cfg)
		r.Client.Timeout = 3 * s
		check(t.Context(), t, r)
	})
	guardtest.Bubble(t, "WithMaxElapsed", func(t *testing.T) { check(t.Context(), t, newRig(t, cfg, rebound.WithMaxElapsed(3*s))) })
	guardtest.Bubble(t, "MaxWait", func(t *testing.T) {
		check(t.Context(), t, newRig(t, ratelimit.Config{PerSecond: 0.25, MaxWait: 3 * s}))
	})
}

func TestACancelledWaitEndsAndGivesItsTurnBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ratelimit.Config{PerSecond: 0.25})
		r.Get(target)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(s, func() {
			assert.Equal(t, []ratelimit.Status{{Host: "a", State: ratelimit.Running, Waiting: 1}}, r.Hosts())
			cancel()
		})
		got := r.Do(ctx, "GET", target)
		assert.ErrorIs(t, got.Err, context.Canceled)
		assert.Equal(t, s, got.Took)
		r.Get(target)
		assert.Equal(t, times{0, 4 * s}, r.Times())
	})
}

func TestOne429PausesAllCallsToItsHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ratelimit.Config{})
		r.Script("a", guardtest.RetryAfter(429, "10"), reply{})
		r.Get(target)
		assert.Equal(t, ratelimit.Status{Host: "a", State: ratelimit.Paused, Tokens: 1, RetryAfter: 10 * s}, r.Hosts()[0])
		r.Get("http://b/")
		r.together(3)
		assert.Equal(t, times{0, 0}, r.Times()[:2])
		assert.InDeltaSlice(t, times{11 * s, 11 * s, 11 * s}, r.Times()[2:], float64(s))
		assert.Equal(t, []string{"a paused", "a running"}, r.Changes())
	})
}

func TestCallsAlreadyWaitingHonourAPauseAndKeepThePaceAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ratelimit.Config{PerSecond: 1})
		tooMany := guardtest.RetryAfter(429, "10")
		tooMany.After = s / 2
		r.Script("a", tooMany, reply{})
		r.together(4)
		assert.Equal(t, times{0, 10*s + s/2, 11*s + s/2, 12*s + s/2}, r.Times())
	})
}

func TestAShorterPauseDoesNotEndALongerOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ratelimit.Config{})
		long, short := guardtest.RetryAfter(429, "30"), guardtest.RetryAfter(429, "1")
		long.After, short.After = s, 2*s
		r.Script("a", long, short, reply{})
		r.together(2)
		assert.GreaterOrEqual(t, r.Get(target).Took, 29*s)
	})
}

func TestALongPauseRefusesAndIsCapped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ratelimit.Config{})
		r.Script("a", guardtest.RetryAfter(429, "99999999999999999999"), reply{})
		r.Get(target)
		assert.Equal(t, time.Hour, r.Get(target).Refusal(t, ratelimit.ErrPaused).RetryAfter)
	})
}

func TestOtherResponsesPauseNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ratelimit.Config{})
		r.Script("a", reply{Status: 429}, guardtest.RetryAfter(503, "10"), guardtest.RetryAfter(429, "soon"), reply{})
		for range 4 {
			assert.Zero(t, r.Get(target).Took)
		}
	})
}

func TestABadConfigNamesTheField(t *testing.T) {
	for want, cfg := range map[string]ratelimit.Config{
		"PerSecond is -1":                {PerSecond: -1},
		"PerSecond is +Inf":              {PerSecond: math.Inf(1)},
		"Burst is -1":                    {PerSecond: 1, Burst: -1},
		"Burst is set without PerSecond": {Burst: 5},
		"MaxWait is":                     {MaxWait: -1},
		"MaxPause is":                    {MaxPause: -1},
	} {
		_, err := ratelimit.New(cfg)
		assert.ErrorContains(t, err, "ratelimit: "+want)
	}
}
