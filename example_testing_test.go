package rebound_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/reboundtest"
)

func Example_httpmock() {
	mock := httpmock.NewMockTransport()
	mock.RegisterResponder("GET", "https://api.test/orders",
		httpmock.NewStringResponder(503, "").Then(httpmock.NewStringResponder(200, "[]")))
	client := &http.Client{Transport: rebound.NewTransport(mock, rebound.WithBackoff(rebound.Constant(0)))}

	report(client.Get("https://api.test/orders"))
	// Output: 2 attempts (503, 200), answered
}

func TestWaitsAsLongAsTheServerAsks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := reboundtest.NewMemoryServer(
			reboundtest.Step{Status: 429, Header: http.Header{"Retry-After": {"30"}}},
			reboundtest.Step{Body: "ok"},
		)
		defer server.Close()
		client := &http.Client{Transport: rebound.NewTransport(server.Transport())}
		start := time.Now()

		resp, err := client.Get(server.URL)
		require.NoError(t, err)
		defer resp.Body.Close()

		require.GreaterOrEqual(t, time.Since(start), 30*time.Second) // and no real time
	})
}
