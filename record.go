package rebound

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rebound/rebound/internal/method"
	"github.com/rebound/rebound/internal/neterr"
	"github.com/rebound/rebound/internal/redact"
	"github.com/rebound/rebound/internal/tag"
)

// A Record is the story of a call.
type Record struct {
	// Attempts lists the attempts in order, without their responses. Of a call
	// with more than 1,000 it holds the latest.
	Attempts []Attempt

	// Final is the attempt whose result stands. It is the last, unless an earlier
	// one won a hedge, the last was never sent, or the Reason is [ReasonUnknown].
	Final Attempt

	// Reason says why there were no more.
	Reason Reason

	// Elapsed is how long the call took, with all its waits.
	Elapsed time.Duration

	// Waited is how long the call stood in line for the [Budget], beside its back-off,
	// and WaitedFor is the latest reason. A call that never got a turn has no Attempts.
	Waited    time.Duration
	WaitedFor HostState
}

// MaybeApplied reports whether a server may have acted on one of the attempts that
// failed. If the call failed too, its write may have happened all the same. If it was
// answered, the answer may describe a state that an earlier attempt brought about, as
// the 404 of a repeated DELETE does. It is also true for a record that tells nothing.
func (r Record) MaybeApplied() bool {
	return len(r.Attempts) == 0 && r.Reason != ReasonInvalid ||
		r.Final.MaybeApplied || slices.ContainsFunc(r.Attempts, func(a Attempt) bool { return a.MaybeApplied })
}

// Exhausted reports whether the call failed after it had spent its retries, or was told by
// the server not to retry. Whoever waits for this call would gain nothing by repeating it.
func (r Record) Exhausted() bool {
	switch r.Reason {
	case ReasonAttempts, ReasonElapsed, ReasonDeadline:
		return len(r.Attempts) > 1
	case ReasonBudget:
		return len(r.Attempts) > 0
	}
	return r.Reason == ReasonNested || r.Reason == ReasonPermanent && r.Final.Outcome == OutcomePermanent && r.Final.Err == nil
}

// A Reason says why a call ended. Its value is fit for a metric label.
type Reason string

// The reasons for which a call ends.
const (
	ReasonAnswered   Reason = "answered"    // the response is not one that is retried
	ReasonAttempts   Reason = "attempts"    // no attempts were left
	ReasonElapsed    Reason = "elapsed"     // the next attempt would start after WithMaxElapsed
	ReasonDeadline   Reason = "deadline"    // the deadline passed, or would have during the wait
	ReasonCanceled   Reason = "canceled"    // the caller cancelled
	ReasonRetryAfter Reason = "retry_after" // the server asked for more than WithMaxRetryAfter
	ReasonBudget     Reason = "budget"      // the Budget gave the next attempt no turn
	ReasonPermanent  Reason = "permanent"   // another attempt would meet the same, or the server said so
	ReasonUnsafe     Reason = "unsafe"      // the request is not idempotent, and no repeat was allowed
	ReasonBody       Reason = "body"        // the request body cannot be sent again
	ReasonStrategy   Reason = "strategy"    // the Strategy said Stop
	ReasonRefused    Reason = "refused"     // a Guard refused the attempt
	ReasonNested     Reason = "nested"      // a rebound transport further in had already retried
	ReasonUnknown    Reason = "unknown"     // a retry met a conflict that an earlier attempt may have caused
	ReasonInvalid    Reason = "invalid"     // an option or the request was invalid, so nothing was sent
)

var reasonTexts = map[Reason]string{
	ReasonAnswered:   "answered",
	ReasonAttempts:   "no attempts left",
	ReasonElapsed:    "no retry time left",
	ReasonDeadline:   "no time left before the deadline",
	ReasonCanceled:   "canceled",
	ReasonRetryAfter: "the server asked for too long a wait",
	ReasonBudget:     "held back to spare the host",
	ReasonPermanent:  "the failure is permanent",
	ReasonUnsafe:     "the request is not safe to repeat",
	ReasonBody:       "the request body cannot be sent again",
	ReasonStrategy:   "the strategy said stop",
	ReasonRefused:    "refused by a guard",
	ReasonNested:     "an inner transport had already retried",
	ReasonUnknown:    "an earlier attempt may have been applied",
	ReasonInvalid:    "nothing was sent",
}

// String sums r up, as in "3 attempts (503, timeout, 503), no attempts left".
func (r Record) String() string {
	if len(r.Attempts) == 0 {
		return reasonTexts[r.Reason]
	}
	const maxShown = 10
	var causes []string
	if len(r.Attempts) > maxShown {
		causes = append(causes, "...")
	}
	for _, a := range r.Attempts[max(len(r.Attempts)-maxShown, 0):] {
		causes = append(causes, a.Cause())
	}
	count := "1 attempt"
	if n := r.Attempts[len(r.Attempts)-1].Number; n != 1 {
		count = fmt.Sprintf("%d attempts", n)
	}
	return strings.TrimSuffix(fmt.Sprintf("%s (%s), %s", count, strings.Join(causes, ", "), reasonTexts[r.Reason]), ", ")
}

// RecordOf returns the record of the call that gave resp and err, straight from
// a [Transport] or through an [http.Client]. After redirects it is the record of
// the last hop.
//
// A call that ended at its first attempt may have stored no record, so that its result
// is exactly the base transport's. It then gets what follows from the result alone: no
// times, and no Reason for an error that could have been retried. A result that does not
// tell gives the zero Record: an error that is not a transport's, or a failed response
// whose Request was replaced by an unrelated one. A [Listener] always gets the whole.
//
// When [http.Client.Timeout] expires, the client may reduce the error to its text; the
// record then lists no attempts, but the text does.
func RecordOf(resp *http.Response, err error) Record {
	if record := recordIn(resp, err); record != nil {
		return *record
	}
	only, reason := Attempt{Number: 1, Err: err}, Reason("")
	switch {
	case err == nil && (resp == nil || builtIn.statuses.Has(resp.StatusCode)):
		return Record{}
	case resp != nil:
		only, reason = Attempt{Number: 1, Request: resp.Request, StatusCode: resp.StatusCode, Outcome: OutcomeAnswered}, ReasonAnswered
		only.MaybeApplied = resp.StatusCode >= 500 && (resp.Request == nil || !method.Safe(resp.Request.Method))
	case strings.Contains(err.Error(), errorPrefix) && neterr.IsTimeout(err):
		return Record{Final: Attempt{Err: err, Outcome: OutcomeAborted}, Reason: ReasonDeadline}
	case strings.Contains(err.Error(), errorPrefix):
		return Record{} // middleware has reduced the record to text
	default:
		if only.Outcome, reason, only.MaybeApplied = meaningOf(err); only.Outcome == 0 {
			return Record{}
		}
	}
	record := Record{Attempts: []Attempt{only}, Final: only, Reason: reason}
	record.Final.Response = resp
	return record
}

// meaningOf returns what an error with no record shows of the one attempt that met it.
// The outcome is zero if the error need not be an attempt's at all.
func meaningOf(err error) (_ Outcome, _ Reason, maybeApplied bool) {
	kind := neterr.Of(err)
	fromClient, ok := errors.AsType[*url.Error](err)
	maybeApplied = (!ok || !method.Safe(strings.ToUpper(fromClient.Op))) && !kind.BeforeRequest() && !neterr.Unprocessed(err)
	switch {
	case kind == neterr.Invalid:
		return OutcomeAborted, ReasonPermanent, maybeApplied
	case kind.Permanent():
		return OutcomePermanent, ReasonPermanent, maybeApplied
	case !ok || kind == neterr.Other || neterr.Sentinel(err) != nil && kind == neterr.Connect:
		return 0, "", false
	case kind == neterr.Canceled, kind == neterr.Withdrawn:
		return OutcomeAborted, ReasonCanceled, maybeApplied
	case fromClient.Err == context.DeadlineExceeded: //nolint:errorlint // The timeouts of net/http match it too.
		return OutcomeAborted, ReasonDeadline, maybeApplied
	}
	return OutcomeTransient, "", maybeApplied
}

// recordIn returns the record that a transport stored in a result, or nil.
func recordIn(resp *http.Response, err error) *Record {
	if failure, ok := errors.AsType[*Error](err); ok {
		return &failure.Record
	}
	return tag.Of[Record](resp)
}

// appliedBeforeRedirect returns an attempt that may have been applied before the redirects
// that led to req, if req is still that write. Its response is gone, so it has an error.
func appliedBeforeRedirect(req *http.Request) (Attempt, bool) {
	for hop := req.Response; hop != nil && hop.Request != nil && hop.Request.Method == req.Method; hop = hop.Request.Response {
		for _, a := range slices.Backward(RecordOf(hop, nil).Attempts) {
			if a.MaybeApplied {
				a.Err = cmp.Or(a.Err, fmt.Errorf("before a redirect, the server answered %d", a.StatusCode))
				return a, true
			}
		}
	}
	return Attempt{}, false
}

// A history is the attempts of a call, in order and without their responses. Hedged
// attempts write to it side by side.
type history struct {
	mu       sync.Mutex
	attempts []Attempt
	first    [1]Attempt // spares most calls an allocation
}

// put adds a, in place of any entry with its number.
func (h *history) put(a *Attempt) {
	const limit = 1000 // keeps a call with no limit on attempts in bounded memory
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.attempts == nil {
		h.attempts = h.first[:0]
	}
	i := len(h.attempts)
	for i > 0 && h.attempts[i-1].Number >= a.Number { // only a hedge is out of order
		i--
	}
	switch {
	case i == len(h.attempts):
		h.attempts = append(h.attempts, *a)
	case h.attempts[i].Number == a.Number:
		h.attempts[i] = *a
	default:
		h.attempts = slices.Insert(h.attempts, i, *a)
	}
	h.attempts[i].Response, h.attempts[i].origin = nil, nil
	if len(h.attempts) > limit {
		h.attempts = h.attempts[1:]
	}
}

func (h *history) snapshot() []Attempt {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.attempts)
}

const errorPrefix = "rebound: "

// An Error is the failure of a call that has no response to return. [errors.Is]
// and [errors.As] find the error of each attempt in it, the latest first.
//
// A call that made one attempt returns the base transport's error as it is, and not
// an Error. So does one whose every attempt met the same plain error value from your
// own dialer or connection.
type Error struct {
	Record Record

	err  error
	gone []error // the error and the cause of the caller's context, if that has ended
}

// Error returns one line, with no credentials and no query string in it.
func (e *Error) Error() string {
	if e.err == nil {
		return errorPrefix + e.Record.String()
	}
	return errorPrefix + e.Record.String() + ": " + redact.Error(e.err)
}

// Unwrap returns the error that ended the call, then those before it.
func (e *Error) Unwrap() []error {
	errs := append([]error{e.err}, e.gone...)
	for _, a := range slices.Backward(e.Record.Attempts) {
		if !errors.Is(a.Err, context.Canceled) { // a hedge that lost is not the caller giving up
			errs = append(errs, a.Err)
		}
	}
	return slices.DeleteFunc(errs, func(err error) bool { return err == nil })
}

// Timeout reports whether the call ended in a timeout. [net/url.Error] asks only
// the error directly inside it.
func (e *Error) Timeout() bool {
	return neterr.IsTimeout(e.err) || e.Record.Reason == ReasonDeadline && e.gone != nil
}

// Temporary is the same as Timeout. It makes an Error a [net.Error].
func (e *Error) Temporary() bool { return e.Timeout() }
