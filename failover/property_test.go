package failover_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/internal/testenv"
)

func TestAPoolStaysSoundWhileItsListAndItsServersChange(t *testing.T) {
	t.Parallel()
	replies := []reply{ok, ok, {After: 300 * ms}, {After: time.Hour}, down, badCert, {Status: 404}, {Status: 500}, {Status: 503},
		guardtest.RetryAfter(429, "3"), guardtest.RetryAfter(503, "3")}
	for seed := range testenv.Size[uint64](6, 30) {
		guardtest.Bubble(t, fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			var mu sync.Mutex
			var list []failover.Endpoint
			cfg := failover.Config{Balance: balances[seed%3], RetriesSameServer: random.IntN(2), RetriesNextServer: 3}
			cfg.Resolver = func(context.Context) ([]failover.Endpoint, error) {
				mu.Lock()
				defer mu.Unlock()
				return slices.Clone(list), nil
			}
			if seed%2 == 0 {
				cfg.HealthCheck.Path = "/"
			}
			r := newRig(t, "", cfg, rebound.WithAttemptTimeout(2*s))

			var calls sync.WaitGroup
			var serving []string
			for range 20 {
				mu.Lock()
				list, serving = nil, nil
				for i, n := range random.Perm(12)[:3+random.IntN(9)] {
					host := fmt.Sprint("h", n)
					list = append(list, failover.Endpoint{URL: "http://" + host, Weight: random.IntN(3), Drain: i > 1 && random.IntN(4) == 0})
					r.Script(host, replies[random.IntN(len(replies))])
					if !list[i].Drain {
						serving = append(serving, host)
					}
				}
				mu.Unlock()
				require.NoError(t, r.Refresh(t.Context()))
				r.Forget()
				for range 40 {
					calls.Go(func() { r.Get(service) })
					time.Sleep(time.Duration(random.Int64N(int64(200 * ms))))
					require.LessOrEqual(t, 2*strings.Count(states(r.Pool), "ejected"), len(serving))
				}
				require.Subset(t, serving, strings.Fields(r.Path()))
			}

			r.all(ok)
			calls.Wait()
			for range 100 {
				r.calls(20)
				time.Sleep(s)
			}
			for _, e := range r.Hosts() {
				assert.Zero(t, e.Outstanding)
				assert.Equal(t, slices.Contains(serving, e.Host), e.State == failover.Healthy, "%+v", e)
			}
			assert.Subset(t, strings.Fields(r.calls(100)), serving, "each is back in use")
			time.Sleep(2 * time.Minute) // for the checks to stop
		})
	}
}
