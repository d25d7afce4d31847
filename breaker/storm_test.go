package breaker_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/breaker"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/internal/storm"
	"github.com/rebound/rebound/internal/testenv"
)

const second = time.Second

var (
	healthy = storm.Healthy(storm.Latency)
	down    = storm.Status(http.StatusServiceUnavailable, storm.Latency)

	stalled  = steady("FIFO stalls for 2 s", 30*second, storm.FIFO{PerSecond: 625, Timeout: second, From: 2 * second, Until: 4 * second}.New)
	dead     = steady("down for good", 20*second, storm.Always(down))
	flaky    = steady("two in five fail", 10*second, storm.Random(0.4, down, healthy))
	noBudget = rebound.WithBudget(nil)
)

func steady(name string, d time.Duration, host storm.NewHost) storm.Storm {
	return storm.Storm{Name: name, PerSecond: 500, For: d, NewHost: host}
}

func endure(t *testing.T, s storm.Storm, opts ...rebound.Option) (result storm.Result) {
	synctest.Test(t, func(*testing.T) {
		result = s.Run(func(base http.RoundTripper) http.RoundTripper { return rebound.NewTransport(base, opts...) })
	})
	return result
}

func defaultBreaker() rebound.Option {
	return rebound.WithGuard(guardtest.Must(breaker.New(breaker.Config{})))
}

func TestAStalledServerServesMoreWithABreakerThanWithNoRetries(t *testing.T) {
	assert.Greater(t, endure(t, stalled, defaultBreaker()).Success, endure(t, stalled, rebound.WithMaxAttempts(1), noBudget).Success+0.03)
}

func TestAHostThatIsDownGetsNextToNoLoad(t *testing.T) {
	assert.Less(t, endure(t, dead, defaultBreaker()).Load, 0.02)
}

func TestAHostThatRetriesGetThroughToIsNotCutOff(t *testing.T) {
	assert.Greater(t, endure(t, flaky, defaultBreaker()).Success, 0.95)
}

// TestStormFigures prints what the default breaker gains, and what it costs.
//
//	REBOUND_TEST_LONG=1 go test ./breaker -run StormFigures -v
func TestStormFigures(t *testing.T) {
	testenv.Long(t)
	fmt.Printf("%-32s %-16s %-16s %s\n", "served (attempts per call)", "no retries", "default", "and breaker")
	for _, s := range []storm.Storm{
		stalled, dead, flaky,
		steady("down for 10 s of 30", 30*second, storm.Outage(2*second, 12*second, down, healthy)),
		steady("503 for 1 s of 5", 5*second, storm.Outage(2*second, 3*second, down, healthy)),
		{Name: "1,000 calls into a restart", Jobs: 1000, NewHost: storm.Outage(0, second, down, healthy)},
	} {
		fmt.Printf("%-32s", s.Name)
		for _, opts := range [][]rebound.Option{{rebound.WithMaxAttempts(1), noBudget}, nil, {defaultBreaker()}} {
			r := endure(t, s, opts...)
			fmt.Printf(" %5.1f%% (%.2f)   ", 100*r.Success, r.Load)
		}
		fmt.Println()
	}
}
