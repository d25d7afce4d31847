package adaptive

import (
	"math"
	"time"
)

// The number of attempts in a round follows the load, within these bounds.
const (
	shortestRound = 8
	longestRound  = 64
)

// A round is some attempts that were sent one after another under one limit. It is judged
// when all have ended, since the quickest to end are no fair sample.
type round struct {
	number, length int
	sent, pending  int
	load           int  // the sum of theirs
	bound          bool // one of them filled the limit

	failed int

	answers, sum, squares float64 // of their slowness
}

func (r *round) join(f *Flight, fills bool) {
	if r.sent < r.length {
		r.sent++
		r.pending++
		r.load += f.load
		r.bound = r.bound || fills
		f.round, f.rank = r.number, r.sent
	}
}

func (r *round) complete() bool { return r.sent == r.length && r.pending == 0 }

// slowness puts times on a scale where one more is twice as long, so that a few long ones do
// not rule a mean. The milliseconds that it adds hide the noise in very short ones.
func slowness(d time.Duration) float64 { return math.Log2((d + 5*time.Millisecond).Seconds()) }

func (r *round) add(took time.Duration) {
	s := slowness(took)
	r.answers++
	r.sum += s
	r.squares += s * s
}

// fail reports whether, with f, more have failed than chance and the usual share explain.
// Those sent after f may not have had the time to.
func (r *round) fail(f *Flight, usualShare float64) (tooMany bool) {
	r.failed++
	expected := usualShare * float64(max(f.rank, r.failed))
	return float64(r.failed) >= min(3+expected+3*math.Sqrt(expected), float64(r.length))
}

// slowness returns the mean of at least two answers, and by how much chance may have moved it.
func (r *round) slowness() (mean, doubt float64) {
	mean = r.sum / r.answers
	return mean, 2 * math.Sqrt(max(r.squares/r.answers-mean*mean, 0)/(r.answers-1))
}

// sameSpeedAs reports whether the load differed much between two rounds, and the time of their
// answers did not. In a queue, one follows the other.
func (r *round) sameSpeedAs(other *round) bool {
	if other.answers < 2 {
		return false
	}
	mean, doubt := r.slowness()
	otherMean, _ := other.slowness()
	change := math.Abs(math.Log2(float64(r.load*other.sent) / float64(other.load*r.sent)))
	return change > 0.5 && math.Abs(mean-otherMean) < change/4+doubt
}
