package storm

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"syscall"
	"time"
)

// maxCalls keeps a random storm quick to play.
const maxCalls = 6000

// A Sample is a random storm, and the attempts that each call is allowed in it.
type Sample struct {
	Storm
	Kind     string
	Attempts int
}

// kinds are the troubles that a random storm can have. Each sets the host, with
// the traffic already chosen, and describes it.
var kinds = []struct {
	name string
	make func(*draw) string
}{
	{"down", (*draw).down}, {"blip", (*draw).blip}, {"random", (*draw).random}, {"doomed", (*draw).doomed},
	{"fifo", (*draw).fifo}, {"quota", (*draw).quota}, {"window", (*draw).window}, {"slots", (*draw).slots},
}

// Draw returns the random storm that belongs to seed: 1 to 200 clients, 0.5 to
// 5,000 calls a second or a batch, answers in 1 ms to 10 s, 2 to 10 attempts, and
// callers who have a deadline, have none, or cancel.
func Draw(seed uint64) Sample { return drawStorm(seed, false) }

// DrawMixed is [Draw] for a client that tells requests apart. Some storms have many paths
// or are of POSTs, up to 98% of the calls may go to a doomed path, and a FIFO host may have
// no gateway.
func DrawMixed(seed uint64) Sample { return drawStorm(seed, true) }

func drawStorm(seed uint64, mixed bool) Sample {
	d := &draw{Rand: rand.New(rand.NewPCG(seed, math.MaxUint64)), mixed: mixed}
	kind := kinds[seed%uint64(len(kinds))]
	d.Seed, d.Kind = seed, kind.name
	d.Attempts = pick(d, 5, 5, 2+d.IntN(9))
	d.Clients = pick(d, 1, int(d.between(2, 200)))
	d.answers = d.duration(ms, 10*sec)
	if d.IntN(3) == 0 && kind.name != "fifo" {
		d.Workers = max(int(d.between(2, 400)), d.Clients)
		d.Jobs = min(d.Workers*int(d.between(1, 40)), maxCalls)
	} else {
		d.PerSecond = d.between(0.5, 5000)
		d.For = min(max(seconds(maxCalls/d.PerSecond), 3*sec), 120*sec)
	}
	patience := 2*d.answers + d.duration(sec, 30*sec)
	switch d.IntN(4) {
	case 0, 1:
		d.Deadline = patience
	case 2:
		d.CancelAfter = patience
	}
	trouble := kind.make(d)
	if mixed {
		d.Paths = pick(d, 0, 0, 1, 20)
		if d.IntN(6) == 0 {
			d.Method = http.MethodPost
		}
	}
	d.Name = fmt.Sprintf("%d %s: %s; %s", seed, kind.name, trouble, d.traffic())
	return d.Sample
}

type draw struct {
	Sample
	*rand.Rand
	answers time.Duration
	mixed   bool
}

func pick[T any](d *draw, choices ...T) T { return choices[d.IntN(len(choices))] }

// between is as likely to return a number in any one order of magnitude as in another.
func (d *draw) between(low, high float64) float64 { return low * math.Pow(high/low, d.Float64()) }

func (d *draw) duration(low, high time.Duration) time.Duration {
	return seconds(d.between(low.Seconds(), high.Seconds())).Round(ms)
}

func (d *draw) traffic() string {
	text := fmt.Sprintf("%.1f/s for %v", d.PerSecond, d.For.Round(sec))
	if d.Workers > 0 {
		text = fmt.Sprintf("%d jobs, %d workers", d.Jobs, d.Workers)
	}
	text += fmt.Sprintf(", %d clients, %v answers, %d attempts", d.Clients, d.answers, d.Attempts)
	if d.Method != "" {
		text += ", " + d.Method
	}
	if d.Paths > 0 {
		text += fmt.Sprintf(", %d paths", d.Paths)
	}
	if d.Deadline > 0 {
		text += fmt.Sprintf(", deadline %v", d.Deadline)
	}
	if d.CancelAfter > 0 {
		text += fmt.Sprintf(", cancel after %v", d.CancelAfter)
	}
	return text
}

func (d *draw) healthy() NewHost { return pick(d, Healthy(d.answers), Varied(Healthy(d.answers))) }

// failure returns one of the ways to fail, quick or slow, and its description.
func (d *draw) failure() (Answer, string) {
	after := pick(d, Latency, d.answers)
	a := pick(d,
		Status(http.StatusServiceUnavailable, after),
		Status(http.StatusInternalServerError, after),
		Status(http.StatusTooManyRequests, after),
		Status(http.StatusGatewayTimeout, max(sec, 2*d.answers)),
		Answer{Err: &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}, After: ms},
	)
	if a.Err != nil {
		return a, "refused"
	}
	return a, fmt.Sprintf("%d after %v", a.Status, a.After)
}

// demand is about how many calls a second the callers would make of a healthy host.
func (d *draw) demand() float64 {
	return d.PerSecond + float64(d.Workers)/(d.answers+maxTravel/2).Seconds()
}

// capacity returns a rate under the demand, at which a batch still ends in minutes.
func (d *draw) capacity() float64 {
	if d.Workers > 0 {
		return min(float64(d.Jobs)/d.between(5, 200), d.demand()*0.9)
	}
	return d.demand() * d.between(0.1, 1.2)
}

func (d *draw) down() string {
	failure, text := d.failure()
	d.NewHost = Always(failure)
	return text
}

func (d *draw) blip() string {
	failure, text := d.failure()
	from, length := d.For/4, d.duration(50*ms, 20*sec)
	d.NewHost = Outage(from, from+length, failure, d.healthy())
	return fmt.Sprintf("%s for %v", text, length)
}

func (d *draw) random() string {
	failure, text := d.failure()
	share := d.between(0.02, 0.8)
	d.NewHost = Random(share, failure, d.healthy())
	return fmt.Sprintf("%.0f%% get %s", 100*share, text)
}

func (d *draw) doomed() string {
	failure, text := d.failure()
	d.Marked = d.between(0.05, 0.8)
	flaky := pick(d, 0, 0.02)
	d.NewHost = Marked(failure, Random(flaky, Status(http.StatusServiceUnavailable, Latency), d.healthy()))
	if d.mixed && d.IntN(2) == 0 {
		d.Marked, d.MarkedPath = pick(d, d.Marked, 1-d.between(0.02, 0.2)), "/doomed"
		text += " on their own path"
	}
	return fmt.Sprintf("%.0f%% get %s, %.0f%% of the rest 503", 100*d.Marked, text, 100*flaky)
}

func (d *draw) fifo() string {
	d.answers = Latency
	f := FIFO{PerSecond: d.PerSecond / (0.5 + 0.4*d.Float64()), From: d.For / 8}
	f.Timeout = max(d.duration(200*ms, 3*sec), seconds(4/f.PerSecond))
	f.Until = f.From + 2*f.Timeout
	if d.IntN(2) == 0 {
		f.Until, f.Reduced = f.From+d.For/2, d.PerSecond*d.between(0.2, 0.9)
	}
	text := fmt.Sprintf("%.1f/s falls to %.1f/s for %v", f.PerSecond, f.Reduced, (f.Until - f.From).Round(ms))
	if d.mixed && d.IntN(4) == 0 { // there is no gateway, and the callers give up instead
		d.Deadline, d.CancelAfter, f.Timeout = f.Timeout.Round(ms), 0, Forever
	} else {
		text += fmt.Sprintf(", 504 after %v", f.Timeout.Round(ms))
	}
	d.NewHost = f.New
	return text
}

func (d *draw) quota() string {
	q := Quota{PerSecond: d.capacity(), Depth: pick(d, sec, sec, 100*ms, 10*sec), Answers: d.answers}
	q.Refusal = Status(http.StatusTooManyRequests, pick(d, Latency, Latency, d.answers))
	q.Refusal = pick(d, q.Refusal, q.Refusal.RetryAfter(sec))
	d.NewHost = q.New
	return fmt.Sprintf("%.1f/s, %v deep, 429 after %v, Retry-After %v", q.PerSecond, q.Depth, q.Refusal.After, q.Refusal.Header != nil)
}

func (d *draw) window() string {
	w := Window{Each: d.duration(sec, 30*sec), Answers: d.answers, Refusal: http.StatusTooManyRequests, RetryAfter: d.IntN(2) == 0}
	w.Limit = 1 + int(d.capacity()*w.Each.Seconds())
	d.NewHost = w.New
	return fmt.Sprintf("%d in each %v, Retry-After %v", w.Limit, w.Each, w.RetryAfter)
}

func (d *draw) slots() string {
	n := 1 + int(d.capacity()*d.answers.Seconds())
	code := pick(d, http.StatusServiceUnavailable, http.StatusTooManyRequests)
	d.NewHost = Slots(n, Status(code, Latency), Varied(Healthy(d.answers)))
	return fmt.Sprintf("%d, %d when full", n, code)
}

// Noise is by how much the share of calls that succeed may differ by chance
// between two clients, one of which had r: three standard deviations, and half
// a percent or two calls besides.
func (s Sample) Noise(r Result) float64 {
	calls := max(float64(r.Calls)*(1-s.Marked), 1)
	return 3*math.Sqrt(2*r.Success*(1-r.Success)/calls) + max(0.005, 2/calls)
}
