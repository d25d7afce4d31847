package adaptive

import (
	"math"
	"time"

	"github.com/rebound/rebound/internal/timing"
)

// usual is how a host does when it is not overloaded.
type usual struct {
	known    bool // its slowness
	slowness float64
	failures float64 // a share
}

// begin takes the first answers for usual. They met the least load.
func (u *usual) begin(r *round) {
	if !u.known && r.answers > 0 {
		u.slowness, u.known = r.sum/r.answers, true
	}
}

// follow moves towards a good round. It grows worse only slowly, and not at all while the
// limit is full, or a lasting overload would become usual step by step.
func (u *usual) follow(r *round) {
	toward := func(from, seen float64) float64 {
		switch {
		case seen < from:
			return from + (seen-from)/8
		case r.bound:
			return from
		}
		return from + (seen-from)/32
	}
	mean, doubt := r.slowness()
	u.slowness = toward(u.slowness, mean)
	u.slowness -= max(u.slowness-mean-doubt, 0) / 2
	u.failures = toward(u.failures, 0.9*float64(r.failed)/(float64(r.failed)+r.answers))
}

// took returns the usual time, or guess until that is known.
func (u *usual) took(guess time.Duration) time.Duration {
	if !u.known {
		return guess
	}
	return timing.Scale(time.Second, math.Exp2(u.slowness))
}

// room is 1 for an answer of about the usual slowness, and falls to 0 for one that takes twice as long.
func (u *usual) room(slowness float64) float64 {
	if !u.known {
		return 1
	}
	return min(max(1.5*(u.slowness+1-slowness), 0), 1)
}
