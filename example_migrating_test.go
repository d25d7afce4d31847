package rebound_test

import (
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/reboundtest"
)

// These are the limits and statuses that go-retryablehttp has by default.
//
// A CheckRetry that returns an error becomes a Strategy that says Stop, and a Fallback that
// makes the error. The Fallback does not see a status that is never retried, such as 403,
// so check for that after the call. If a Strategy rejects a body until the attempts run
// out, the caller gets that body and no error. Unlike a ResponseLogHook, a Listener that
// reads a body need not put it back.
func Example_retryablehttpDefaults() {
	server := reboundtest.NewServer(reboundtest.Step{Status: 507}, reboundtest.Step{Status: 501})
	defer server.Close()

	codes, _ := rebound.ParseStatusCodes("429, 500, 502-599")
	client := rebound.NewClient(
		rebound.WithMaxAttempts(5),
		rebound.WithStatusCodes(codes...),
		rebound.WithBackoff(rebound.Exponential(time.Second, 2).Cap(30*time.Second)),
	)

	report(client.Get(server.URL))
	// Output: 2 attempts (507, 501), answered
}
