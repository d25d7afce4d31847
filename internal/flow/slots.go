package flow

import "time"

const (
	// slotsShown is the evidence at which slots take over from the pace. Evidence is kept
	// between slotsDoubted and slotsCertain, so that a change at the host is noticed.
	slotsShown   = 5
	slotsDoubted = -10
	slotsCertain = 12

	// slotsGrowth is the extra attempts that an answer releases, to look for more room.
	slotsGrowth = 0.06
)

// slots is for a host that serves so many requests at a time and refuses the rest. No
// steady rate suits it when those are few or slow. But it has room just when it has
// answered, so each answer releases one attempt: a refill.
//
// Such a host is known by accepting refills while it refuses other attempts. Where
// failures are random, or belong to their requests, the two fare alike.
type slots struct {
	on       bool
	evidence float64
	freed    int // answers that no attempt has followed yet

	// What has been refused, not being a refill, since the evidence last grew.
	refusedFirst, refusedAny bool

	growth float64 // doubles when it finds room, and ends the rule when it is over one
	extra  float64 // what growth has added up to
}

// due lets an attempt go now and then in any case, since those under way may hang.
func (s *slots) due(l *lane) time.Duration {
	if s.freed > 0 || s.extra >= 1 || l.open == 0 {
		return 0
	}
	return l.lastSend + max(longestHold, 2*l.health.latency)
}

func (s *slots) spend(h *health, now time.Duration) (refill bool) {
	if !s.on && now-h.lastAnswer > h.latency/20 {
		s.freed = 0 // a quota would have had room again too by now
	}
	if s.freed == 0 {
		s.extra = 0
		return false
	}
	s.freed--
	return true
}

// end frees the slot of an attempt, if it had one or was meant for one.
func (s *slots) end(f *flight, outcome Outcome) {
	if outcome.refusal() || outcome == Unknown && !f.accepted && !f.refill {
		return
	}
	s.freed++
	s.extra += s.growth
}

func (s *slots) accept(f *flight) {
	switch {
	case f.uncounted:
	case !f.refill:
		s.growth *= 2
		s.weigh(-1)
	case f.retry > 0 && s.refusedAny: // the very request that was refused before
		s.refusedFirst, s.refusedAny = false, false
		s.weigh(2)
	case s.refusedFirst: // a refused retry would not do: that may be doomed
		s.refusedFirst, s.refusedAny = false, false
		s.weigh(1)
	case s.on:
		s.weigh(0.25)
	}
}

func (s *slots) refuse(f *flight, once bool) {
	s.freed, s.growth = 0, slotsGrowth
	if once {
		s.growth /= 4 // each refusal is a lost call
	}
	if f.refill {
		s.weigh(-2)
	} else {
		s.refusedFirst, s.refusedAny = s.refusedFirst || f.retry == 0, true
	}
}

func (s *slots) weigh(evidence float64) {
	s.evidence = min(max(s.evidence+evidence, slotsDoubted), slotsCertain)
	switch {
	case !s.on:
		s.on, s.extra = s.evidence >= slotsShown, 0
	case s.evidence <= 0, s.growth > 1:
		s.stop()
	}
}

func (s *slots) stop() { s.on, s.evidence = false, min(s.evidence, 0) }

// costsCalls is told that calls run out of time in line. A refusal is no worse than that.
func (s *slots) costsCalls() { s.growth = max(s.growth, 4*slotsGrowth) }
