package rebound_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/reboundtest"
)

// explained returns each setting of a plan as "value (level)".
func explained(plan rebound.Plan) map[string]string {
	settings := map[string]string{}
	for _, s := range plan.Settings {
		settings[s.Name] = s.Value + " (" + s.Level + ")"
	}
	return settings
}

// A describedGuard does nothing, and cannot be compared with ==.
type describedGuard struct {
	stage    rebound.Stage
	text     []byte
	attempts int
}

func (g describedGuard) Stage() rebound.Stage { return g.stage }
func (g describedGuard) Name() string         { return g.stage.String() }
func (g describedGuard) String() string       { return string(g.text) }
func (g describedGuard) MaxAttempts() int     { return g.attempts }
func (describedGuard) Send(req *http.Request, next rebound.Next) rebound.Attempt {
	return next.Send(req)
}

func TestExplainCreditsEachValueToTheLastLevelThatNamesIt(t *testing.T) {
	transport := rebound.NewTransport(nil,
		rebound.WithMaxAttempts(3), rebound.WithAttemptTimeout(time.Second), rebound.WithResume(true),
		rebound.WithRoute(rebound.Route{Name: "orders", PathPrefix: "/orders"},
			rebound.WithMaxAttempts(3), rebound.WithStatusCodes(429, 502, 503, 504), rebound.WithBodyBuffer(1000, 2<<20)))
	ctx := rebound.Override(t.Context(), rebound.WithAttemptTimeout(2*time.Second))

	plan, err := transport.Explain(httptest.NewRequestWithContext(ctx, "GET", "http://api.test/orders/7", nil))

	require.NoError(t, err)
	assert.Equal(t, "orders", plan.Route)
	assert.Equal(t, 2*time.Second, plan.AttemptTimeout)
	assert.Subset(t, explained(plan), map[string]string{
		"max_retry_after": "1m0s (default)",
		"resume":          "on (transport)",
		"max_attempts":    "3 (route)",
		"status_codes":    "429, 502-504 (route)",
		"body_buffer":     "1000B in memory, 2MiB in all (route)",
		"attempt_timeout": "2s (override)",
	})
}

func TestExplainCreditsEachGuardApart(t *testing.T) {
	guard := func(stage rebound.Stage, attempts int) rebound.Option {
		return rebound.WithGuard(describedGuard{stage, []byte("tuned"), attempts})
	}
	transport := rebound.NewTransport(nil,
		guard(rebound.StageBreaker, 0), guard(rebound.StageBulkhead, 0), guard(rebound.StageHedge, 0),
		rebound.WithRoute(rebound.Route{},
			guard(rebound.StageBulkhead, 0), guard(rebound.StageFailover, 6), rebound.WithoutGuard(rebound.StageHedge)))

	plan, err := transport.Explain(httptest.NewRequest("GET", "http://api.test/", nil))

	require.NoError(t, err)
	assert.Len(t, plan.Guards, 3)
	assert.Subset(t, explained(plan), map[string]string{
		"ratelimit":    "off (default)",
		"breaker":      "tuned (transport)",
		"bulkhead":     "tuned (route)",
		"hedge":        "off (route)",
		"max_attempts": "6 (route)",
	})
}

func TestExplainAgreesWithWhatIsSent(t *testing.T) {
	for _, tc := range []struct {
		method, key, why string
		option           rebound.Option
	}{
		{method: "PUT", why: "its method is idempotent"},
		{method: "POST", why: "not idempotent"},
		{method: "POST", key: "k", why: "it has an idempotency key"},
		{method: "POST", option: rebound.AllowMethods("post"), why: "explicitly allowed"},
		{method: "POST", option: rebound.WithIdempotencyKeys(true), why: "it is given"},
		{method: "POST", option: rebound.AllowWhen(rebound.NeverSent), why: "only after the failures"},
	} {
		t.Run(tc.why, func(t *testing.T) {
			server := reboundtest.NewServer(reboundtest.Step{Status: 503})
			defer server.Close()
			transport := rebound.NewTransport(server.Transport(), rebound.WithBackoff(rebound.Constant(0)), tc.option)
			req, err := http.NewRequestWithContext(t.Context(), tc.method, server.URL, nil)
			require.NoError(t, err)
			if tc.key != "" {
				req.Header.Set("Idempotency-Key", tc.key)
			}

			plan, err := transport.Explain(req)
			require.NoError(t, err)
			require.Empty(t, server.Requests())
			resp, err := transport.RoundTrip(req)
			require.NoError(t, err)
			defer resp.Body.Close()

			assert.Contains(t, plan.Why, tc.why)
			assert.Len(t, server.Requests(), map[bool]int{true: plan.MaxAttempts, false: 1}[plan.Repeatable])
		})
	}
}

func TestExplainReportsAnInvalidOption(t *testing.T) {
	_, err := rebound.NewTransport(nil, rebound.WithMaxAttempts(0)).Explain(httptest.NewRequest("GET", "/", nil))
	assert.ErrorContains(t, err, "WithMaxAttempts")
}

func TestPlansCoverTheTransportAndEveryRoute(t *testing.T) {
	budget := rebound.NewBudget(rebound.BudgetConfig{Burst: 7})
	plans := rebound.NewTransport(nil,
		rebound.WithRoute(rebound.Route{Name: "a", Methods: []string{"POST"}}, rebound.WithBudget(budget)),
		rebound.WithRoute(rebound.Route{Name: "b"}, rebound.WithBudget(nil)),
	).Plans()

	require.Len(t, plans, 3)
	assert.Equal(t, []string{"", "a", "b"}, []string{plans[0].Route, plans[1].Route, plans[2].Route})
	assert.NotNil(t, plans[0].Budget)
	assert.Same(t, budget, plans[1].Budget)
	assert.Equal(t, "off (route)", explained(plans[2])["budget"])
}
