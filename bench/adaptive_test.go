package bench

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/bulkhead"
	"github.com/rebound/rebound/internal/storm"
	"github.com/rebound/rebound/internal/testenv"
)

// TestAdaptiveLimits sets the adaptive bulkhead beside failsafe-go's adaptive limiter, all
// with five attempts.
func TestAdaptiveLimits(t *testing.T) {
	testenv.Long(t)
	adaptive := func(name string, opts ...rebound.Option) client {
		return client{name, func(base http.RoundTripper, _ job) http.RoundTripper {
			slots, err := bulkhead.New(bulkhead.Config{Adaptive: true})
			require.NoError(t, err)
			return rebound.NewTransport(base, append(opts, rebound.WithGuard(slots))...)
		}}
	}
	clients := []client{
		adaptive("rebound"),
		adaptive("rebound, no flow control", rebound.WithBudget(nil)),
		failsafeWith("failsafe-go", func() failsafe.Policy[*http.Response] {
			return adaptivelimiter.NewBuilder[*http.Response]().Build()
		}),
		failsafeWith("failsafe-go, queueing", func() failsafe.Policy[*http.Response] {
			return adaptivelimiter.NewBuilder[*http.Response]().WithQueueing(10, 20).WithMaxWaitTime(time.Minute).Build()
		}),
	}
	out := newTable(t, "Adaptive limits, in virtual time: calls that succeed, and attempts per call.", append([]string{"storm"}, names(clients)...)...)
	for _, s := range storm.Table() {
		if !strings.Contains(s.Name, "FIFO") && !strings.Contains(s.Name, "long polls") {
			continue
		}
		results, row := make([]storm.Result, len(clients)), []string{s.Name}
		for i, c := range clients {
			synctest.Test(t, func(*testing.T) {
				results[i] = s.Run(func(base http.RoundTripper) http.RoundTripper { return c.on(base, usual) })
				time.Sleep(time.Hour) // for goroutines that a peer leaves behind
			})
			row = append(row, fmt.Sprintf("%.1f%%, %.2f", 100*results[i].Success, results[i].Load))
		}
		out.row(row...)
		assert.GreaterOrEqual(t, results[0].Success, max(results[2].Success, results[3].Success)-0.005, s.Name)
	}
}
