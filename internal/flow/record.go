package flow

import (
	"context"
	"errors"
	"time"
)

// acceptSurvivors takes an attempt that has outlived the time in which failures
// come as accepted. So a host whose answers take ten seconds is known to be back
// as soon as one whose answers are quick. It returns when to look again.
func (l *lane) acceptSurvivors(now time.Duration) time.Duration {
	for l.unsettled.Len() > 0 {
		f, _ := l.unsettled.Front().Value.(*flight)
		if at := f.sent + l.health.grace(); at > now {
			return at
		}
		l.settle(f)
		if !l.health.timingOut { // then silence is the failure
			l.accept(f, now)
		}
	}
	return never
}

// accept notes that the host has taken an attempt on.
func (l *lane) accept(f *flight, now time.Duration) {
	f.accepted = true
	l.retries.accepted(f)
	l.retries.earn(l.health.timingOut, l.window.room(now-f.sent), l.repeats.Len())
	l.health.accept(f.sent, now)
	l.pace.accept(l, f, now)
	if l.slots.accept(f); l.slots.on {
		l.pace.stop()
	}
	l.holdsFirsts = l.holdsFirsts && l.pace.hitsAllAlike() && !l.slots.on
}

// record takes in the end of an attempt of c, and serves the line.
func (l *lane) record(c *Call, f *flight, r Result) {
	now := l.at(c.now)
	switch l.settle(f); {
	case f.stranger:
		l.strangers--
	case f.uncounted:
		f.stranger = f.retry == 0 && l.suspects.exclude(c.req)
	default:
		l.open--
	}
	if f.check != nil {
		l.judgeQuota(f.check, r, now)
	}
	l.quota.update(r.Quota, c.req.URL.Path, f.sent, now)
	if r.Outcome == Expired && now-f.sent < min(l.health.latency*3/2, c.age()/2) {
		r.Outcome = Unknown // it left with too little of its deadline to say anything about the host
	}
	if r.Abandoned || r.Outcome == Expired {
		l.backups.hung()
		l.keepUntil = max(l.keepUntil, now+memory)
	} else if r.Outcome == Answered && !f.ofABody() {
		l.backups.answered(now - f.sent)
	}
	if !f.stranger || !l.suspects.absorb(r.Outcome) {
		l.learn(c, f, r, now)
	}
	l.serve(now)
}

// ofABody reports whether f stands for what became of the body of a retry.
func (f *flight) ofABody() bool { return f.uncounted && f.retry > 0 }

// learn tells the rules how an attempt ended.
func (l *lane) learn(c *Call, f *flight, r Result, now time.Duration) {
	l.slots.end(f, r.Outcome)
	switch took := now - f.sent; r.Outcome {
	case Unknown:
		if errors.Is(c.req.Context().Err(), context.Canceled) && !f.uncounted {
			l.hangsUpAt = c.age()
		}
	case Answered:
		// A slow answer shows that the host was well when it accepted the attempt, not
		// that it is now.
		if !f.accepted && (took <= l.health.grace() || l.health.timingOut || !f.uncounted || f.retry > 0) {
			l.accept(f, now)
		} else if !f.accepted && !l.perCredential { // under a quota it only shows what was saved up
			l.pace.answeredLate(now)
		}
		if f.ofABody() {
			break // the time of a body is not that of an answer
		}
		if l.health.lastAnswer = now; !l.window.on() || f.sent >= l.window.closedAt {
			l.health.latency = smoothed(l.health.latency, took) // an older one waited in a queue that is gone
		}
		l.pace.answered(now)
		l.window.answered(l, f.sent, took)
	default:
		l.fail(c, f, r, now)
	}
}

func (l *lane) fail(c *Call, f *flight, r Result, now time.Duration) {
	if f.uncounted || f.stranger {
		l.countProbe(now)
	}
	if f.retry == 0 {
		l.suspects.add(c.req)
	}
	var allowed time.Duration
	if r.Outcome == Expired {
		r.Outcome, allowed = TimedOut, max(now-f.sent, c.age())
	}
	l.retries.failed(c, r.Outcome, f, l.health.run)
	c.overtaken = l.health.fail(r, f.sent, now)
	c.last, c.failedIn, c.failedAt = r.Outcome, l, now
	c.failures++
	l.keepUntil = max(l.keepUntil, now+min(r.RetryAfter, 10*memory)+memory)

	switch {
	case r.Outcome == TimedOut:
		l.window.timedOut(l.health.run, now-f.sent, allowed)
		if c.overtaken && l.window.room(l.health.latency) > 0.9 {
			l.window.limit = 0 // there is no queue to drain
		}
	case r.Outcome.refusal():
		l.pace.once = r.Once
		if l.slots.refuse(f, r.Once); !l.slots.on {
			l.pace.refuse(l, f, now)
		}
	case l.health.suspect():
		l.slots.stop() // or each failure would release another attempt
	}
}

// noticeSilence changes to probing, once the run of failures says so.
func (l *lane) noticeSilence(now time.Duration) {
	if l.slots.on && l.open > 0 && !l.health.timingOut {
		return // the host is full of our own attempts
	}
	// Where calls are slowed already, or are lost when refused, a false alarm costs
	// less than waiting to be sure.
	hasty := l.pace.on() || l.perCredential && l.pace.once && l.health.run >= 3*l.health.longestRun()
	if l.health.fallSilent(now, hasty) {
		l.retries.credit, l.slots.on = 0, false
		l.pace.halve(now)
		l.holdsFirsts = l.perCredential && (l.health.lastAccept == 0 || l.pace.hitsAllAlike())
		if l.health.timingOut {
			l.window.close(now)
			l.health.latency = min(l.health.latency, l.window.timeout/2) // or no call would seem to have time for a probe
		}
	}
}
