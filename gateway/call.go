package gateway

import (
	"context"
	"net/http"

	"github.com/rebound/rebound"
)

// A call is what an exchange keeps of its transport's record.
type call struct {
	attempts int
	sent     *http.Request // the one whose result stands; nil if a guard refused it
	failed   bool
}

// recordCall listens for the end of each call. A response alone does not tell which
// endpoint gave it.
func recordCall(ctx context.Context, r rebound.Record) {
	c := &exchangeIn(ctx).call
	if n := len(r.Attempts); n > 0 {
		c.attempts = r.Attempts[n-1].Number
	}
	if r.Final.Outcome != rebound.OutcomeRefused {
		c.sent = r.Final.Request
	}
	c.failed = r.Reason != rebound.ReasonAnswered
}
