// Package evidence says what an attempt counts as against its host. The breaker,
// failover and the adaptive bulkhead all ask here, so they agree.
//
// A guard asks twice. [Judge.Weigh] gives a verdict as soon as the attempt returns, since
// a body may last for hours or never be read. [WatchBody] then tells if a success
// turns out to have been a failure.
package evidence

import (
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/neterr"
	"github.com/rebound/rebound/internal/readahead"
	"github.com/rebound/rebound/internal/replay"
	"github.com/rebound/rebound/internal/respbody"
	"github.com/rebound/rebound/internal/timing"
)

// A Verdict is what an attempt shows of its host's health.
type Verdict uint8

// Only Success and Failure say whether the host is well.
const (
	// None is an attempt that was refused, or that its caller abandoned or spoiled.
	None Verdict = iota
	// Success is a response that is not retried: a 200, but also a 404.
	Success
	// Failure is an error, a response that is retried, gRPC's UNAVAILABLE, or a hang.
	Failure
	// Throttled is a 429. It may concern one caller's quota and no one else.
	Throttled
	// Repeated is a 500 for a call that has had one, from any host. The request may be its cause.
	Repeated
)

// A Finding is what one attempt showed.
type Finding struct {
	Verdict Verdict

	// Took is how long the host kept the attempt waiting for its headers, without the
	// time spent waiting for the caller's upload. For an attempt that was abandoned it
	// is the least that the host would have taken, and for one never sent it is zero.
	Took time.Duration

	// TimedOut marks a Failure that got no answer in time: a timeout, a hang or a 504.
	TimedOut bool
}

const (
	// memory is how long an answer shows that later attempts could have been answered too.
	memory = time.Minute

	// slowCaller is the least wait for a caller over which a server may have given up.
	slowCaller = 100 * time.Millisecond

	// servedStream is the age at which a live stream has done its job, however it ends.
	servedStream = 30 * time.Second
)

// A Judge weighs attempts that can be compared: those to one host, or to the replicas of
// one service. It remembers how soon they are answered, to tell a host that hangs from a
// caller in a hurry. The zero Judge is ready, and safe for concurrent use.
type Judge struct {
	median     atomic.Int64 // of the times to an answer; zero before the first
	lastAnswer atomic.Int64
}

// Weigh judges a, which next has just returned for req. Call it once for each attempt.
func (j *Judge) Weigh(req *http.Request, next rebound.Next, a *rebound.Attempt) Finding {
	if a.Outcome == rebound.OutcomeRefused {
		return Finding{}
	}
	uploading := min(replay.Waited(a.Request), a.Duration)
	took := a.Duration - uploading
	timedOut := a.StatusCode == http.StatusGatewayTimeout || a.Err != nil && neterr.IsTimeout(a.Err)

	f := Finding{Took: took}
	switch {
	case a.StatusCode == http.StatusTooManyRequests, a.StatusCode == http.StatusForbidden && a.Outcome == rebound.OutcomeTransient:
		f.Verdict = Throttled
	case a.Response != nil && unavailable(a.Response.Header):
		f.Verdict = Failure
	case a.Outcome == rebound.OutcomeAnswered:
		f.Verdict = Success
		j.noteAnswer(took)
	case uploading > took && (timedOut || uploading >= slowCaller && a.StatusCode != http.StatusServiceUnavailable):
		// Our timeout or the server's ran out on the caller, and a server may say so in any way.
	case a.Outcome == rebound.OutcomeAborted:
		if timing.Expired(req.Context()) && uploading <= took && j.overdue(took) {
			f.Verdict, f.TimedOut = Failure, true
		}
	case a.StatusCode == http.StatusInternalServerError && hadAnother500(next, a):
		f.Verdict = Repeated
	default:
		f.Verdict, f.TimedOut = Failure, timedOut
	}
	return f
}

// Needed is the time to allow for an answer: half as long again as the median. It is zero
// until there has been one.
func (j *Judge) Needed() time.Duration { return time.Duration(j.median.Load()) * 3 / 2 }

// Patience is how long req may wait at a guard, and still be worth sending.
func (j *Judge) Patience(req *http.Request, next rebound.Next) time.Duration {
	if deadline, ok := req.Context().Deadline(); ok {
		left := time.Until(deadline)
		return min(next.TimeLeft(), left-min(max(j.Needed(), 1), left/2))
	}
	return next.TimeLeft()
}

// noteAnswer moves the median a step towards took. Unlike a mean, it is not carried off
// by a few long polls. A step that is lost to a race does no harm.
func (j *Judge) noteAnswer(took time.Duration) {
	median := time.Duration(j.median.Load())
	if median > 0 {
		took = min(max(took, median-median/8), median+median/8)
	}
	j.median.Store(int64(max(took, time.Microsecond)))
	j.lastAnswer.Store(int64(timing.Now()))
}

// overdue reports whether others were lately answered well within the time that an
// attempt has just waited in vain.
func (j *Judge) overdue(waited time.Duration) bool {
	needed, sent := j.Needed(), timing.Now()-waited
	return needed > 0 && waited > needed && sent-time.Duration(j.lastAnswer.Load()) < memory
}

func hadAnother500(next rebound.Next, a *rebound.Attempt) bool {
	return a.Number > 1 && slices.ContainsFunc(next.Attempts(), func(earlier rebound.Attempt) bool {
		return earlier.Number < a.Number && earlier.StatusCode == a.StatusCode
	})
}

// WatchBody is for an attempt whose verdict was [Success]. It calls failed, at most once
// and from the body's Read, if the body breaks or ends with gRPC's UNAVAILABLE. The
// attempt is then a failure in place of a success, and not a second attempt.
//
// It wraps the body, so call it before the attempt is passed on. failed can be made once
// for each host; the wrapper is then the only allocation.
func WatchBody(req *http.Request, a *rebound.Attempt, failed func(error)) {
	respbody.OnBreak(req.Context(), a.Request, a.Response, failureAtEnd, failed)
}

var errUnavailable = errors.New("the gRPC status is UNAVAILABLE")

func failureAtEnd(e respbody.Ending) error {
	unread := e.Lasted - e.Reading
	switch {
	case e.Lasted >= servedStream && readahead.IsLiveStream(e.Response):
		return nil
	case e.Err == nil && unavailable(e.Response.Trailer):
		return errUnavailable
	case unread > e.Reading && unread >= slowCaller: // the server may have tired of a slow reader
		return nil
	}
	return e.Err
}

func unavailable(h http.Header) bool { return slices.Contains(h["Grpc-Status"], "14") }
