package flow

import "time"

const (
	// evidence is the excess of refusals over acceptances that starts a pace.
	evidence = 10

	// A pace never falls below floorShare of the rate at which the host was
	// accepting before. If it still meets disproof refusals there, they do not come
	// from our load, and it ends.
	floorShare = 1.0 / 3
	disproof   = 24

	// burden is how many acceptances it takes to make up for a refusal. A way of
	// sending that meets more refusals than that is not working.
	burden = 6

	// timerSlack is how much lateness of a timer the next sends make up for.
	timerSlack = 5 * time.Millisecond
)

// pace spaces out the attempts of a lane whose host refuses them for being too many.
//
// Whether they are too many cannot be read from a refusal: it may be random, or
// belong to the request. So a pace is an experiment, and one that fails makes the
// next harder to start.
type pace struct {
	rate  float64       // attempts a second; zero when there is no pace
	next  time.Duration // when the next may go
	began time.Duration
	gain  float64 // grows for as long as nothing is refused
	once  bool    // the latest refusal lost its call

	floor, lowerFloor float64

	// Before a pace, and at its floor, pressure counts the refusals that
	// acceptances have not made up for.
	pressure float64
	needed   float64       // the pressure that starts a pace
	armed    time.Duration // when a refusal was first seen not to belong to its request
	alike    float32       // above zero while retries do about as well as other attempts
	balance  int           // of the whole experiment, by burden

	// A host that limits concurrency has room whenever it has answered. While
	// attempts that are sent at such a moment do well, they need not keep the pace.
	answeredAt time.Duration
	earlyTrust float64

	hurryUntil time.Duration

	earlier, current period
}

// A period counts acceptances, for a second or more.
type period struct {
	since    time.Duration
	accepted float64
	counted  float64 // those that were sent after the first trouble
}

func newPace() pace { return pace{needed: evidence} }

func (p *pace) on() bool { return p.rate > 0 }

func (p *pace) stop() { p.rate, p.pressure = 0, 0 }

// hitsAllAlike reports whether refusals are known not to belong to their requests, or
// there are no retries to tell by.
func (p *pace) hitsAllAlike() bool { return p.alike > 0 || p.once || p.on() }

func (p *pace) due(now time.Duration) time.Duration {
	if !p.on() || p.answeredAt == now {
		return now
	}
	return p.next
}

// spend takes a turn, and reports whether it was ahead of the pace.
func (p *pace) spend(now time.Duration) (early bool) {
	if !p.on() {
		return false
	}
	if early = p.next > now; early {
		p.next, p.answeredAt = now, 0
	}
	p.next = max(p.next, now-timerSlack) + seconds(1/p.rate)
	return early
}

func (p *pace) answered(now time.Duration) {
	if p.earlyTrust > 0 && !p.once {
		p.answeredAt = now
	}
}

// answeredLate takes in a slow answer to an attempt that is older than the lane. A pace
// that starts before those have come would otherwise be far too low.
func (p *pace) answeredLate(now time.Duration) {
	if p.current.accepted++; p.on() {
		p.rate = max(p.rate, p.acceptRate(now, time.Second))
	}
}

// step is the share of the rate that one outcome may change. A round of outcomes
// changes all of it, and is long enough to show the effect of the round before.
func (p *pace) step(l *lane) float64 { return 1 / max(10, 2*float64(l.unsettled.Len())) }

// gentleStep also makes a round last a quarter of a second.
func (p *pace) gentleStep(l *lane) float64 { return min(p.step(l), 4/p.rate) }

func (p *pace) accept(l *lane, f *flight, now time.Duration) {
	if now-p.current.since >= time.Second && p.current.accepted >= 4 {
		p.earlier, p.current = p.current, period{since: now}
	}
	if p.current.accepted++; !f.uncounted {
		p.current.counted++
	}
	if f.retry > 0 {
		p.alike = min(p.alike+1, 4)
	}

	switch {
	case !p.on():
		if p.armed == 0 && p.hitsAllAlike() {
			p.armed = now
		}
		relief := 1.0 // 503 has many causes, so over half must get it
		if l.perCredential {
			relief = 0.4
		}
		p.pressure = max(p.pressure-relief, 0)
	case f.sent >= p.began:
		p.balance++
		p.pressure = max(p.pressure-0.1, 0)
		if f.early {
			p.earlyTrust = min(p.earlyTrust+1, 16)
		} else if p.earlyTrust <= 0 {
			p.earlyTrust += sampled
		}
		p.speedUp(l, now)
	}
}

// speedUp raises the rate by 2% a round at first. That grows with each round, and
// also with each second, which lets the slow members of a fleet catch up.
func (p *pace) speedUp(l *lane, now time.Duration) {
	step := p.gentleStep(l)
	p.gain += step/100 + 1/(22*p.rate)
	gain := min(0.01+p.gain+10*p.gain*p.gain*p.gain, 2)
	if p.once {
		gain *= min(max(gain, 0.25), 1) // each refusal is a lost call, so look for room more slowly
	}
	if now < p.hurryUntil {
		gain = max(gain, 0.7)
	}
	p.rate *= 1 + gain*step
	if p.gain > 0.3 && l.waiting() == 0 || p.rate > 1e6 {
		p.stop()
	}
}

func (p *pace) refuse(l *lane, f *flight, now time.Duration) {
	if f.retry > 0 {
		p.alike = max(p.alike-l.retries.share/3, -2)
	}
	switch {
	case l.health.silent:
	case f.retry > 0 && p.alike <= 0 && !p.on():
		p.armed, p.pressure = 0, 0
	case f.retry > 0 && p.alike <= -1 && p.balance < 0:
		p.abandon()
	case !p.on():
		if p.armed > 0 && f.sent >= p.armed {
			// Acceptances are known later than refusals, so some of the unsettled will be.
			if p.pressure++; p.pressure >= p.needed+float64(l.unsettled.Len())/4 {
				p.start(l, now)
			}
		}
	case f.sent < p.began, l.health.run > l.health.longestRun():
	case f.early:
		p.earlyTrust = max(p.earlyTrust-burden, -8)
	default:
		p.slowDown(l, now)
	}
}

func (p *pace) start(l *lane, now time.Duration) {
	// What a host accepts in its first moments is mostly what it had saved up. A quota
	// may have saved a minute's worth, so it gets a second floor that leaves all that out.
	const span = 5 * time.Second / 4
	p.rate, p.floor = p.acceptRate(now, time.Second/2), floorShare*p.acceptRate(now, span)
	p.lowerFloor = floorShare * p.perSecond(max(p.earlier.counted+p.current.counted, 1), now, span)
	if !l.perCredential { // 503s are too doubtful a reason to hold calls for longer
		p.floor = max(p.floor, 1/longestHold.Seconds())
		p.rate = max(p.rate, p.floor)
	}
	p.began, p.next = now, now
	p.gain, p.pressure, p.balance = 0, 0, 0
}

func (p *pace) slowDown(l *lane, now time.Duration) {
	p.gain = 0
	p.balance -= burden
	cut := min(p.gentleStep(l)*float64(l.health.run), p.step(l))
	switch {
	case now < p.hurryUntil:
		cut = p.gentleStep(l)
	case p.once:
		cut *= 2
	}
	if p.rate = max(p.rate*(1-cut), p.proven(now)); p.rate < p.floor {
		p.rate = p.floor
		switch p.pressure++; {
		case l.perCredential && p.lowerFloor < p.floor && p.pressure >= disproof/2:
			p.floor, p.pressure = p.lowerFloor, 0
		case p.pressure >= disproof:
			p.abandon()
		}
	}
}

// costsCalls is told that calls run out of time in line. A refusal is no worse than
// that, so the pace risks more of them, and one that is near its floor ends.
func (p *pace) costsCalls(now time.Duration) {
	p.hurryUntil = now + time.Second
	if p.on() && p.rate < 1.5*p.floor && p.balance < 0 {
		p.abandon()
	}
}

func (p *pace) abandon() {
	p.stop()
	if p.needed = max(4*p.needed, 16*p.floor); p.balance > 0 {
		p.needed = evidence // it worked until the limit changed
	}
}

// halve is for a host that has stopped accepting altogether: the pace has used up
// the quota of a whole period early.
func (p *pace) halve(now time.Duration) { p.rate = min(p.rate, max(p.rate/2, p.floor, p.proven(now))) }

// proven is a rate that no bunch of refusals should take a working pace below: half
// of what the host has lately been accepting.
func (p *pace) proven(now time.Duration) float64 {
	if p.balance <= 0 {
		return 0
	}
	return min(p.rate, 0.5*p.acceptRate(now, time.Second))
}

func (p *pace) acceptRate(now, atLeast time.Duration) float64 {
	return p.perSecond(p.earlier.accepted+p.current.accepted, now, atLeast)
}

func (p *pace) perSecond(count float64, now, atLeast time.Duration) float64 {
	return count / max(now-p.earlier.since, atLeast).Seconds()
}
