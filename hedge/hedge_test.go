package hedge_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/bulkhead"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/hedge"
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
	ms     = time.Millisecond
)

var (
	at20ms = hedge.Config{Delay: 20 * ms}
	slow   = reply{After: 300 * ms}
)

type rig struct {
	*guardtest.Rig
	*hedge.Hedger
}

func newRig(t *testing.T, cfg hedge.Config, opts ...rebound.Option) rig {
	h := guardtest.Must(hedge.New(cfg))
	return rig{guardtest.New(t, append(opts, rebound.WithGuard(h))...), h}
}

var writesAt20ms = hedge.Config{Delay: 20 * ms, Writes: true}

func TestWritesAreHedgedOnlyOnRequest(t *testing.T) {
	for sent, methods := range map[int]string{2: "GET HEAD OPTIONS QUERY", 1: "PUT DELETE MOVE POST"} {
		for method := range strings.FieldsSeq(methods) {
			guardtest.Bubble(t, method, func(t *testing.T) {
				r := newRig(t, at20ms, rebound.WithIdempotencyKeys(true))
				r.Script("a", slow)
				r.Do(t.Context(), method, target)
				assert.Len(t, r.Sent(), sent)
			})
		}
	}
}

func TestAConflictWithALostTwinIsNotTheResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, writesAt20ms)
		r.Script("a", reply{Err: io.ErrUnexpectedEOF, After: 30 * ms}, reply{Status: 412, After: 15 * ms})
		got := r.Do(t.Context(), "PUT", target)
		assert.ErrorIs(t, got.Err, io.ErrUnexpectedEOF)
		assert.Equal(t, rebound.ReasonUnknown, got.Reason)
	})
}

func TestWhoWins(t *testing.T) {
	reset := errors.New("reset")
	for name, c := range map[string]struct {
		method        string
		first, second reply
		winner        int
		took          time.Duration
	}{
		"the copy":                           {"GET", slow, reply{After: 5 * ms}, 2, 25 * ms},
		"the first after all":                {"GET", reply{After: 30 * ms}, slow, 1, 30 * ms},
		"not a copy that fails fast":         {"GET", slow, reply{Status: 503}, 1, 300 * ms},
		"not a copy that breaks":             {"GET", slow, reply{Err: reset}, 1, 300 * ms},
		"not an error that is not retried":   {"GET", slow, reply{Status: 501}, 1, 300 * ms},
		"not a first that fails meanwhile":   {"GET", reply{Status: 503, After: 30 * ms}, slow, 2, 320 * ms},
		"a 404 to a read":                    {"GET", slow, reply{Status: 404}, 2, 20 * ms},
		"not a 404 that its twin has caused": {"DELETE", slow, reply{Status: 404}, 1, 300 * ms},
		"of two failures, a later first":     {"GET", reply{Status: 503, After: 50 * ms}, reply{Status: 502}, 1, 50 * ms},
		"of two failures, a later copy":      {"GET", reply{Status: 503, After: 30 * ms}, reply{Status: 502, After: 30 * ms}, 2, 50 * ms},
	} {
		guardtest.Bubble(t, name, func(t *testing.T) {
			r := newRig(t, writesAt20ms, rebound.WithMaxAttempts(2))
			r.Script("a", c.first, c.second)
			got := r.Do(t.Context(), c.method, target)
			require.NoError(t, got.Err)
			assert.Equal(t, c.winner, got.Final.Number)
			assert.Equal(t, c.took, got.Took)
			assert.Equal(t, "a", got.Body)
			require.Len(t, got.Attempts, 2)
			assert.True(t, got.Attempts[1].Hedge)
			for _, req := range r.Sent() {
				assert.Error(t, req.Context().Err(), "every context ends with the call")
			}
		})
	}
}

func TestAnAttemptThatEndsInTimeIsNotCopied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, at20ms)
		r.Script("a", reply{Status: 503}, reply{After: 19 * ms})
		assert.Equal(t, 200, r.Get(target).Status)
		time.Sleep(time.Second)
		assert.Equal(t, times{0, guardtest.Backoff}, r.Times())
	})
}

func TestOnlyWhatMayBeRepeatedIsHedged(t *testing.T) {
	for name, c := range map[string]struct {
		method  string
		header  http.Header
		trailer http.Header
		option  rebound.Option
		sent    int
	}{
		"PUT":             {method: "PUT", sent: 2},
		"POST":            {method: "POST", sent: 1},
		"POST if unsent":  {method: "POST", option: rebound.AllowWhen(rebound.NeverSent), sent: 1},
		"POST allowed":    {method: "POST", option: rebound.AllowMethods("POST"), sent: 2},
		"POST with a key": {method: "POST", header: http.Header{"Idempotency-Key": {"1"}}, sent: 2},
		"one attempt":     {method: "GET", option: rebound.WithMaxAttempts(1), sent: 1},
		"too late":        {method: "GET", option: rebound.WithMaxElapsed(10 * ms), sent: 1},
		"upgrade":         {method: "GET", header: http.Header{"Upgrade": {"websocket"}}, sent: 1},
		"tunnel":          {method: "CONNECT", option: rebound.AllowMethods("CONNECT"), sent: 1},
		"trailers":        {method: "PUT", trailer: http.Header{"Checksum": nil}, sent: 1},
	} {
		guardtest.Bubble(t, name, func(t *testing.T) {
			r := newRig(t, writesAt20ms, c.option)
			r.Script("a", slow)
			req := guardtest.Request(t.Context(), t, c.method, target, strings.NewReader("body"))
			req.Header, req.Trailer = c.header, c.trailer
			guardtest.Call(r.Client, req)
			assert.Len(t, r.Sent(), c.sent)
		})
	}
}

func TestHedgesCountAsAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, at20ms)
		r.Script("a", reply{Status: 503, After: 30 * ms})
		assert.Equal(t, rebound.ReasonAttempts, r.Get(target).Reason)
		assert.Equal(t, times{0, 20 * ms, 150 * ms, 170 * ms, 300 * ms}, r.Times())
	})
}

func TestTheRetryAfterOfTheLoserIsHonoured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, at20ms)
		r.Script("a", reply{Status: 503, After: 30 * ms}, guardtest.RetryAfter(429, "5"), reply{})
		r.Get(target)
		assert.GreaterOrEqual(t, r.Times()[2], 5020*ms)
	})
}

func TestHedgesAreLimited(t *testing.T) {
	count := func(r rig) hedge.Status {
		r.Script("a", reply{Status: 200, After: 30 * ms})
		for range 1000 {
			r.Get(target)
		}
		return r.Hosts()[0]
	}
	guardtest.Bubble(t, "to a share", func(t *testing.T) {
		assert.Equal(t, hedge.Status{Host: "a", Delay: 20 * ms, Attempts: 1000, Hedges: 59}, count(newRig(t, at20ms)))
	})
	guardtest.Bubble(t, "while the host is failing", func(t *testing.T) {
		r := newRig(t, hedge.Config{Delay: 20 * ms, MaxShare: 1}, rebound.WithBudget(rebound.NewBudget(rebound.BudgetConfig{})))
		r.Script("a", reply{Status: 503, After: 30 * ms})
		for range 100 {
			r.Get(target)
		}
		assert.LessOrEqual(t, r.Hosts()[0].Hedges, int64(3))
	})
}

func TestTheCopyGoesToAnotherEndpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := guardtest.Must(failover.New(failover.Config{Endpoints: []string{"http://a", "http://b"}, RetriesSameServer: 3, EjectAfter: 1}))
		r := newRig(t, at20ms, rebound.WithGuard(pool))
		r.Script("a", slow)
		assert.Equal(t, "b", r.Get(target).Body)
		assert.Equal(t, hedge.Status{Host: "a", Delay: 20 * ms, Attempts: 1, Hedges: 1, Wins: 1}, r.Hosts()[0])
		assert.Empty(t, r.Changes(), "losing is no failure")
	})
}

func TestACopyNeverQueuesAndARefusedOneCostsNoAttempt(t *testing.T) {
	for name, guard := range map[string]rebound.Guard{
		"bulkhead":  guardtest.Must(bulkhead.New(bulkhead.Config{MaxInFlight: 1})),
		"ratelimit": guardtest.Must(ratelimit.New(ratelimit.Config{PerSecond: 25})),
	} {
		guardtest.Bubble(t, name, func(t *testing.T) {
			r := newRig(t, at20ms, rebound.WithGuard(guard), rebound.WithMaxAttempts(2))
			r.Script("a", reply{Status: 503, After: 50 * ms}, reply{})
			assert.Equal(t, 200, r.Get(target).Status)
			assert.Equal(t, times{0, 150 * ms}, r.Times())
			assert.Zero(t, r.Hosts()[0].Hedges)
		})
	}
}

func TestCancellingEndsBothAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, at20ms)
		r.Script("a", slow)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(50*ms, cancel)
		got := r.Do(ctx, "GET", target)
		assert.ErrorIs(t, got.Err, context.Canceled)
		assert.Equal(t, 50*ms, got.Took)
	})
}

func TestAPanicReachesTheCaller(t *testing.T) {
	for _, number := range []int{1, 2} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, at20ms, rebound.WithListener(rebound.Listener{OnAttempt: func(_ context.Context, a rebound.Attempt) {
				if a.Number == number {
					panic("listener")
				}
			}}))
			r.Script("a", slow, reply{Err: errors.New("reset")})
			if number == 1 {
				r.Script("a", reply{Err: errors.New("reset"), After: 30 * ms}, slow)
			}
			assert.PanicsWithValue(t, "listener", func() { r.Get(target) })
		})
	}
}

func TestAMeasuredDelayFollowsTheHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, hedge.Config{})
		serve := func(calls int, latency time.Duration) hedge.Status {
			r.Script("a", reply{After: latency})
			for range calls {
				r.Get(target)
			}
			return r.Hosts()[0]
		}
		assert.Zero(t, serve(19, 50*ms).Delay)
		steady := serve(500, 50*ms)
		assert.InEpsilon(t, 52*ms, steady.Delay, 0.05)
		assert.Zero(t, steady.Hedges)

		r.Script("a", slow, reply{})
		assert.Equal(t, steady.Delay, r.Get(target).Took)

		assert.InEpsilon(t, 210*ms, serve(100, 200*ms).Delay, 0.05)
		assert.Equal(t, ms, serve(5000, 0).Delay)
	})
}

func TestDelayIsTheFloorOfAMeasuredDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, hedge.Config{Delay: 20 * ms, Percentile: 0.5})
		for range 40 {
			r.Get(target)
			require.Equal(t, 20*ms, r.Hosts()[0].Delay)
		}
	})
}

func TestABadConfigNamesTheField(t *testing.T) {
	for want, cfg := range map[string]hedge.Config{
		"Delay is -1ms":                         {Delay: -ms},
		"Percentile is 95, and must be a share": {Percentile: 95},
		"MaxShare is -0.1":                      {MaxShare: -0.1},
	} {
		_, err := hedge.New(cfg)
		assert.ErrorContains(t, err, "hedge: "+want)
	}
}
