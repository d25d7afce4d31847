package storm

import (
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"time"
)

const (
	// Latency is how long a host takes to answer unless a storm says otherwise.
	Latency = 10 * time.Millisecond

	// Forever is longer than any storm.
	Forever = 24 * time.Hour
)

// A NewHost returns a host in its initial state, for Storm.NewHost.
type NewHost = func(dice *rand.Rand) Host

// Status returns an answer with a status code and no header.
func Status(code int, after time.Duration) Answer { return Answer{Status: code, After: after} }

// RetryAfter returns a with a Retry-After header, rounded up to whole seconds.
func (a Answer) RetryAfter(d time.Duration) Answer {
	a.Header = http.Header{"Retry-After": {wholeSeconds(d)}}
	return a
}

func wholeSeconds(d time.Duration) string { return strconv.Itoa(int(math.Ceil(d.Seconds()))) }

// Always gives every attempt the same answer.
func Always(answer Answer) NewHost {
	return func(*rand.Rand) Host { return func(Arrival) Answer { return answer } }
}

// Healthy answers 200 after a fixed time.
func Healthy(after time.Duration) NewHost { return Always(Status(http.StatusOK, after)) }

// Varied is host with the time of each answer spread from half to one and a half
// times what it was.
func Varied(host NewHost) NewHost {
	return func(dice *rand.Rand) Host {
		h := host(dice)
		return func(a Arrival) Answer {
			answer := h(a)
			answer.After = seconds(answer.After.Seconds() * (0.5 + dice.Float64()))
			return answer
		}
	}
}

// choose gives one host the attempts that are picked, and another the rest.
func choose(one, another NewHost, picks func(Arrival, *rand.Rand) bool) NewHost {
	return func(dice *rand.Rand) Host {
		picked, rest := one(dice), another(dice)
		return func(a Arrival) Answer {
			if picks(a, dice) {
				return picked(a)
			}
			return rest(a)
		}
	}
}

// Outage is host, but gives failure from one time until another.
func Outage(from, until time.Duration, failure Answer, host NewHost) NewHost {
	return choose(Always(failure), host, func(a Arrival, _ *rand.Rand) bool { return a.At >= from && a.At < until })
}

// Random is host, but gives failure to a share of the attempts.
func Random(share float64, failure Answer, host NewHost) NewHost {
	return choose(Always(failure), host, func(_ Arrival, dice *rand.Rand) bool { return dice.Float64() < share })
}

// Marked is host, but has one answer for every attempt of a marked call.
func Marked(answer Answer, host NewHost) NewHost { return Split(Always(answer), host) }

// Split is one host for the marked calls, and another for the rest.
func Split(marked, rest NewHost) NewHost {
	return choose(marked, rest, func(a Arrival, _ *rand.Rand) bool { return a.Marked })
}

// Until is one host before a time, and another from then on.
func Until(end time.Duration, before, after NewHost) NewHost {
	return choose(before, after, func(a Arrival, _ *rand.Rand) bool { return a.At < end })
}

// A FIFO host serves requests in order. A gateway in front of it answers 504 after
// Timeout, but the work stays in the queue.
type FIFO struct {
	PerSecond float64
	Timeout   time.Duration

	// From one time Until another it serves only Reduced a second, which may be none.
	From, Until time.Duration
	Reduced     float64
}

// New is a [NewHost].
func (f FIFO) New(*rand.Rand) Host {
	var free time.Duration // when the last request in the queue will have been served
	return func(a Arrival) Answer {
		free = max(free, a.At)
		rate := f.PerSecond
		if free >= f.From && free < f.Until {
			if f.Reduced == 0 {
				free = f.Until
			} else {
				rate = f.Reduced
			}
		}
		wait := free - a.At + Latency
		free += seconds(1 / rate)
		if wait > f.Timeout {
			return Status(http.StatusGatewayTimeout, f.Timeout)
		}
		return Status(http.StatusOK, wait)
	}
}

// A Quota gives each credential a token bucket, and Refusal when that is empty.
type Quota struct {
	PerSecond float64
	Depth     time.Duration // of tokens that a bucket holds, beside at least one
	Answers   time.Duration // how long an accepted request takes
	Refusal   Answer
}

// New is a [NewHost].
func (q Quota) New(*rand.Rand) Host {
	each := seconds(1 / q.PerSecond)
	full := map[string]time.Duration{} // when each bucket will be full again
	return func(a Arrival) Answer {
		next := max(full[a.Credential], a.At) + each
		if next-a.At > max(q.Depth, each) {
			return q.Refusal
		}
		full[a.Credential] = next
		return Status(http.StatusOK, q.Answers)
	}
}

// A Window accepts Limit requests in Each period, and refuses the rest.
type Window struct {
	Limit   int
	Each    time.Duration
	Answers time.Duration
	Refusal int // the status code

	RetryAfter bool // a refusal says when the next period begins
	Announces  bool // every response has the X-RateLimit headers
}

// New is a [NewHost].
func (w Window) New(*rand.Rand) Host {
	var ends time.Duration
	var left int
	return func(a Arrival) Answer {
		if a.At >= ends {
			ends, left = a.At.Truncate(w.Each)+w.Each, w.Limit
		}
		answer := Status(w.Refusal, Latency)
		if left > 0 {
			left--
			answer = Status(http.StatusOK, w.Answers)
		} else if w.RetryAfter {
			answer = answer.RetryAfter(ends - a.At)
		}
		if w.Announces {
			answer.Header = http.Header{
				"X-Ratelimit-Limit":     {strconv.Itoa(w.Limit)},
				"X-Ratelimit-Remaining": {strconv.Itoa(left)},
				"X-Ratelimit-Reset":     {wholeSeconds(max(ends-a.At-answer.After, 0))},
			}
		}
		return answer
	}
}

// Slots is host with room for n requests at a time. It gives refusal to the rest.
func Slots(n int, refusal Answer, host NewHost) NewHost {
	return func(dice *rand.Rand) Host {
		h := host(dice)
		var busyUntil []time.Duration
		return func(a Arrival) Answer {
			busyUntil = slices.DeleteFunc(busyUntil, func(end time.Duration) bool { return end <= a.At })
			if len(busyUntil) == n {
				return refusal
			}
			answer := h(a)
			busyUntil = append(busyUntil, a.At+answer.After)
			return answer
		}
	}
}

// Endpoint is host, but has one answer for the attempts that go to the named endpoint.
func Endpoint(name string, answer Answer, host NewHost) NewHost {
	return choose(Always(answer), host, func(a Arrival, _ *rand.Rand) bool { return a.Host == name })
}
