// Package adaptive finds how many attempts a host can work on at once, from how they fare.
//
// Attempts are judged in rounds. The limit grows while they go well, and is cut when answers
// take twice as long as usual, when too many fail, or when they time out.
//
// Slow answers and failures need not come from load, so such a cut is a trial. If it does not
// help, it is undone, and what was seen counts as usual from then on.
//
// An attempt that later ones have long overtaken, such as a long poll, is not standing in a
// queue. It stops counting against the limit, and is not judged.
package adaptive

import (
	"container/list"
	"time"

	"github.com/rebound/rebound/internal/evidence"
)

const (
	// First is the limit of a host that nothing is known about.
	First = 100

	// overtaken is how many times the time for an answer an attempt may take, once a later
	// one has been answered, before it stops counting.
	overtaken = 4

	// When a full limit has stood still for twice the time of an answer, one more attempt passes,
	// since only that can show whether the others are long polls. These bound the time. The
	// second holds only while the line is pressed.
	soonestProbe = 250 * time.Millisecond
	latestProbe  = time.Second
)

// A Limit is guarded by a lock of its owner's.
type Limit struct {
	control
	born    time.Time // other times count from here
	counted list.List // of *Flight, oldest first

	lastMove, lastTook time.Duration

	// Attempts sent up to passedAt have been overtaken, and stop counting at passedAge.
	passedAt, passedAge time.Duration
}

// A Flight is an attempt that waits for its response headers.
type Flight struct {
	sent  time.Duration
	place *list.Element // nil once it does not count

	round, rank int // the round that it is part of, if any, and its place there from 1
	load        int // the attempts that counted when it was sent, itself included
	failures    int // of the host until then
}

// New returns the limit of a new host.
func New() *Limit {
	l := &Limit{control: control{size: First, gain: 1, answeredAt: -1}, born: time.Now(), passedAt: -1}
	l.nextRound()
	return l
}

func (l *Limit) now() time.Duration { return time.Since(l.born) }

// Size is the limit.
func (l *Limit) Size() int { return int(l.size) }

// Room is how many more attempts may go now.
func (l *Limit) Room() int {
	now := l.now()
	for l.load > 0 {
		f, _ := l.counted.Front().Value.(*Flight)
		if f.sent > l.passedAt || now-f.sent <= l.passedAge {
			break
		}
		l.uncount(f)
		l.judgeRound(now)
	}

	stillness := max(soonestProbe, 2*l.lastTook)
	if now < l.pressedUntil {
		stillness = min(stillness, latestProbe)
	}
	if now-l.lastMove >= stillness {
		return max(l.Size()-l.load, 1)
	}
	return l.Size() - l.load
}

// Begin counts an attempt that is being sent.
func (l *Limit) Begin() *Flight {
	l.load++
	l.lastMove = l.now()
	f := &Flight{sent: l.lastMove, load: l.load, failures: l.failures}
	f.place = l.counted.PushBack(f)
	l.round.join(f, l.load >= l.Size())
	return f
}

// End learns from what f met.
func (l *Limit) End(f *Flight, found evidence.Finding) {
	if f.place == nil {
		return
	}
	now, usual := l.now(), l.usual.took(l.answerTook)
	l.uncount(f)
	l.lastMove = now
	if found.Verdict != evidence.None {
		l.lastTook = found.Took
	}
	switch {
	case found.Verdict == evidence.Success:
		if f.sent > l.passedAt {
			l.passedAt, l.passedAge = f.sent, overtaken*max(found.Took, usual)
		}
		l.answered(f, found.Took, now)
	case found.Verdict == evidence.Repeated:
	case found.TimedOut, usual > 0 && found.Took > 2*usual: // whoever's fault the end was, the time was the host's
		l.timedOut(f, found.Took, now)
	}
	if found.Verdict == evidence.Failure {
		l.failed(f, found.Took, now)
	}
	l.judgeRound(now)
}

// Broke is for a success whose body has failed. Its own round may be over, so it counts
// in this one.
func (l *Limit) Broke() {
	f := &Flight{sent: l.answeredAt - l.answerTook, round: l.round.number, rank: l.round.sent, load: l.load + 1, failures: l.failures}
	l.failed(f, l.answerTook, l.now())
}

// Pressed says that calls will soon be lost in line. It holds for a second.
func (l *Limit) Pressed() { l.pressed(l.now()) }

func (l *Limit) uncount(f *Flight) {
	l.counted.Remove(f.place)
	f.place = nil
	if l.load--; f.round == l.round.number {
		l.round.pending--
	}
}
