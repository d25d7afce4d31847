package reboundtest

import (
	"context"
	"net/http"
	"slices"
	"sync"

	"github.com/rebound/rebound"
)

// A GuardTest puts one [rebound.Guard] alone in front of a [Server], with no retries and
// no budget. The server uses no socket, so it runs in [testing/synctest], and answers
// under any host name. Close it when done.
type GuardTest struct {
	*Server
	transport *rebound.Transport

	mu      sync.Mutex
	changes []rebound.Change
}

// NewGuardTest starts a server that follows script, behind guard.
func NewGuardTest(guard rebound.Guard, script ...Step) *GuardTest {
	g := &GuardTest{Server: NewMemoryServer(script...)}
	g.transport = rebound.NewTransport(g.Transport(),
		rebound.WithGuard(guard), rebound.WithBudget(nil), rebound.WithResume(false),
		rebound.WithStrategy(func(rebound.Attempt) rebound.Decision { return rebound.Stop() }), // unlike one attempt, leaves room for a hedge
		rebound.WithListener(rebound.Listener{OnChange: func(_ context.Context, c rebound.Change) {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.changes = append(g.changes, c)
		}}))
	return g
}

// Send passes req through the guard, and returns the attempt that came of it. If that has
// a Response, close its body. It is safe for concurrent use.
func (g *GuardTest) Send(req *http.Request) rebound.Attempt {
	var failure rebound.Attempt
	ctx := rebound.Override(req.Context(), rebound.WithListener(rebound.Listener{
		OnGiveUp: func(_ context.Context, r rebound.Record) { failure = r.Final },
	}))
	resp, err := g.transport.RoundTrip(req.WithContext(ctx))
	switch {
	case err == nil:
		return rebound.RecordOf(resp, nil).Final
	case failure.Err == nil: // the guard is invalid
		return rebound.Attempt{Err: err, Outcome: rebound.OutcomeAborted}
	}
	return failure
}

// Changes returns what the guard has reported, in order.
func (g *GuardTest) Changes() []rebound.Change {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.changes)
}
