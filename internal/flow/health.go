package flow

import (
	"math"
	"time"
)

const (
	// unlikely is the chance under which a run of failures is not put down to luck.
	unlikely = 0.0011

	// firstProbe is the shortest wait between probes. Each wait is longer by the
	// time that the host has been failing, so they fall at 0.2, 0.6, 1.4 and 3 s,
	// where one call's retries would.
	firstProbe = 200 * time.Millisecond

	// longestHold bounds the wait between probes when new calls are held back.
	longestHold = time.Second

	// callsPerProbe is how many calls in line justify another series of probes.
	callsPerProbe = 32
)

// health tells a host that has stopped answering from one that fails now and then.
type health struct {
	run       int // failures since an attempt was last accepted
	runBegan  time.Duration
	silent    bool
	timingOut bool // the latest failure was a timeout

	// The recent attempts, and how many of them failed outside an outage.
	attempts, failures float64

	lastAccept   time.Duration
	acceptedSend time.Duration // when the newest attempt that was accepted was sent
	lastAnswer   time.Duration
	lastFailure  time.Duration
	failedSend   time.Duration // when the newest attempt that failed was sent
	comeBack     time.Duration // from the latest Retry-After

	latency   time.Duration // of recent answers
	failTakes time.Duration // the same for failures, leaning to the longest
}

func newHealth() health {
	return health{attempts: 5, failures: 0.5, acceptedSend: -never, failedSend: -never}
}

// longestRun is the number of failures in a row that chance no longer explains:
// 3 for a host that seldom fails, and 10 for one that fails half the time.
func (h *health) longestRun() int {
	share := min(max(h.failures/h.attempts, 0.1), 0.9)
	return int(math.Ceil(math.Log(unlikely) / math.Log(share)))
}

func (h *health) suspect() bool { return h.run >= 3 && h.run >= h.longestRun() }

// grace is the time within which an attempt fails, if it is going to.
func (h *health) grace() time.Duration { return 2*h.failTakes + 40*time.Millisecond }

func (h *health) accept(sent, now time.Duration) {
	h.acceptedSend = max(h.acceptedSend, sent)
	failures := float64(min(h.run, h.longestRun()))
	fade := math.Pow(0.99, failures+1)
	h.attempts, h.failures = h.attempts*fade+failures+1, h.failures*fade+failures
	h.run, h.silent, h.lastAccept, h.comeBack = 0, false, now, 0
}

// smoothed moves an average, which is zero at first, a quarter of the way to latest.
func smoothed(average, latest time.Duration) time.Duration {
	if average == 0 {
		return latest
	}
	return average + (latest-average)/4
}

// fail counts a failure.
//
// A timeout is overtaken if an attempt that was sent later has been answered. It was
// then not stuck in a queue, and says nothing against the host.
func (h *health) fail(r Result, sent, now time.Duration) (overtaken bool) {
	h.timingOut = r.Outcome == TimedOut
	if overtaken = h.timingOut && h.acceptedSend > sent; overtaken {
		h.attempts, h.failures = h.attempts+1, h.failures+1
	} else if h.run++; h.run == 1 {
		h.runBegan = now
	}
	h.lastFailure, h.failedSend, h.comeBack = now, max(h.failedSend, sent), now+min(r.RetryAfter, never)
	h.failTakes = max(now-sent, h.failTakes-(h.failTakes-(now-sent))/4)
	return overtaken
}

// fallSilent reports whether the host has just come to count as silent. Failures
// arrive in bunches, so unless hasty it also takes some time with nothing accepted:
// a second for a run that is barely too long, and a quarter for a much longer one.
func (h *health) fallSilent(now time.Duration, hasty bool) bool {
	if h.silent || !h.suspect() {
		return false
	}
	quiet := max(time.Second*time.Duration(h.longestRun())/time.Duration(h.run), time.Second/4)
	if !h.timingOut {
		quiet = max(quiet, h.grace())
	}
	h.silent = hasty || now-h.lastAccept >= quiet
	return h.silent
}

// probeDue returns when w may go although nothing has paid for it. Any attempt
// counts as a probe, so a busy client never needs to send one.
func (l *lane) probeDue(w *waiter, now time.Duration) time.Duration {
	if w.retry > 0 && l.retries.cfg.PerSecond > 0 {
		return l.retries.nextSpare(now)
	}
	gap := firstProbe
	if l.health.run > 0 {
		gap += max(l.lastSend-l.health.runBegan, 0)
	}
	gap = max(seconds(gap.Seconds()*l.jitter/max(float64(l.waiting())/callsPerProbe, 1)), firstProbe/2)
	switch {
	case w.retry == 0:
		gap = min(gap, longestHold)
	case l.health.timingOut && l.lastFirst > 0:
		gap += 2 * longestHold // a drowning host is better probed by the next new call
	}
	return l.lastSend + gap
}
