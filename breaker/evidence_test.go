package breaker_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/breaker"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/reboundtest"
)

type step = reboundtest.Step

// A served is a breaker in front of a server that follows a script.
type served struct {
	*breaker.Breaker
	t      *testing.T
	client *http.Client
}

func serve(t *testing.T, cfg breaker.Config, script []step, opts ...rebound.Option) served {
	srv := reboundtest.NewMemoryServer(script...)
	t.Cleanup(srv.Close)
	b := guardtest.Must(breaker.New(cfg))
	steady := rebound.WithBackoff(rebound.Constant(guardtest.Backoff)) // or jitter would decide what ages out of the window
	opts = append([]rebound.Option{rebound.WithGuard(b), rebound.WithBudget(nil), steady}, opts...)
	return served{b, t, &http.Client{Transport: rebound.NewTransport(srv.Transport(), opts...)}}
}

func (s served) call(ctx context.Context, body io.Reader) {
	guardtest.Call(s.client, guardtest.Request(ctx, s.t, "PUT", target, body))
}

// callsToOpen makes calls in turn, and returns how many opened the circuit, or 0 if 100 did not.
func (s served) callsToOpen() int {
	for i := range 100 {
		if s.call(s.t.Context(), nil); s.Hosts()[0].State == breaker.Open {
			return i + 1
		}
	}
	return 0
}

func TestASequentialCallerOpensTheCircuitHoweverLongEachFailureTakes(t *testing.T) {
	for _, d := range []time.Duration{5 * time.Second, 30 * time.Second, 5 * time.Minute} {
		guardtest.Bubble(t, fmt.Sprint("attempt timeout ", d), func(t *testing.T) {
			s := serve(t, breaker.Config{}, []step{{Delay: time.Hour}}, rebound.WithAttemptTimeout(d))
			watch := time.AfterFunc(10*d-1, func() { s.Hosts() }) // looking changes nothing
			defer watch.Stop()
			assert.Equal(t, 4, s.callsToOpen(), "of five attempts each")
		})
		guardtest.Bubble(t, fmt.Sprint("read timeout ", d), func(t *testing.T) {
			s := serve(t, breaker.Config{}, []step{{Body: "all of it", CutAfter: 3, Stall: true}}, rebound.WithReadTimeout(d))
			assert.Equal(t, 20, s.callsToOpen())
		})
		guardtest.Bubble(t, fmt.Sprint("slow answers ", d), func(t *testing.T) {
			assert.Equal(t, 20, serve(t, breaker.Config{SlowCall: time.Second}, []step{{Delay: d}}).callsToOpen())
		})
	}
}

func TestWhatCountsAgainstAHost(t *testing.T) {
	cut := step{Body: "all of it", CutAfter: 3}
	rule := func(f func(rebound.Attempt) bool) breaker.Config { return breaker.Config{IsFailure: f} }
	for name, c := range map[string]struct {
		cfg  breaker.Config
		step step
		want int
	}{
		"503":                     {breaker.Config{}, step{Status: 503}, 4},
		"500, once for each call": {breaker.Config{}, step{Status: 500}, 20},
		"429":                     {breaker.Config{}, step{Status: 429}, 0},
		"429 by the user's rule":  {rule(func(a rebound.Attempt) bool { return a.StatusCode == 429 }), step{Status: 429}, 4},
		"gRPC's UNAVAILABLE":      {breaker.Config{}, step{Header: http.Header{"Grpc-Status": {"14"}}}, 20},
		"a body that breaks":      {breaker.Config{}, cut, 20},
		"which is an error":       {rule(func(a rebound.Attempt) bool { return a.Err != nil }), cut, 20},
		"that a rule may pass by": {rule(func(a rebound.Attempt) bool { return a.StatusCode >= 500 }), cut, 0},
	} {
		guardtest.Bubble(t, name, func(t *testing.T) { assert.Equal(t, c.want, serve(t, c.cfg, []step{c.step}).callsToOpen()) })
	}
}

func TestBodiesThatBreakLongAfterTheirHeadersOpenTheCircuitOfABusyHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serve(t, breaker.Config{}, []step{{Body: "all of it", CutAfter: 3, Stall: true}}, rebound.WithReadTimeout(time.Second))
		var calls sync.WaitGroup
		for range 150 {
			calls.Go(func() { s.call(t.Context(), nil) })
			time.Sleep(10 * time.Millisecond)
		}
		assert.Equal(t, breaker.Open, s.Hosts()[0].State)
		calls.Wait()
	})
}

func TestProbesWhoseBodiesBreakOpenTheCircuitAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serve(t, breaker.Config{}, []step{{Body: "all of it", CutAfter: 3}})
		s.callsToOpen()
		time.Sleep(time.Second)
		assert.Equal(t, 4, s.callsToOpen())
		assert.Equal(t, 2*time.Second, s.Hosts()[0].RetryAfter)
	})
}

func TestAHostThatHangsUntilItsCallersDeadlinesIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serve(t, breaker.Config{}, []step{{}, {Delay: time.Hour}})
		s.client.Timeout = time.Second
		assert.Equal(t, 20, s.callsToOpen())
	})
}

func TestAnAbandonedAttemptIsSlowIfItPassedSlowCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serve(t, breaker.Config{SlowCall: 2 * time.Second}, []step{{Delay: time.Hour}})
		for _, patience := range []time.Duration{time.Second, 3 * time.Second} {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(patience, cancel)
			s.call(ctx, nil)
		}
		assert.Equal(t, []breaker.Status{{Host: "a", State: breaker.Closed, Calls: 1, Slow: 1}}, s.Hosts())
	})
}

func TestASlowUploadIsNeitherSlowNorAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serve(t, breaker.Config{SlowCall: time.Second}, []step{{}}, rebound.WithAttemptTimeout(3*time.Second))
		s.call(t.Context(), &guardtest.Trickle{Gap: time.Second, Bytes: 2})
		s.call(t.Context(), io.MultiReader(strings.NewReader("x"), &guardtest.Trickle{Gap: time.Minute, Bytes: 1}))
		assert.Equal(t, []breaker.Status{{Host: "a", State: breaker.Closed, Calls: 1}}, s.Hosts())
		time.Sleep(time.Minute) // for the upload to end
	})
}
