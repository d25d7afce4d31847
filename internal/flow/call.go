package flow

import (
	"net/http"
	"time"

	"github.com/rebound/rebound/internal/retryafter"
	"github.com/rebound/rebound/internal/timing"
)

// An Outcome is what an attempt says about its host.
type Outcome uint8

// The outcomes. Those from Failed on are failures.
const (
	Unknown  Outcome = iota // it was not sent, or its caller hung up
	Answered                // whatever the answer, if it is not worth a retry
	Failed                  // in none of the ways below
	Busy                    // 503
	TooMany                 // 429
	TimedOut                // 504, or a timeout
	Expired                 // the caller's deadline passed
)

func (o Outcome) refusal() bool { return o == Busy || o == TooMany }

// A Result is the end of an attempt.
type Result struct {
	Outcome    Outcome
	Took       time.Duration
	RetryAfter time.Duration
	Quota      retryafter.Quota // from QuotaOf

	Abandoned bool // its caller hung up after LongSilence or more
	Once      bool // the request may not be repeated, so a refusal loses the call
	Elsewhere bool // another endpoint of the host can take the next attempt
}

// An Ask gives the terms on which a call waits for a turn.
type Ask struct {
	// Limit is the longest that it waits, even in a line that moves.
	Limit time.Duration

	// Patience is how long it would have gone on trying without flow control. A
	// host that is still failing after that long is given up.
	Patience time.Duration

	// Attempts is how many the call has left, this one included.
	Attempts int
}

// A Turn is the answer to an [Ask].
type Turn struct {
	Granted bool
	Full    bool // it was refused because the line has MaxWaiting calls

	Waited     time.Duration
	Why        State         // it waited or was refused
	RetryAfter time.Duration // a guess at when to come back, if it was refused

	// Backup, if not zero, is how long the attempt may be silent before
	// [Call.StartBackup] is worth asking.
	Backup time.Duration
}

// A Call is the dealings of one request with a [Control]. Each granted
// [Call.Wait] must be followed by one [Call.Done]. A Done may also come alone, for
// an attempt to a host that was not watched, or for what became of a response body.
type Call struct {
	control *Control
	req     *http.Request

	// These are set when it first meets a lane.
	id   uint64
	born time.Duration // like now
	who  credential

	now time.Duration // by [timing.Now], when it last took the lock of its host

	// flights is the attempt under way in the lanes of the credential and of the
	// host. One is nil if there was no such lane when the attempt left.
	flights [2]*flight

	failures  int
	last      Outcome       // of the latest failure
	failedIn  *lane         // which counted that
	failedAt  time.Duration // on the clock of that lane
	overtaken bool          // it was a timeout, and a later attempt was answered meanwhile
	elsewhere bool
	untracked bool // there was no room for a lane to count it

	changed bool
	state   State
}

// Begin returns the Call for req.
func (c *Control) Begin(req *http.Request) Call { return Call{control: c, req: req} }

// lanesOf names the lanes of a credential's calls, in the order in which they pass them.
func lanesOf(who credential) [2]credential { return [2]credential{who, wholeHost} }

func (c *Call) age() time.Duration { return c.now - c.born }

// Wait returns when the next attempt may be sent, or when it is clear that it will not be.
func (c *Call) Wait(ask Ask) Turn {
	if c.untracked {
		return Turn{Why: Throttled, RetryAfter: time.Second}
	}
	turn := Turn{Granted: true}
	e := c.lock(false)
	if e == nil {
		return turn
	}
	defer e.Unlock()
	for i, who := range lanesOf(c.who) {
		if l := e.State.lane(who); l != nil && turn.Granted {
			c.flights[i] = l.wait(c, ask, &turn)
			c.noteState(l)
		}
	}
	for i, f := range c.flights {
		switch {
		case f == nil:
		case turn.Granted:
			f.lane.launch(f, f.lane.at(c.now))
			turn.Backup = f.lane.backups.delay(f.lane)
		default:
			f.lane.record(c, f, Result{})
			c.flights[i] = nil
		}
	}
	return turn
}

// Done reports the end of an attempt.
func (c *Call) Done(r Result) {
	flights := c.flights
	c.flights = [2]*flight{}

	// One sick endpoint says nothing of the host. A failure of the move does.
	excused := r.Elsewhere && !c.elsewhere && c.failures == 0
	failed := r.Outcome >= Failed
	retried := c.failedIn
	if c.elsewhere = r.Elsewhere; failed {
		c.failedIn = nil
	}
	e := c.lock(failed || r.Abandoned || r.Quota.Reset > 0)
	if e == nil {
		return
	}
	defer e.Unlock()
	for i, who := range lanesOf(c.who) {
		l, seen := e.State.lane(who), r
		if who == wholeHost {
			seen.Quota = retryafter.Quota{}
		} else {
			seen.Abandoned = false
		}
		if ours := (r.Outcome == TooMany) != (who == wholeHost); failed && (!ours || excused && (l == nil || !l.health.silent)) {
			seen.Outcome = Unknown
		}
		if l == nil && (seen.Outcome >= Failed || seen.Quota.Reset > 0 || (excused || r.Abandoned) && who == wholeHost) {
			l = c.control.addLane(e, who, c.now)
			c.untracked = c.untracked || l == nil && seen.Outcome >= Failed
		}
		if l == nil {
			continue
		}
		f := flights[i]
		if f == nil || f.lane != l {
			f = &flight{lane: l, sent: min(l.at(c.now)-r.Took, 0), uncounted: true}
			if retried == l { // the body of a retry, whose header was reported as Unknown
				f.retry, f.after = c.failures, c.last
			}
		}
		l.record(c, f, seen)
		c.noteState(l)
	}
}

// lock returns the entry of the host, locked. Unless add is set, that is nil for a
// host that has none.
func (c *Call) lock(add bool) (e *entry) {
	if c.control == nil {
		return nil
	}
	if add {
		e = c.control.hosts.Lock(c.req.URL)
	} else {
		e = c.control.hosts.LockIfKnown(c.req.URL)
	}
	if e == nil {
		return nil
	}
	if c.now = timing.Now(); c.id == 0 {
		c.id, c.born, c.who = c.control.calls.Add(1), c.now, credentialOf(c.req.Header)
	}
	return e
}

func (c *Call) noteState(l *lane) {
	if s := l.state(l.at(c.now)); s != l.reported {
		l.reported, c.state, c.changed = s, s, true
	}
}

// Change returns the new state of a lane of the call, if this call was the first
// to see it. It is for the caller to announce, which it can do outside our lock.
func (c *Call) Change() (s State, changed bool) {
	changed, c.changed = c.changed, false
	return c.state, changed
}

// MayCopy reports whether the host can be spared a second copy of the attempt
// under way, as it can unless calls are held back. It may be called from any goroutine.
func (c *Call) MayCopy() bool { return c.control.StateFor(c.req) == Free }
