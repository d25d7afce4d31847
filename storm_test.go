package rebound_test

import (
	"flag"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/breaker"
	"github.com/rebound/rebound/hedge"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/internal/storm"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/ratelimit"
)

var (
	seed  = flag.Uint64("storm.seed", 0, "the seed of the storms in the table, and of the first random one")
	count = flag.Int("storm.count", testenv.Size(0, 16), "how many random storms to play")
)

var tooMany = storm.Status(429, storm.Latency)

func play(t *testing.T, s storm.Storm, opts ...rebound.Option) (result storm.Result) {
	synctest.Test(t, func(*testing.T) {
		result = s.Run(func(base http.RoundTripper) http.RoundTripper { return rebound.NewTransport(base, opts...) })
	})
	return result
}

// reach plays s, and once more if it misses. No seed governs the client's jitter or the
// scheduler, so about one run in a hundred misses a target such as 100% by chance.
func reach(t *testing.T, want storm.Target, s storm.Storm, opts ...rebound.Option) {
	got := play(t, s, opts...)
	if misses := want.Misses(got); misses != nil {
		t.Log("missed once:", misses)
		got = play(t, s, opts...)
	}
	t.Logf("%.2f%% succeed, load %.3f, %v", 100*got.Success, got.Load, got.Took.Round(time.Second))
	assert.Empty(t, want.Misses(got))
}

func TestStorms(t *testing.T) {
	t.Parallel()
	for _, c := range storm.Table() {
		t.Run(c.Name, func(t *testing.T) {
			c.Seed = *seed
			reach(t, c.Target, c.Storm)
		})
	}
}

// TestRandomStorms checks that the rules are not tuned to the table. A few storms in a
// hundred fall short of plain retries (docs/benchmarks.md says which), so it limits their
// number. For the long form, add -storm.count 2000 -v.
func TestRandomStorms(t *testing.T) {
	if *count == 0 {
		testenv.Full(t)
	}
	var belowNone, belowPlain, overloaded int
	var gained float64
	for i := range *count {
		s := storm.DrawMixed(*seed + uint64(i))
		attempts := rebound.WithMaxAttempts(s.Attempts)
		got := play(t, s.Storm, attempts)
		if s.Kind == "down" {
			// Each client has the retries of one call in hand, and a few probes.
			if (got.Load-1.1)*float64(got.Calls) > float64(s.Clients*(s.Attempts+2)) {
				overloaded++
				t.Logf("load %.2f: %s", got.Load, s.Name)
			}
			continue
		}
		none, plain := play(t, s.Storm, rebound.WithMaxAttempts(1), rebound.WithBudget(nil)), play(t, s.Storm, attempts, rebound.WithBudget(nil))
		gained += got.Success - plain.Success
		switch {
		case got.Success < none.Success-s.Noise(none):
			belowNone++
		case got.Success < plain.Success-s.Noise(plain):
			belowPlain++
		default:
			continue
		}
		t.Logf("%.1f%%, against %.1f%% with plain retries and %.1f%% with none: %s", 100*got.Success, 100*plain.Success, 100*none.Success, s.Name)
	}
	t.Logf("of %d storms, %d fall below no retries, %d more below plain retries, and %d overload a dead host", *count, belowNone, belowPlain, overloaded)
	assert.LessOrEqual(t, belowNone+belowPlain+overloaded, 4+*count/20)
	assert.Positive(t, gained, "over plain retries, in all")
	t.Logf("%.1f points more succeed than with plain retries, on average", 100*gained/float64(*count))
}

func TestABatchFinishesBehindABreakerARateLimitAndHedging(t *testing.T) {
	for name, refusal := range map[string]storm.Answer{"bare": tooMany, "with Retry-After": tooMany.RetryAfter(time.Second)} {
		quota := storm.Quota{PerSecond: 100, Depth: time.Second, Answers: 50 * ms, Refusal: refusal}
		var got storm.Result
		synctest.Test(t, func(*testing.T) {
			got = storm.Storm{Jobs: 5000, Workers: 200, NewHost: quota.New}.Run(func(base http.RoundTripper) http.RoundTripper {
				return rebound.NewTransport(base,
					rebound.WithGuard(guardtest.Must(breaker.New(breaker.Config{}))),
					rebound.WithGuard(guardtest.Must(ratelimit.New(ratelimit.Config{}))),
					rebound.WithGuard(guardtest.Must(hedge.New(hedge.Config{}))))
			})
		})
		t.Logf("%s: %.2f%% succeed, load %.3f, %v", name, 100*got.Success, got.Load, got.Took.Round(time.Second))
		assert.Empty(t, storm.Target{Success: 0.99, Load: 1.6, Within: 70 * time.Second}.Misses(got), name)
	}
}

func TestStormsBeyondTheTable(t *testing.T) {
	t.Parallel()
	const s = time.Second
	healthy, down := storm.Healthy(storm.Latency), storm.Status(503, storm.Latency)
	announced := storm.Window{Limit: 300, Each: 10 * s, Answers: 50 * ms, Refusal: 403, Announces: true}
	for _, c := range []struct {
		storm.Storm
		want   storm.Target
		option rebound.Option
	}{
		{Storm: storm.Storm{Name: "a dead host at 2 calls a second", PerSecond: 2, For: 60 * s, NewHost: storm.Always(down)}, want: storm.Target{Load: 1.1}},
		{Storm: storm.Storm{Name: "a dead host with 50 credentials", PerSecond: 50, For: 60 * s, Credentials: 50, NewHost: storm.Always(down)}, want: storm.Target{Load: 1.01}},
		{Storm: storm.Storm{Name: "a 50 ms blip with two attempts", Jobs: 1000, NewHost: storm.Outage(0, 50*ms, down, healthy)},
			want: storm.Target{Success: 1, Load: 2}, option: rebound.WithMaxAttempts(2)},
		{Storm: storm.Storm{Name: "a restart of a host that takes 10 s", Jobs: 1000, Deadline: 15 * s, NewHost: storm.Outage(0, s, down, storm.Healthy(10*s))},
			want: storm.Target{Success: 0.999, Load: 2.05}},
		{Storm: storm.Storm{Name: "ten slow slots, which new calls take first", Jobs: 1000, Workers: 60, NewHost: storm.Slots(10, down, storm.Varied(storm.Healthy(s)))},
			want: storm.Target{Success: 0.97, Load: 1.4}},
		{Storm: storm.Storm{Name: "three slots of two seconds", Jobs: 600, Workers: 36, NewHost: storm.Slots(3, down, storm.Varied(storm.Healthy(2*s)))},
			want: storm.Target{Success: 0.9, Load: 1.6}},
		{Storm: storm.Storm{Name: "a quota that has saved up ten seconds", Jobs: 1200, Workers: 200, NewHost: storm.Quota{PerSecond: 10, Depth: 10 * s, Answers: 50 * ms, Refusal: tooMany}.New},
			want: storm.Target{Success: 0.99, Load: 1.6}},
		{Storm: storm.Storm{Name: "a busy client with short deadlines meets a stall", PerSecond: 1000, For: 5 * s, Deadline: 340 * ms, NewHost: storm.FIFO{PerSecond: 2000, Timeout: storm.Forever, From: s, Until: 1700 * ms}.New},
			want: storm.Target{Success: 0.82}},
		{Storm: storm.Storm{Name: "slots, and then an outage of slow 500s", Jobs: 2000, Workers: 200, NewHost: storm.Until(4*s, storm.Slots(20, down, storm.Varied(storm.Healthy(200*ms))), storm.Varied(storm.Always(storm.Status(500, 200*ms))))},
			want: storm.Target{Load: 1.5}},
		{Storm: storm.Storm{Name: "one path has a slow quota", PerSecond: 20, For: 30 * s, Marked: 0.1, MarkedPath: "/search", Paths: 1, NewHost: storm.Split(storm.Quota{PerSecond: 1, Depth: s, Refusal: tooMany}.New, healthy)},
			want: storm.Target{Success: 1, Marked: 0.7, Undelayed: true}},
		{Storm: storm.Storm{Name: "one path has a quota, and the rest a few 429s", PerSecond: 60, For: 30 * s, Deadline: 2 * s, MarkedDeadline: time.Minute, Marked: 0.3, MarkedPath: "/search", Paths: 1, NewHost: storm.Split(storm.Quota{PerSecond: 10, Depth: s, Refusal: tooMany}.New, storm.Random(0.01, tooMany, healthy))},
			want: storm.Target{Success: 1, Marked: 0.97}},
		{Storm: storm.Storm{Name: "one path is down for two seconds", PerSecond: 100, For: 10 * s, Marked: 0.5, MarkedPath: "/orders", Paths: 1, NewHost: storm.Split(storm.Outage(5*s, 7*s, down, healthy), healthy)},
			want: storm.Target{Success: 1, Marked: 1, Load: 1.15}},
		{Storm: storm.Storm{Name: "all is down but the health check", Clients: 10, PerSecond: 40, For: 60 * s, Marked: 0.25, MarkedPath: "/health", Paths: 1, NewHost: storm.Split(healthy, storm.Always(down))},
			want: storm.Target{Marked: 1, Load: 1.1}},
		{Storm: storm.Storm{Name: "a batch of POSTs", Method: "POST", Jobs: 5000, Workers: 200, NewHost: storm.Quota{PerSecond: 100, Depth: s, Refusal: tooMany}.New},
			want: storm.Target{Success: 0.85, Load: 1}},
		{Storm: storm.Storm{Name: "POSTs fill slots whose first answers are late", Method: "POST", PerSecond: 1500, For: 4 * s, Deadline: 2 * s, NewHost: storm.Slots(150, down, storm.Varied(storm.Healthy(580*ms)))},
			want: storm.Target{Success: 0.15}},
		{Storm: storm.Storm{Name: "POSTs stop before an announced limit", Method: "POST", Jobs: 1500, Workers: 200, NewHost: announced.New},
			want: storm.Target{Success: 1, Load: 1, Within: 50 * s}},
		{Storm: storm.Storm{Name: "callers hang up in a long line", PerSecond: 200, For: 30 * s, CancelAfter: 3 * s, NewHost: storm.Quota{PerSecond: 100, Depth: s, Answers: s, Refusal: tooMany}.New},
			want: storm.Target{Success: 0.45, Load: 1.1}},
		{Storm: storm.Storm{Name: "backups stop where they lose", PerSecond: 100, For: 60 * s, Deadline: 5 * s, Marked: 0.1, NewHost: storm.Marked(storm.Status(200, storm.Forever), healthy)},
			want: storm.Target{Success: 1, Load: 1.02, Undelayed: true}},
		{Storm: storm.Storm{Name: "a POST gets no backup", Method: "POST", PerSecond: 100, For: 30 * s, Deadline: s, NewHost: storm.Random(0.05, storm.Status(200, storm.Forever), healthy)},
			want: storm.Target{Load: 1}},
	} {
		t.Run(c.Name, func(t *testing.T) {
			reach(t, c.want, c.Storm, c.option)
		})
	}
}

func TestTroubleOnOnePathHoldsUpNoOther(t *testing.T) {
	for name, trouble := range map[string]storm.Answer{"hangs": storm.Status(200, storm.Forever), "504": storm.Status(504, 2*time.Second), "503": storm.Status(503, ms), "429": tooMany} {
		for _, method := range []string{"GET", "POST"} {
			t.Run(method+" "+name, func(t *testing.T) {
				reach(t, storm.Target{Success: 1, Undelayed: true}, storm.Storm{
					Method: method, PerSecond: 30, For: 30 * time.Second, Deadline: 10 * time.Second,
					Marked: 0.97, MarkedPath: "/kind0/report", Paths: 1, NewHost: storm.Marked(trouble, storm.Healthy(storm.Latency)),
				})
			})
		}
	}
}

func TestCallersInAHurryHoldUpNoOthers(t *testing.T) {
	for _, answers := range []time.Duration{2 * time.Second, 20 * time.Second} {
		reach(t, storm.Target{Success: 1, Undelayed: true}, storm.Storm{
			PerSecond: 10, For: time.Minute, Marked: 0.9, MarkedDeadline: 500 * ms, NewHost: storm.Healthy(answers),
		})
	}
}

func TestALimitOfTheWholeHostHoldsForEveryPath(t *testing.T) {
	for _, c := range storm.Table() {
		if c.Name == "batch, quota of 100 a second" || c.Name == "FIFO stalls for 2 s" {
			c.Paths = 20
			reach(t, c.Target, c.Storm)
		}
	}
}

func TestWithoutABudgetEveryRetryIsMade(t *testing.T) {
	got := play(t, storm.Storm{Jobs: 100, NewHost: storm.Always(tooMany)}, rebound.WithBudget(nil))
	assert.InDelta(t, 5, got.Load, 0)
}
