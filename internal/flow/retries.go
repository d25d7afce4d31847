package flow

import "time"

const (
	// retriesPerAnswer is enough for a host that fails four attempts in five, and
	// releases a line of a thousand in five round trips.
	retriesPerAnswer = 4

	// A kind of retry is dropped once it has failed triesOnTrust times where other
	// attempts were answered. A success makes up for winWorth such failures. One
	// in ten of those that would be dropped is still sent, to notice a change.
	triesOnTrust = 12
	winWorth     = 20
	sampled      = 0.1
)

// retries is what a lane may spend on them.
type retries struct {
	cfg Config

	credit float64 // what answers have paid for
	lone   uint64  // the id of the only call that has failed since the last answer

	// spare is the bucket that Config describes.
	spare   float64
	spareAt time.Duration

	// futility is kept by the failure that a retry follows, and by its number:
	// where a first retry after a 503 helps, a second, or one after a 500, may not.
	futility [TimedOut - Failed + 1][4]float32
	share    float32 // of the last few attempts, those that were answered
}

func newRetries(cfg Config) retries { return retries{cfg: cfg, spare: float64(cfg.Burst)} }

// paidFor reports whether w may go without waiting to be a probe.
func (l *lane) paidFor(w *waiter, now time.Duration) bool {
	h, r := &l.health, &l.retries
	switch {
	case l.slots.freed > 0 && h.lastAnswer == now && !h.timingOut: // a host that was full has room just now
		return true
	case w.retry == 0:
		return !l.holdsFirsts || !h.silent && r.credit >= 1
	case l.answeredSince(w), r.spares(now) >= 1:
		return true
	}
	return r.cfg.Burst == 0 && l.alone(w)
}

// alone reports whether w is the only call that has failed since the last answer. It
// keeps to its own schedule, since nothing else will find out whether the host is back.
// After a timeout it must also be the newest.
func (l *lane) alone(w *waiter) bool {
	id := w.call.id
	return l.retries.lone == id && (!l.health.timingOut || l.lastFirst == 0 || l.lastFirst == id)
}

// answeredSince reports whether the host has shown that it may answer the retry w.
// Credit that was earned before an outage does not count, or a fleet would spend
// its savings on a dead host all at once.
func (l *lane) answeredSince(w *waiter) bool {
	h := &l.health
	merelyFlaky := h.lastAccept > 0 && !h.timingOut && !h.suspect()
	return !h.silent && (w.call.overtaken || l.retries.credit >= 1 && (h.lastAccept > w.call.failedAt || merelyFlaky))
}

// earn credits an accepted attempt. After timeouts it is worth only as much as it
// was quick (see window.room), and little to a client with a short line: that may
// be one of many, whose retries together would swamp the host again.
func (r *retries) earn(timingOut bool, room float64, waiting int) {
	r.lone = 0
	if n := float64(waiting); timingOut {
		r.credit = min(r.credit+max(room, 0)*min(1+n/8, retriesPerAnswer), n+2)
	} else {
		r.credit = min(r.credit+retriesPerAnswer, MaxWaiting)
	}
	r.spare = min(r.spare+sampled, max(r.spare, float64(r.cfg.Burst)))
}

func (r *retries) spend(now time.Duration, unearned bool) {
	r.credit = max(r.credit-1, 0)
	if unearned {
		r.spare, r.spareAt = max(r.spares(now)-1, 0), now
	}
}

func (r *retries) spares(now time.Duration) float64 {
	return min(r.spare+(now-r.spareAt).Seconds()*r.cfg.PerSecond, float64(max(r.cfg.Burst, 1)))
}

func (r *retries) nextSpare(now time.Duration) time.Duration {
	return now + seconds((1-r.spares(now))/r.cfg.PerSecond) + 1
}

func (r *retries) inHand(now time.Duration) float64 { return r.credit + r.spares(now) }

func (r *retries) futilityOf(after Outcome, retry int) *float32 {
	byNumber := &r.futility[after-Failed]
	return &byNumber[min(retry, len(byNumber))-1]
}

// dropsRetry reports whether w is a retry that is not worth a place in line. In an outage
// or under a limit all retries fail, and that says nothing against them.
func (l *lane) dropsRetry(w *waiter, now time.Duration) bool {
	return w.retry > 0 && l.retries.futile(w.call.last, w.retry) &&
		!l.health.suspect() && !l.pace.on() && !l.slots.on && l.retries.spares(now) < 1
}

// futile reports whether retries like this one fail while the host answers others.
// Their failure then belongs to the request.
func (r *retries) futile(after Outcome, retry int) bool {
	return *r.futilityOf(after, retry) >= triesOnTrust
}

func (r *retries) accepted(f *flight) {
	r.share += (1 - r.share) / 8
	if f.retry > 0 {
		futility := r.futilityOf(f.after, f.retry)
		*futility = max(*futility-winWorth, -5*winWorth)
	}
}

// failed counts a failure of c, which came after run others. A retry is blamed
// only as far as other attempts succeed, so an outage blames none.
func (r *retries) failed(c *Call, outcome Outcome, f *flight, run int) {
	if run == 0 {
		r.lone = c.id
	} else if r.lone != c.id {
		r.lone = 0
	}
	if f.retry > 0 {
		blame, futility := r.share, r.futilityOf(f.after, f.retry)
		if f.uncounted {
			blame = 1 // the host answered this very retry, and then cut its body
		}
		*futility = min(*futility+blame, triesOnTrust+winWorth)
	}
	if r.futile(outcome, c.failures+1) {
		*r.futilityOf(outcome, c.failures+1) -= sampled * r.share
	}
	r.share -= r.share / 8
}
