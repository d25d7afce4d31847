package failover_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound/internal/poolsim"
)

type (
	scenario = poolsim.Scenario
	servers  = []poolsim.Server
)

const (
	ms      = time.Millisecond
	forever = 1000 * time.Hour
)

var (
	steady  = poolsim.Steady
	slowing = poolsim.Slowing
)

func alike(n int, server poolsim.Server) servers { return slices.Repeat(servers{server}, n) }

// oneTurns returns n like servers, of which the last behaves as bad does for a time.
func oneTurns(n int, usual poolsim.Server, from, to time.Duration, bad poolsim.Server) servers {
	return append(alike(n-1, usual), usual.Between(from, to, bad))
}

// throttlingOneCall is server, but for the 429 that it gives the call with this number.
func throttlingOneCall(server poolsim.Server, call int) poolsim.Server {
	return server.When(func(a poolsim.Arrival) bool { return a.Call == call }, func(poolsim.Arrival) poolsim.Answer {
		return poolsim.Answer{Status: 429, After: 10 * ms, Header: http.Header{"Retry-After": {"50"}}}
	})
}

// A pool is a scenario and what it must reach. A zero mean or share is no target.
type pool struct {
	name string
	scenario
	success  float64
	mean     time.Duration
	topShare float64
}

func (p pool) check(t *testing.T) {
	got := p.Run(t)
	top := got.Share(slices.Index(got.Attempts, slices.Max(got.Attempts)))
	t.Logf("%v, at most %.0f%% to one endpoint", got, 100*top)
	assert.GreaterOrEqual(t, got.Success(), p.success)
	if p.mean > 0 {
		assert.LessOrEqual(t, got.Mean, p.mean)
	}
	if p.topShare > 0 {
		assert.LessOrEqual(t, top, p.topShare)
	}
}

// Those with POSTs follow the parameters of Dialogue's simulations, and have about its results as targets.
func TestPools(t *testing.T) {
	t.Parallel()
	for _, p := range []pool{
		{name: "three speeds", success: 1, mean: 787 * ms, scenario: scenario{
			Servers: servers{steady(600 * ms), steady(800 * ms), steady(s)}, Rate: 11, For: 20 * time.Minute, Clients: 10, Post: true}},
		{name: "slow 503s", success: 1, mean: 95 * ms, scenario: scenario{
			Servers: oneTurns(2, slowing(60*ms, 60), 3*s, 10*s, slowing(s, 60).Giving(503)), Rate: 200, For: 15 * s, Clients: 10, Post: true}},
		{name: "fast 400s", success: 0.936, scenario: scenario{
			Servers: oneTurns(2, steady(120*ms), 3*s, 30*s, steady(20*ms).Giving(400)), Rate: 100, For: 60 * s, Clients: 10, Post: true}},
		{name: "a short outage", success: 0.994, scenario: scenario{
			Servers: oneTurns(2, steady(2*s), 30*s, 50*s, steady(0).Giving(500)), Rate: 20, For: 80 * s, Post: true}},
		{name: "a drastic slowdown", success: 1, mean: 260 * ms, scenario: scenario{
			Servers: oneTurns(2, slowing(60*ms, 60), 3*s, 10*s, slowing(10*s, 60)), Rate: 200, For: 20 * s, Clients: 10, Post: true}},
		{name: "a black hole", success: 0.914, scenario: scenario{
			Servers: oneTurns(2, steady(600*ms), 3*s, forever, poolsim.Silent()), Rate: 200, For: 10 * s, CutOff: 30 * s, Clients: 10, Post: true}},
		{name: "a spike", success: 1, scenario: scenario{
			Servers: alike(2, steady(150*ms).Above(100, 429)), Rate: 1000 / 0.033, For: 33 * ms, CutOff: 10 * s, Post: true}},
		{name: "ten fail for a second", success: 1, scenario: scenario{
			Servers: alike(10, steady(10*ms).Between(0, s, steady(10*ms).Giving(503))), Rate: 10, For: s}},
		{name: "one call is throttled", success: 0.999, topShare: 0.45, scenario: scenario{
			Servers: alike(3, throttlingOneCall(steady(10*ms), 100)), Rate: 200, For: 30 * s}},
		{name: "random failures", success: 0.9995, mean: 14 * ms, scenario: scenario{
			Servers: alike(10, slowing(5*ms, 6).Failing(0.1, 503)), Rate: 4000, For: 20 * s}},
		{name: "a silent one and a deadline", success: 0.98, scenario: scenario{
			Servers: servers{steady(10 * ms), poolsim.Silent()}, Rate: 10, For: 60 * s, Deadline: 3 * s}},
	} {
		t.Run(p.name, p.check)
	}
}
