package flow

import (
	"container/list"
	"math/rand/v2"
	"time"

	"github.com/rebound/rebound/internal/timing"
)

// A lane is the flow control of a host, or of one credential at a host. Its times
// are on its own clock, which starts with it, so that zero means "not since then".
type lane struct {
	entry         *entry        // whose lock guards the lane
	created       time.Duration // by [timing.Now]
	perCredential bool
	keepUntil     time.Duration
	reported      State

	firsts, repeats list.List   // of *waiter: the line, in two parts
	timer           *time.Timer // runs only while there is a line
	wakeups         wakeups
	hangsUpAt       time.Duration // the age of the last call whose caller hung up

	open      int       // attempts under way
	strangers int       // under way besides
	unsettled list.List // of *flight: those that may yet be refused, oldest first
	lastSend  time.Duration
	joined    int     // calls that have come since lastSend
	jitter    float64 // of the next probe, or a fleet that failed together would probe together
	lastFirst uint64  // the id of the call whose first attempt was the last to go

	// holdsFirsts is set while a run of 429s keeps new calls in line.
	holdsFirsts bool

	suspects suspects
	health   health
	retries  retries
	pace     pace
	slots    slots
	window   window
	quota    quota
	backups  backups
}

// A flight is an attempt that a lane has let through.
type flight struct {
	lane  *lane
	sent  time.Duration
	retry int     // which retry it is, or zero if the call has not failed in this lane
	after Outcome // the failure that it is a retry of
	check *check  // of the quota, if it left when nothing was said to be left

	stranger bool // see suspects
	early    bool // an answer released it ahead of the pace
	refill   bool // it took the place of one that had just ended

	place     *list.Element // in lane.unsettled
	accepted  bool
	uncounted bool // the lane heard of it only when it ended
}

func newLane(e *entry, cfg Config, perCredential bool, now time.Duration) *lane {
	return &lane{
		entry: e, created: now, perCredential: perCredential, jitter: 1,
		health: newHealth(), retries: newRetries(cfg), pace: newPace(), backups: newBackups(),
	}
}

// at puts a time from [timing.Now] on the clock of l.
func (l *lane) at(t time.Duration) time.Duration { return t - l.created + 1 }

func (l *lane) now() time.Duration { return l.at(timing.Now()) }

func (l *lane) waiting() int { return l.firsts.Len() + l.repeats.Len() }

// over reports whether nothing would be lost with l.
func (l *lane) over() bool {
	return l.waiting() == 0 && l.now() >= max(l.keepUntil, l.quota.keepUntil()) && (!l.health.silent || l.open == 0)
}

// throttled reports whether refusals have slowed down new calls.
func (l *lane) throttled() bool { return l.pace.on() || l.slots.on || l.holdsFirsts }

func (l *lane) state(now time.Duration) State {
	switch {
	case l.quotaDue() > now:
		return OutOfQuota
	case l.perCredential && l.throttled():
		return Throttled
	case l.throttled() || l.window.on():
		return Overloaded
	case l.health.silent, l.health.suspect() && l.health.lastAccept == 0:
		return Failing
	}
	return Free
}

// due returns the earliest time at which w may be sent, as things stand, and
// whether it would go as a probe.
func (l *lane) due(w *waiter, now time.Duration) (at time.Duration, probe bool) {
	at = max(l.pace.due(now), min(l.quotaDue(), l.quota.probeDue(w, now)))
	if !l.alone(w) {
		at = max(at, l.window.due(l.lastSend, l.open, l.joined))
	}
	if l.slots.on {
		return max(at, l.slots.due(l)), l.slots.freed == 0
	}
	if l.paidFor(w, now) {
		return at, false
	}
	if l.health.silent && l.health.comeBack < w.until {
		at = max(at, l.health.comeBack)
	}
	return max(at, l.probeDue(w, now)), true
}

func (l *lane) quotaDue() time.Duration { return l.quota.due(l.open + l.strangers) }

// isStranger reports whether the trouble of the lane is probably none of w's.
func (l *lane) isStranger(w *waiter, now time.Duration) bool {
	return w.retry == 0 && (l.suspects.exclude(w.call.req) || !l.throttled() && l.window.outlasts(w.deadline-now))
}

// admit lets a call through.
func (l *lane) admit(w *waiter, now time.Duration) {
	f := &flight{lane: l, sent: now, retry: w.retry, after: w.call.last, check: l.quota.spend(w, now)}
	w.flight = f
	l.open++
	if w.retry > 0 || l.holdsFirsts {
		l.retries.spend(now, w.retry > 0 && !l.answeredSince(w))
	}
	if w.retry == 0 {
		l.lastFirst = w.call.id
	}
	l.countProbe(now)
	f.early, f.refill = l.pace.spend(now), l.slots.spend(&l.health, now)
}

// launch notes that f is leaving, which may be later than it was admitted.
func (l *lane) launch(f *flight, now time.Duration) {
	if f.sent = now; f.stranger {
		return
	}
	if f.place = l.unsettled.PushBack(f); l.unsettled.Len() == 1 {
		l.serve(f.sent)
	}
}

func (l *lane) settle(f *flight) {
	if f.place != nil {
		l.unsettled.Remove(f.place)
		f.place = nil
	}
}

// countProbe puts off the next probe, since any attempt serves as one.
func (l *lane) countProbe(now time.Duration) {
	l.lastSend, l.joined, l.jitter = now, 0, 0.75+rand.Float64()/2
}
