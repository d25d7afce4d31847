package flow

import "time"

const (
	// smallestWindow is under one attempt, since a fleet may have more members than
	// the host's queue has places.
	smallestWindow = 0.25

	// standing is how many slow answers in a row show a queue, rather than some slow
	// requests. After calm quick ones with nobody in line, the window is lifted.
	standing = 3
	calm     = 32
)

// window limits the attempts under way to a host that has let all of them time
// out. Its queue is then full of work that nobody waits for, and drains only if
// less is added. The window aims at answers in half the time that they may take.
type window struct {
	limit    float64 // zero when there is none
	closedAt time.Duration
	resume   float64 // the limit to jump to at the first quick answer

	timeout time.Duration // how long attempts take to time out; zero if none has
	allowed time.Duration // the deadline of their callers; zero if that was not what ended the latest
	fastest time.Duration // of the answers

	slow, quick int // answers in a row
}

func (w *window) on() bool { return w.limit > 0 }

func (w *window) close(now time.Duration) { w.limit, w.closedAt, w.quick = smallestWindow, now, 0 }

// due lets one attempt through each second at least, since those under way may
// hang long after the host is back. A busy client loses more by waiting, and looks sooner.
func (w *window) due(lastSend time.Duration, open, joined int) time.Duration {
	hold := longestHold
	if joined >= callsPerProbe {
		hold = min(w.timeout/8, hold)
	}
	switch {
	case !w.on():
		return 0
	case float64(open) >= w.limit:
		return lastSend + hold
	case w.limit < 2:
		return lastSend + min(seconds(w.timeout.Seconds()/2/w.limit), hold)
	}
	return 0
}

// room is 1 for the fastest of answers, 0 for one that is halfway from there to
// the timeout, and -1 at the timeout.
func (w *window) room(took time.Duration) float64 {
	if w.timeout == 0 {
		return 1
	}
	span := max(w.timeout-w.fastest, w.timeout/4, 1)
	return min(max(1-2*float64(took-w.fastest)/float64(span), -1), 1)
}

// outlasts reports whether a call with so much time left can wait far longer than those
// that timed out. The host may be too slow for them, and yet well.
func (w *window) outlasts(left time.Duration) bool { return w.allowed > 0 && left > 2*w.allowed }

func (w *window) timedOut(run int, took, allowed time.Duration) {
	if allowed > 0 {
		allowed = max(allowed, w.allowed-w.allowed/64)
	}
	w.allowed = allowed
	w.resume = max(w.resume, float64(run)/4)
	w.timeout = max(took, w.timeout-w.timeout/64)
}

func (w *window) answered(l *lane, sent, took time.Duration) {
	if w.fastest == 0 || took < w.fastest {
		w.fastest = took
	}
	if !w.on() {
		return
	}
	room := w.room(took)
	if room <= 0 {
		w.quick = 0
		if w.slow++; w.slow >= standing {
			w.limit = max(w.limit+room/2*min(w.limit, 1), smallestWindow)
		}
		return
	}
	w.slow = 0
	if float64(l.open+1) >= w.limit/2 { // a limit that is not used has not been tested
		w.limit += room * min(w.limit, 1)
	}
	if room > 0.5 && w.resume >= 4 {
		w.limit, w.resume = max(w.limit, w.resume), 0
	}
	if w.quick++; l.waiting() > 0 {
		w.quick = 0
	}
	falseAlarm := sent < w.closedAt && took < w.timeout*3/4
	if falseAlarm || w.quick >= calm {
		w.limit = 0
	}
}
