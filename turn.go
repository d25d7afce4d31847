package rebound

import (
	"fmt"
	"time"

	"github.com/rebound/rebound/internal/flow"
	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/method"
	"github.com/rebound/rebound/internal/timing"
)

// turns is a call's side of flow control: it waits for the turn of each attempt, and
// reports what the attempt met.
type turns struct {
	call *call
	flow flow.Call

	latest       flow.Turn
	waited       time.Duration
	waitedFor    HostState
	scheduleEnds time.Duration // when the call's retries would be over if nothing held them back
}

// await waits for the turn of the attempt after last, which is nil for the first, and
// reports whether it came.
func (s *turns) await(last *try) bool {
	const margin = 100 * time.Millisecond // for the caller to read the result that the wait ends in
	c := s.call
	if c.policy.flow == nil {
		return true
	}
	left := c.timeLeft()
	ask := flow.Ask{Limit: c.policy.maxRetryAfter - s.waited, Attempts: c.attemptsLeft()}
	if last != nil {
		if s.scheduleEnds == 0 {
			s.scheduleEnds = timing.Add(c.elapsed(), s.restOfSchedule(last))
		}
		ask.Patience = s.scheduleEnds - c.elapsed()
		ask.Limit = max(ask.Limit, ask.Patience)
		if meaningForHost(last) != flow.TimedOut {
			left -= last.Duration // or the deadline would replace a response with an error
		}
	}
	ask.Limit = min(ask.Limit, left-min(left/10, margin))

	s.latest = s.flow.Wait(ask)
	if t := s.latest; t.Waited > 0 || !t.Granted {
		s.waited, s.waitedFor = s.waited+t.Waited, HostState(t.Why.String())
	}
	s.announce()
	return s.latest.Granted
}

// restOfSchedule is the time from the next attempt to the last, if all fare as last did.
func (s *turns) restOfSchedule(last *try) (rest time.Duration) {
	const lookahead = 32 // bounds the sum over a schedule with no end
	c := s.call
	for i := range min(c.attemptsLeft()-1, lookahead) {
		rest = timing.Add(rest, timing.Add(max(c.policy.backoff(c.retries+1+i), last.RetryAfter), last.Duration))
	}
	return rest
}

// refusal returns the end of a call whose first attempt got no turn.
func (s *turns) refusal() (*try, Reason) {
	c, turn := s.call, s.latest
	t := newTry(c, 0, nil)
	t.Elapsed, t.Waited = c.elapsed(), turn.Waited
	if gone := c.callerGone(); gone == ReasonCanceled {
		t.Outcome = OutcomeRefused
		return t, gone
	}
	why := ErrOverloaded
	if turn.Why >= flow.Throttled {
		why = ErrThrottled
	}
	if turn.Full {
		why = fmt.Errorf("%w: %d calls are waiting", why, flow.MaxWaiting)
	}
	t.Outcome, t.RetryAfter = OutcomeRefused, turn.RetryAfter
	t.Err = &RefusedError{Guard: "budget", Host: c.req.URL.Host, RetryAfter: turn.RetryAfter, Err: why}
	return t, ReasonBudget
}

// send sends an attempt that has its turn, with a backup if the host leaves some hanging.
func (s *turns) send(next Next) Attempt {
	req := s.call.req
	if s.latest.Backup == 0 || !method.Safe(req.Method) {
		return next.Send(req)
	}
	return next.SendWithCopy(req, s.latest.Backup, s.flow.StartBackup, s.flow.BackupEnded)
}

// report tells flow control how an attempt ended. t is nil if it panicked.
func (s *turns) report(t *try) {
	c := s.call
	if c.policy.flow == nil {
		return
	}
	var r flow.Result
	if t != nil {
		r = flow.Result{
			Outcome: meaningForHost(t), Took: t.Duration, RetryAfter: t.RetryAfter,
			Abandoned: t.Outcome == OutcomeAborted && t.Duration >= flow.LongSilence && c.callerGone() == ReasonCanceled,
			Elsewhere: t.elsewhere, Once: c.policy.maxAttempts == 1 || c.policy.permission(c.req) == "" && c.policy.allowWhen == nil,
		}
		if otherServers := t.elsewhere || t.repeatUnsent; !otherServers {
			r.Quota = flow.QuotaOf(t.Response) // one endpoint does not speak for a pool
		}
	}
	if c.resume && r.Outcome == flow.Answered {
		r.Outcome = flow.Unknown // until bytes come: see download.Progress
	}
	s.flow.Done(r)
	s.announce()
}

func (s *turns) announce() {
	if state, changed := s.flow.Change(); changed {
		s.call.announce(Change{Guard: "budget", Host: hostkey.Text(s.call.req.URL), State: state.String()})
	}
}
