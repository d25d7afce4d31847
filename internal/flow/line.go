package flow

import (
	"container/list"
	"time"

	"github.com/rebound/rebound/internal/timing"
)

const (
	// never is later than any time of a lane, and safe to add to one.
	never = 100 * 365 * 24 * time.Hour

	// A line moves if an attempt was accepted within stall. It is also the longest
	// that a call whose patience has ended waits for an attempt to confirm the outage.
	stall = 3 * time.Second

	// longPatience outlasts a quota that is renewed every ten seconds. It is also due
	// to a call that has not been tried, since the probes may have been unlucky.
	longPatience = 10500 * time.Millisecond
)

func seconds(s float64) time.Duration {
	return time.Duration(min(s, never.Seconds()) * float64(time.Second))
}

// A waiter is a call in line. Its times are on the clock of the lane.
type waiter struct {
	call   *Call
	retry  int  // as in flight
	scarce bool // it is one of the last two of the call

	born, joined time.Duration
	patience     time.Duration // counted from joined
	until        time.Duration // when it leaves in any case
	deadline     time.Duration

	place  *list.Element // nil once it has left the line
	woken  chan struct{} // nil unless it sleeps
	flight *flight       // set if it may go
}

func (l *lane) newWaiter(c *Call, ask Ask, now time.Duration) *waiter {
	w := &waiter{
		call: c, born: c.born - l.created, joined: now,
		patience: min(ask.Patience, never), until: now + min(ask.Limit, never), deadline: never,
	}
	if c.failedIn == l {
		w.retry, w.scarce = c.failures, ask.Attempts <= 2 && c.failures >= 2
	} else {
		w.patience = max(w.patience, stall)
	}
	if deadline, ok := c.req.Context().Deadline(); ok {
		w.deadline = min(time.Until(deadline), never) + c.now - l.created
	}
	if l.perCredential {
		w.patience = max(w.patience, w.born+longPatience-now)
	}
	return w
}

func (l *lane) partFor(w *waiter) *list.List {
	if w.retry > 0 {
		return &l.repeats
	}
	return &l.firsts
}

// wait returns the flight of c, or nil if it gets no turn, and adds to turn what
// happened. It is called with the lane locked, and unlocks it while it sleeps.
func (l *lane) wait(c *Call, ask Ask, turn *Turn) *flight {
	now := l.at(c.now)
	ask.Limit -= turn.Waited
	w := l.newWaiter(c, ask, now)
	if l.isStranger(w, now) && l.quotaDue() <= now {
		l.strangers++
		return &flight{lane: l, sent: now, stranger: true}
	}
	if l.joined++; l.open == 0 && l.waiting() == 0 && now-l.health.lastAnswer > max(longestHold, l.health.latency) {
		l.slots.stop() // there is no answer to wait for, and what was learnt is old
	}

	switch {
	case c.elsewhere && !l.health.silent, // a healthy endpoint does not wait for a sick one
		l.quota.probeDue(w, now) <= now:
		l.admit(w, now)
	case l.quota.refuses(w, now):
	case l.dropsRetry(w, now):
	case l.waiting() >= MaxWaiting:
		turn.Full = true
	default:
		w.place = l.partFor(w).PushBack(w)
		l.serve(now)
	}
	if w.flight != nil {
		return w.flight
	}

	turn.Why = max(turn.Why, l.state(now), Failing)
	for w.place != nil {
		now = l.sleep(w, now)
	}
	turn.Waited += now - w.joined
	if turn.Granted = w.flight != nil; !turn.Granted {
		turn.Why = max(turn.Why, l.state(now))
		turn.RetryAfter = l.retryAfter(now)
	}
	return w.flight
}

// sleep waits until w is served or must think again, or else takes it out of line.
// It returns the time.
func (l *lane) sleep(w *waiter, now time.Duration) time.Duration {
	wake := min(l.givesUpAt(w, now), w.until)
	if wake > now {
		w.woken = make(chan struct{})
		l.entry.Unlock()
		hungUp := !timing.Sleep(w.call.req, wake-now, w.woken)
		l.entry.Lock()
		w.woken, w.call.now = nil, timing.Now()
		now = l.at(w.call.now)
		if w.place == nil {
			l.wakeups.ran()
			return now
		}
		if !hungUp {
			return now
		}
		l.hangsUpAt = now - w.born
	}
	l.remove(w)
	l.costsCalls(now)
	l.serve(now)
	return now
}

// costsCalls tells the rules that a call has run out of time in line.
func (l *lane) costsCalls(now time.Duration) {
	l.pace.costsCalls(now)
	l.slots.costsCalls()
}

// givesUpAt returns a time after now for as long as w has reason to stay. That is
// while the line moves, and until an attempt sent after the end of its patience has
// failed too: so it loses no chance that its own retries would have had.
func (l *lane) givesUpAt(w *waiter, now time.Duration) time.Duration {
	h := &l.health
	end := max(w.joined+w.patience, l.quota.spentUntil())
	if moved := max(h.lastAccept, h.lastAnswer); moved > 0 {
		end = max(end, moved+max(w.patience, stall))
		if w.retry == 0 || l.perCredential || l.slots.on {
			end = max(end, moved+longPatience)
		}
		if working := l.open > l.unsettled.Len(); working && !h.timingOut {
			end = max(end, moved+2*h.latency)
		}
	}
	if h.silent && h.lastFailure < end {
		end = max(end, h.comeBack)
	}
	switch {
	case now < end:
		return end
	case h.run > 0 && (h.failedSend >= end || now >= end+min(2*(end-w.born)+2*firstProbe, stall) && l.unsettled.Len() == 0):
		return now
	}
	return now + max(firstProbe, (now-end)/4)
}

func (l *lane) remove(w *waiter) {
	l.partFor(w).Remove(w.place)
	w.place = nil
	if w.woken != nil {
		l.wakeups.add(w.woken)
	}
}

// retryAfter guesses when a call that got no turn would get one.
func (l *lane) retryAfter(now time.Duration) time.Duration {
	after := max(l.health.comeBack-now, l.quota.spentUntil()-now, time.Second)
	if l.pace.on() {
		after = max(after, min(seconds(float64(l.waiting())/l.pace.rate), time.Minute))
	}
	return after
}

// serve brings the lane up to date, lets through the calls that are due, and sets
// the timer for the next.
func (l *lane) serve(now time.Duration) {
	wake := l.acceptSurvivors(now)
	l.noticeSilence(now)
	for {
		w, due := l.next(now)
		if w == nil {
			wake = min(wake, due)
			break
		}
		l.remove(w)
		if w.joined == now || w.deadline-now >= l.health.latency {
			l.admit(w, now)
		}
	}

	switch {
	case l.waiting() == 0:
		l.holdsFirsts = l.holdsFirsts && l.health.silent
		if l.timer != nil {
			l.timer.Stop()
			l.timer = nil
		}
	case l.timer == nil:
		l.timer = time.AfterFunc(wake-now, l.tick)
	default:
		l.timer.Reset(wake - now)
	}
}

func (l *lane) tick() {
	l.entry.Lock()
	defer l.entry.Unlock()
	l.serve(l.now())
}

// next returns the call to send now, or else when one will be due. The older call
// goes first. But a new one goes where failure is likely, having attempts to spare.
func (l *lane) next(now time.Duration) (best *waiter, soonest time.Duration) {
	soonest = never
	for _, part := range [...]*list.List{&l.firsts, &l.repeats} {
		if part.Len() == 0 {
			continue
		}
		w := l.head(part, now)
		switch at, probe := l.due(w, now); {
		case at > now:
			soonest = min(soonest, at)
		case best == nil, !probe && l.health.run == 0 && w.born < best.born && !l.late(w, now):
			best = w
		}
	}
	if best != nil && best.scarce && l.pace.on() && now >= l.pace.hurryUntil {
		// A pause before it all but makes sure that the host has room.
		if at := l.lastSend + seconds(2/l.pace.rate); at > now {
			return nil, at
		}
	}
	return best, soonest
}

// head returns the next call of one part of the line. A turn is wasted on a call
// whose caller will be gone before the answer, and in a line that is too long that
// is true of every call by the time it is the oldest.
func (l *lane) head(part *list.List, now time.Duration) *waiter {
	oldest, _ := part.Front().Value.(*waiter)
	newest, _ := part.Back().Value.(*waiter)
	if now-oldest.joined > (oldest.until-oldest.joined)*3/4 {
		l.pace.costsCalls(now)
	}
	for l.pastHope(oldest, now) && !l.pastHope(newest, now) {
		l.remove(oldest)
		l.costsCalls(now)
		oldest, _ = part.Front().Value.(*waiter)
	}
	if l.late(oldest, now) {
		return newest
	}
	return oldest
}

func (l *lane) pastHope(w *waiter, now time.Duration) bool {
	return w.deadline-now < l.health.latency*7/4
}

// late also guesses at a deadline that cannot be seen, from when callers hang up.
func (l *lane) late(w *waiter, now time.Duration) bool {
	left := w.born + l.hangsUpAt - now
	outlived := left < -l.hangsUpAt/10 // this caller is more patient
	return l.pastHope(w, now) || l.hangsUpAt > 0 && !outlived && left < 2*l.health.latency+firstProbe
}
