package rebound_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/guardtest"
)

// spentFor is a base that takes 50 ms, and gives the requests whose URL holds mark this
// status and these headers. The others get a plain 200.
func spentFor(mark string, status int, pairs ...string) baseFunc {
	return func(req *http.Request) (*http.Response, error) {
		time.Sleep(50 * ms)
		if !strings.Contains(req.URL.String(), mark) {
			return respond(req, 200), nil
		}
		resp := respond(req, status)
		resp.Header = header(pairs...)
		return resp, nil
	}
}

// every starts n calls, one each gap, and returns their results.
func every(gap time.Duration, n int, call func(i int) result) []result {
	results := make([]result, n)
	var callers sync.WaitGroup
	for i := range results {
		callers.Go(func() { results[i] = call(i) })
		time.Sleep(gap)
	}
	callers.Wait()
	return results
}

func TestHeadersThatNameNoQuotaHoldNobodyUp(t *testing.T) {
	for name, pairs := range map[string][]string{
		"negative":   {"X-RateLimit-Remaining", "-1"},
		"limit of 0": {"X-RateLimit-Remaining", "0", "X-RateLimit-Limit", "0"},
		"cached":     {"X-RateLimit-Remaining", "0", "Age", "7200"},
	} {
		guardtest.Bubble(t, name, func(t *testing.T) {
			client := clientOn(announcing(new(atomic.Int64), append(pairs, "X-RateLimit-Reset", "30")...))
			get(t, client, anyURL)
			assert.Zero(t, get(t, client, anyURL).took)
		})
	}
}

func TestAQuotaThatIsNotTheirsRefusesNoCalls(t *testing.T) {
	for name, tc := range map[string]struct{ spent, other, reset string }{
		"another path":            {"/v1/spent", "/v1/users", "900"},
		"another section":         {"/spent", "/repos", "900"},
		"another section, near":   {"/spent", "/repos", "55"},
		"an unseen credential":    {"/a?api_key=spent", "/a?api_key=other", "900"},
		"a reset in microseconds": {"/a?spent", "/a", "946684801000000"},
	} {
		guardtest.Bubble(t, name, func(t *testing.T) {
			client := clientOn(spentFor("spent", 200, nothingLeftFor(tc.reset)...))
			get(t, client, "http://service.test"+tc.spent)

			for _, r := range every(10*ms, 300, func(i int) result {
				if i%10 == 9 { // which says again that nothing is left
					return get(t, client, "http://service.test"+tc.spent)
				}
				return get(t, client, "http://service.test"+tc.other)
			}) {
				r.is(t, 200, 1, rebound.ReasonAnswered)
				assert.LessOrEqual(t, r.Waited, 50*ms, "for the answer to the probe")
			}
		})
	}
}

func TestASpentQuotaCostsTheHostOneProbeASecond(t *testing.T) {
	for _, status := range []int{200, 403, 429} {
		guardtest.Bubble(t, fmt.Sprint(status), func(t *testing.T) {
			client := clientOn(spentFor("", status, nothingLeftFor("3600")...))
			get(t, client, anyURL)

			sent := 0
			for _, r := range every(10*ms, 1000, func(int) result { return get(t, client, anyURL) }) {
				assert.LessOrEqual(t, r.took, 50*ms)
				if r.err == nil {
					sent++
				} else {
					assert.ErrorIs(t, r.err, rebound.ErrThrottled)
				}
			}
			assert.Equal(t, 10, sent)
		})
	}
}

func TestAWriteWaitsForANearResetOfAnotherSection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := clientOn(announcing(new(atomic.Int64), nothingLeftFor("30")...))
		get(t, client, "http://service.test/users")
		r := do(client, request(t, "POST", "http://service.test/orders", strings.NewReader("once")))
		assert.Equal(t, 30*time.Second, r.Waited, "a 429 would lose it")
	})
}

func TestTheQuotaOfOneEndpointDoesNotHoldUpItsPool(t *testing.T) {
	for _, status := range []int{200, 429} {
		for _, reset := range []string{"30", "900"} {
			guardtest.Bubble(t, fmt.Sprint(status, " for ", reset), func(t *testing.T) {
				pool := guardtest.Must(failover.New(failover.Config{Endpoints: []string{"http://spent", "http://b", "http://c"}}))
				client := clientOn(spentFor("spent", status, nothingLeftFor(reset)...), rebound.WithGuard(pool))

				for _, r := range every(100*ms, 100, func(int) result { return get(t, client, "http://spent") }) {
					if assert.NoError(t, r.err) {
						assert.Equal(t, 200, r.StatusCode)
						assert.Zero(t, r.Waited)
					}
				}
			})
		}
	}
}
