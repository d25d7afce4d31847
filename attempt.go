package rebound

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/rebound/rebound/internal/neterr"
)

// An Attempt is one try at a request, and what it met.
type Attempt struct {
	// Number counts from 1.
	Number int

	// Request is the request as it was sent. Do not change it or read its body.
	Request *http.Request

	// Response is nil if Err is set, and in [Record.Attempts]. Where a [Strategy],
	// [Listener], [Hook], [Fallback] or rule for [AllowWhen] gets it, its body is a
	// preview that ends when that function returns.
	Response *http.Response

	// StatusCode is 0 if there was no response.
	StatusCode int

	// Err is the error that took the place of a response.
	Err error

	// Duration is how long this attempt took, and Elapsed is the time from the start
	// of the call to its end.
	Duration, Elapsed time.Duration

	// Waited is how long it stood in line for the [Budget], before it was sent.
	Waited time.Duration

	// RetryAfter is how long the server, or a guard, asked to be left alone.
	RetryAfter time.Duration

	// Route is the name of the [Route] that the request matched, if any.
	Route string

	// Outcome says what kind of result this is.
	Outcome Outcome

	// Hedge marks a copy that was sent while another attempt was under way.
	Hedge bool

	// Resume marks the break in a download, and the attempts to get the rest.
	Resume bool

	// MaybeApplied marks a write that failed in a way that leaves open whether the
	// server acted on it, such as a timeout, a lost connection or a 5xx.
	MaybeApplied bool

	// Stopped marks an attempt at which the [Strategy] said [Stop], even if it would not
	// have been retried anyway.
	Stopped bool

	unsent bool // for NeverSent
	origin *try // while guards pass it on, the proof that a Next produced it
}

// An Outcome sorts the results of attempts by what can be learned from them.
type Outcome uint8

// The outcomes of an attempt.
const (
	// OutcomeAnswered is a response that is not retried: a 200, but also a 404.
	OutcomeAnswered Outcome = iota + 1
	// OutcomeTransient is a status or an error that another try may not meet.
	OutcomeTransient
	// OutcomePermanent is an error that this server will give again, such as a
	// bad certificate, or a failure that it says is not worth a retry.
	OutcomePermanent
	// OutcomeAborted says nothing about the server: the attempt was cancelled, or
	// the request, its body or a hook was at fault.
	OutcomeAborted
	// OutcomeRefused is an attempt that a [Guard] did not let through.
	OutcomeRefused
)

// String returns the outcome as one lower-case word.
func (o Outcome) String() string {
	names := [...]string{"none", "answered", "transient", "permanent", "aborted", "refused"}
	if int(o) >= len(names) {
		return strconv.Itoa(int(o))
	}
	return names[o]
}

// Cause names what the attempt met in a word that is fit for a metric label:
// the status code, or one of "refused", "canceled", "timeout", "dns", "tls",
// "connect", "connection" and "other".
func (a Attempt) Cause() string {
	if a.Err == nil {
		return strconv.Itoa(a.StatusCode)
	}
	if _, refused := errors.AsType[*RefusedError](a.Err); refused && !errors.Is(a.Err, context.Canceled) {
		return "refused"
	}
	return neterr.Of(a.Err).Label()
}
