package failover

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	latencyFloor = 2 * time.Millisecond // added to each latency, since smaller differences are noise

	farSlower = 4 // times the usual latency

	// Bounds on the share of requests that are taken to be silent by chance.
	leastChance, mostChance = 1e-4, 0.2

	shortestPoll = time.Second

	mostKept = 10 // silent requests that have ended

	// How far one result moves an average.
	latencyStep  = 1.0 / 16
	failureStep  = 0.15
	longPollStep = 0.02

	// An endpoint is tried whatever its cost once it has been left out for this many turns
	// and this long. With several requests unanswered, it is that many times as much.
	trialTurns = 25
	trialAfter = 5 * time.Second
)

// usual is how soon the endpoints of a pool answer.
type usual struct {
	latency   average
	longPolls float64 // a generous guess at the share of requests that stay silent while later ones are answered
	scatter   float64 // of the answers of one endpoint around its average, from 0 to 1
}

// A score is how an endpoint has been doing.
type score struct {
	latency  average // of its successes, since a failure may come at once
	failures float64 // their recent share

	// The requests that have had no response, oldest first. One that a later request has
	// overtaken is slow for its own reasons, and is kept apart until it counts as a long poll.
	unanswered []request
	overtaken  []time.Time

	sentAt  time.Time
	passes  int     // since then
	skipped int     // the passes before then
	credit  float64 // towards a turn
}

type request struct {
	sent  time.Time
	ended bool
}

// wait is how long an answer seems to take now, in nanoseconds.
func (s *score) wait(u usual, now time.Time) float64 {
	// Where answers vary, so do averages, and one that is near the pool's counts as the same.
	own, margin := float64(cmp.Or(s.latency, u.latency)), 1+u.scatter
	wait := min(max(float64(u.latency), own/margin), own*margin) + float64(latencyFloor)
	if len(s.unanswered) == 0 {
		return wait
	}
	// Silence shows a stall long before any answer does. But it may be chance, where some
	// requests are long polls, and the endpoint keeps about that chance of a turn.
	late := float64(now.Sub(s.unanswered[0].sent)) / (wait * margin)
	if late <= 1 {
		return wait
	}
	chance := math.Pow(min(max(u.longPolls, leastChance), mostChance), float64(len(s.unanswered)))
	return wait * min(late*late, 1/math.Cbrt(chance))
}

// takesTurn reports whether an endpoint uses this turn. With a fitness of a half it uses
// one in eight.
func (s *score) takesTurn(fitness float64, now time.Time) bool {
	if s.credit += min(fitness*fitness*fitness, 1); s.credit >= 0.5 {
		s.credit--
		return true
	}
	s.passes++
	patience := min(max(len(s.unanswered), 1), 6)
	return s.passes >= patience*trialTurns && now.Sub(s.sentAt) >= time.Duration(patience)*trialAfter
}

func (s *score) sent(now time.Time) {
	s.sentAt, s.skipped, s.passes, s.unanswered = now, s.passes, 0, append(s.unanswered, request{sent: now})
}

// answered notes the response to the request that was sent at that time, and reports
// whether that to a later one came first.
func (s *score) answered(sent time.Time, u *usual, now time.Time) (overtaken bool) {
	u.longPolls *= 1 - longPollStep/4
	i, found := s.find(sent)
	switch {
	case !found:
	case s.overdue(now.Sub(sent), *u): // a stall is over, and what it held comes in any order
		s.unanswered = slices.Delete(s.unanswered, i, i+1)
	default:
		for _, r := range s.unanswered[:i] {
			if !r.ended {
				s.overtaken = append(s.overtaken, r.sent)
			}
		}
		s.unanswered = slices.Delete(s.unanswered, 0, i+1)
	}
	s.countLongPolls(u, now)
	s.dropOvertaken(sent)
	return !found
}

// countLongPolls does not wait for them to end. That may take minutes, during which
// each new one would pass for a stall of its endpoint.
func (s *score) countLongPolls(u *usual, now time.Time) {
	for len(s.overtaken) > 0 {
		if silent := now.Sub(s.overtaken[0]); silent < shortestPoll || !s.overdue(silent, *u) {
			return
		}
		u.longPolls += longPollStep
		s.overtaken = slices.Delete(s.overtaken, 0, 1)
	}
}

func (s *score) dropOvertaken(sent time.Time) {
	if i, found := slices.BinarySearchFunc(s.overtaken, sent, time.Time.Compare); found {
		s.overtaken = slices.Delete(s.overtaken, i, i+1)
	}
}

// gaveUp notes that a request has ended with no response. One that was overdue
// still shows silence, until a later one is answered.
func (s *score) gaveUp(sent time.Time, overdue bool) {
	s.dropOvertaken(sent)
	if i, found := s.find(sent); found && overdue && i < mostKept {
		s.unanswered[i].ended = true
	} else if found {
		s.unanswered = slices.Delete(s.unanswered, i, i+1)
	}
}

// find returns the place of an open request among the unanswered.
func (s *score) find(sent time.Time) (int, bool) {
	i, _ := slices.BinarySearchFunc(s.unanswered, sent, func(r request, t time.Time) int { return r.sent.Compare(t) })
	for i < len(s.unanswered) && s.unanswered[i].ended && s.unanswered[i].sent.Equal(sent) {
		i++
	}
	return i, i < len(s.unanswered) && s.unanswered[i].sent.Equal(sent)
}

// overdue reports whether an answer is expected in far less than d.
func (s *score) overdue(d time.Duration, u usual) bool {
	expected := cmp.Or(s.latency, u.latency)
	return expected > 0 && sampleOf(d) > farSlower*(expected+average(latencyFloor))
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

// failed counts so many failures, or a part of one.
func (s *score) failed(times float64) {
	s.failures += times * failureStep * (1 - s.failures)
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

func (s *score) forget() { s.latency, s.failures, s.unanswered, s.overtaken = 0, 0, nil, nil }

// An average is a moving geometric mean of durations, in nanoseconds. Zero is none yet.
type average float64

func sampleOf(d time.Duration) average { return average(max(d, latencyFloor/2)) }

// toward returns a moved by a share of the way to sample. A long poll moves it little.
func (a average) toward(sample average, share float64) average {
	if a == sample {
		return a
	}
	return a * average(math.Exp(share*math.Log(float64(min(sample/a, farSlower)))))
}
