package failover

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	latencyFloor = 2 * time.Millisecond // added to each latency, since smaller differences are noise

	// How far one result moves an average.
	latencyStep = 1.0 / 16
	failureStep = 0.15

	// An endpoint is tried whatever its cost once it has been left out for this many turns
	// and this long. Each request that it has left unanswered adds as much again.
	trialTurns = 25
	trialAfter = 5 * time.Second
)

// usual is how soon the endpoints of a pool answer.
type usual struct {
	latency average
	scatter float64 // of the answers of one endpoint around its average, from 0 to 1
}

// A score is how an endpoint has been doing.
type score struct {
	latency  average // of its successes, since a failure may come at once
	failures float64 // their recent share

	// When each request was sent that is still waiting for its headers, oldest first. One
	// that a later request has overtaken is slow for its own reasons, and is left out.
	unanswered []time.Time

	sentAt  time.Time
	passes  int     // since then
	skipped int     // the passes before then
	credit  float64 // towards a turn
}

// wait is how long an answer seems to take now, in nanoseconds.
func (s *score) wait(u usual, now time.Time) float64 {
	// Where answers vary, so do averages, and one that is near the pool's counts as the same.
	own, margin := float64(cmp.Or(s.latency, u.latency)), 1+u.scatter
	wait := min(max(float64(u.latency), own/margin), own*margin) + float64(latencyFloor)
	if n := len(s.unanswered); n > 0 {
		// Silence shows a stall long before any answer does. But one silent request may be
		// a long poll, so each can only double the estimate.
		silence := float64(now.Sub(s.unanswered[0])) / margin
		wait = max(wait, min(silence, wait*float64(int(1)<<min(n, 10))))
	}
	return wait
}

// takesTurn reports whether an endpoint uses this turn. With a fitness of a half it uses
// one in eight.
func (s *score) takesTurn(fitness float64, now time.Time) bool {
	if s.credit += min(fitness*fitness*fitness, 1); s.credit >= 0.5 {
		s.credit--
		return true
	}
	s.passes++
	patience := 1 + min(len(s.unanswered), 5)
	return s.passes >= patience*trialTurns && now.Sub(s.sentAt) >= time.Duration(patience)*trialAfter
}

func (s *score) sent(now time.Time) {
	s.sentAt, s.skipped, s.passes, s.unanswered = now, s.passes, 0, append(s.unanswered, now)
}

// ended notes the end of the request that was sent at that time.
func (s *score) ended(sent time.Time, answered bool) {
	if i, found := slices.BinarySearchFunc(s.unanswered, sent, time.Time.Compare); found && answered {
		s.unanswered = slices.Delete(s.unanswered, 0, i+1)
	} else if found {
		s.unanswered = slices.Delete(s.unanswered, i, i+1)
	}
}

// succeeded counts for more if the endpoint has been passed over, as what is known is then old.
func (s *score) succeeded(took time.Duration, u *usual) {
	sample := sampleOf(took)
	before, staleness := cmp.Or(s.latency, u.latency, sample), min(float64(s.skipped)/trialTurns, 0.5)
	s.latency = before.toward(sample, max(staleness, latencyStep))
	u.latency = cmp.Or(u.latency, sample).toward(sample, latencyStep)
	u.scatter += latencyStep * (float64(1-min(before, sample)/max(before, sample)) - u.scatter)
	s.failures *= 1 - max(staleness, failureStep)
}

// failed counts a failure, or with a gravity below 1 a part of one.
func (s *score) failed(gravity float64) {
	s.failures += gravity * failureStep * (1 - s.failures)
}

// retract takes back the latest failure.
func (s *score) retract() { s.failures = max((s.failures-failureStep)/(1-failureStep), 0) }

// brokeAfterAll turns the latest success into a failure.
func (s *score) brokeAfterAll() { s.failures = min(s.failures+failureStep, 1) }

// abandoned notes a request that would have taken at least so long.
func (s *score) abandoned(after time.Duration, u usual) {
	if before := cmp.Or(s.latency, u.latency); before > 0 && sampleOf(after) > before {
		s.latency = before.toward(sampleOf(after), latencyStep)
	}
}

func (s *score) forget() { s.latency, s.failures, s.unanswered = 0, 0, nil }

// An average is a moving geometric mean of durations, in nanoseconds. Zero is none yet.
type average float64

func sampleOf(d time.Duration) average { return average(max(d, latencyFloor/2)) }

// toward returns a moved by a share of the way to sample. A long poll moves it little.
func (a average) toward(sample average, share float64) average {
	if a == sample {
		return a
	}
	return a * average(math.Exp(share*math.Log(float64(min(sample/a, 4)))))
}
