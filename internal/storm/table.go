package storm

import (
	"fmt"
	"net/http"
	"time"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

// A Target is what a client with default settings must make of a storm.
type Target struct {
	Success   float64       // at least
	Load      float64       // at most; zero for any
	Within    time.Duration // for the whole storm; zero for any
	Undelayed bool          // no unmarked call is held back
	Marked    float64       // the least MarkedSuccess
}

// Misses lists the ways in which r falls short of t.
func (t Target) Misses(r Result) (misses []string) {
	missIf := func(missed bool, format string, args ...any) {
		if missed {
			misses = append(misses, fmt.Sprintf(format, args...))
		}
	}
	missIf(r.Success < t.Success, "%.2f%% succeed, under %.2f%%", 100*r.Success, 100*t.Success)
	missIf(r.MarkedSuccess < t.Marked, "%.2f%% of the marked succeed, under %.2f%%", 100*r.MarkedSuccess, 100*t.Marked)
	missIf(t.Load > 0 && r.Load > t.Load, "load %.3f, over %.2f", r.Load, t.Load)
	missIf(t.Within > 0 && r.Took > t.Within, "took %v, over %v", r.Took.Round(ms), t.Within)
	missIf(t.Undelayed && r.Delayed > 0, "%.2f%% were held back", 100*r.Delayed)
	return misses
}

// A Case is a storm and its target.
type Case struct {
	Storm
	Target Target
}

// Table returns the storms that docs/benchmarks.md reports.
func Table() []Case {
	var (
		healthy     = Healthy(Latency)
		unavailable = Status(http.StatusServiceUnavailable, Latency)
		tooMany     = Status(http.StatusTooManyRequests, Latency)
		stall       = FIFO{PerSecond: 375, Timeout: sec, From: 2 * sec, Until: 4 * sec}.New
		slowdown    = FIFO{PerSecond: 375, Timeout: sec, From: 10 * sec, Until: 40 * sec, Reduced: 150}.New
	)
	quota := func(perSecond float64, answers time.Duration, refusal Answer) NewHost {
		return Quota{PerSecond: perSecond, Depth: sec, Answers: answers, Refusal: refusal}.New
	}
	return []Case{
		{Storm{Name: "down for 60 s, fleet of 100", Clients: 100, PerSecond: 300, For: 60 * sec, NewHost: Always(unavailable)},
			Target{Load: 1.10}},
		{Storm{Name: "503 for 1 s of 5, fleet of 100", Clients: 100, PerSecond: 300, For: 5 * sec, NewHost: Outage(2*sec, 3*sec, unavailable, healthy)},
			Target{Success: 0.999, Load: 1.30}},
		{Storm{Name: "1,000 calls into a restart, 1 s answers", Jobs: 1000, NewHost: Outage(0, sec, unavailable, Healthy(sec))},
			Target{Success: 0.999, Load: 2.25}},
		{Storm{Name: "FIFO stalls for 2 s", PerSecond: 300, For: 30 * sec, Deadline: 5 * sec, NewHost: stall},
			Target{Success: 0.98, Load: 1.10}},
		{Storm{Name: "FIFO stalls, fleet of 100", Clients: 100, PerSecond: 300, For: 30 * sec, Deadline: 5 * sec, NewHost: stall},
			Target{Success: 0.90, Load: 1.10}},
		{Storm{Name: "FIFO slows for 30 s of 60", PerSecond: 300, For: 60 * sec, Deadline: 5 * sec, NewHost: slowdown},
			Target{Success: 0.75, Load: 1.05}},
		{Storm{Name: "FIFO slows, fleet of 30", Clients: 30, PerSecond: 300, For: 60 * sec, Deadline: 5 * sec, NewHost: slowdown},
			Target{Success: 0.72, Load: 1.05}},
		{Storm{Name: "batch, quota of 100 a second", Jobs: 5000, Workers: 200, NewHost: quota(100, 50*ms, tooMany)},
			Target{Success: 1, Load: 1.20, Within: 55 * sec}},
		{Storm{Name: "batch, quota with Retry-After", Jobs: 5000, Workers: 200, NewHost: quota(100, 50*ms, tooMany.RetryAfter(sec))},
			Target{Success: 1, Load: 1.30, Within: 55 * sec}},
		{Storm{Name: "batch, quota, fleet of 10", Clients: 10, Jobs: 5000, Workers: 200, NewHost: quota(100, 50*ms, tooMany)},
			Target{Success: 0.999, Load: 1.35, Within: 58 * sec}},
		{Storm{Name: "batch, quota of 2 a second", Jobs: 500, Workers: 50, NewHost: quota(2, sec, tooMany)},
			Target{Success: 1, Load: 1.30, Within: 275 * sec}},
		{Storm{Name: "batch, 300 in each 10 s", Jobs: 3000, Workers: 200,
			NewHost: Window{Limit: 300, Each: 10 * sec, Answers: Latency, Refusal: http.StatusTooManyRequests, RetryAfter: true}.New},
			Target{Success: 1, Load: 1.35, Within: 105 * sec}},
		{Storm{Name: "batch, 20 slots", Jobs: 5000, Workers: 200, NewHost: Slots(20, unavailable, Varied(Healthy(200*ms)))},
			Target{Success: 0.999, Load: 1.50, Within: 58 * sec}},
		{Storm{Name: "1% never answer", PerSecond: 100, For: 120 * sec, Deadline: 10 * sec, NewHost: Random(0.01, Status(http.StatusOK, Forever), healthy)},
			Target{Success: 0.998, Load: 1.03}},

		// In the rest, slowing down would not help.
		{Storm{Name: "half fail at random", PerSecond: 300, For: 30 * sec, NewHost: Random(0.5, unavailable, healthy)},
			Target{Success: 0.95, Load: 2}},
		{Storm{Name: "a fifth fail, fleet of 100", Clients: 100, PerSecond: 300, For: 30 * sec, NewHost: Random(0.2, unavailable, healthy)},
			Target{Success: 0.998, Load: 1.30}},
		{Storm{Name: "a fifth fail, batch", Jobs: 20_000, Workers: 50, NewHost: Random(0.2, unavailable, healthy)},
			Target{Success: 0.999, Load: 1.30, Within: 45 * sec}},
		{Storm{Name: "a tenth always get 500", PerSecond: 300, For: 30 * sec, Marked: 0.1,
			NewHost: Marked(Status(http.StatusInternalServerError, Latency), Random(0.02, unavailable, healthy))},
			Target{Success: 0.997, Load: 1.20}},
		{Storm{Name: "a fifth always get 429", PerSecond: 100, For: 60 * sec, Deadline: 5 * sec, Marked: 0.2, NewHost: Marked(tooMany, healthy)},
			Target{Success: 1, Load: 1.20, Undelayed: true}},
		{Storm{Name: "30% always get 504", PerSecond: 100, For: 60 * sec, Deadline: 5 * sec, Marked: 0.3, NewHost: Marked(Status(http.StatusGatewayTimeout, sec), healthy)},
			Target{Success: 1, Load: 1.20, Undelayed: true}},
		{Storm{Name: "one credential over its quota", PerSecond: 200, For: 30 * sec, Marked: 0.7, Credentials: 50, NewHost: quota(20, Latency, tooMany)},
			Target{Success: 1, Load: 1.20, Undelayed: true}},
		{Storm{Name: "a tenth are long polls", PerSecond: 50, For: 120 * sec, Deadline: 60 * sec, Marked: 0.1, NewHost: Marked(Status(http.StatusOK, 45*sec), healthy)},
			Target{Success: 1, Marked: 1, Load: 1.01, Undelayed: true}},
		{Storm{Name: "only ever 429", Jobs: 200, Workers: 20, NewHost: Always(tooMany)},
			Target{Load: 1.50, Within: 150 * sec}},
	}
}
