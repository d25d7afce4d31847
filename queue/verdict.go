package queue

import (
	"errors"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/rebound/rebound"
)

const (
	maxRetryAfter  = 7 * 24 * time.Hour
	maxRefusalWait = time.Minute // unless the guard asks for more

	// A receiver that is being deployed may reject what it will soon accept. So many
	// deliveries take two minutes on the default schedule.
	graceDeliveries = 8
)

// An ending is the attempt whose result stands, and why the call made no more.
type ending struct {
	rebound.Attempt
	reason rebound.Reason
}

// rejected reports whether the server found fault with the request itself: a 4xx
// that the transport does not retry, or a redirect that could not be followed.
func (e ending) rejected() bool {
	return e.reason == rebound.ReasonAnswered && !e.delivered() && e.StatusCode < http.StatusInternalServerError
}

func (e ending) delivered() bool { return e.reason == rebound.ReasonAnswered && e.StatusCode/100 == 2 }

// postponed reports whether a guard named a time to come back, or only lacked a
// free slot. Any other refusal may last for ever, and so has to be counted.
func (e ending) postponed() bool {
	refusal, ok := errors.AsType[*rebound.RefusedError](e.Err)
	return e.Outcome == rebound.OutcomeRefused && (e.RetryAfter > 0 || ok && refusal.Stage == rebound.StageBulkhead)
}

// judge returns the progress of a request of some age after one more try. It
// leaves MaxDeliveries to its caller.
//
// What is permanent to a call, such as a 501, an expired certificate or an unknown
// host, is not so over days: someone will mend it.
func (q *Queue) judge(before Progress, age time.Duration, end ending) Progress {
	p := Progress{State: Dead, Deliveries: before.Deliveries + 1, Status: end.StatusCode, Error: errorText(end.Err)}
	// An outage may have used up the grace, so the answer must also be a repeat.
	graceIsOver := p.Deliveries >= graceDeliveries && p.Status == before.Status
	wait := q.cfg.Backoff(p.Deliveries)
	switch {
	case end.delivered():
		p.State = Delivered
		return p
	case end.Stopped, end.rejected() && (p.Status == http.StatusGone || graceIsOver):
		return p
	case end.postponed():
		// With no count to grow by, the wait grows with age. Otherwise the backlog
		// of a host behind an open breaker would be rewritten every second.
		spread := rand.N(min(max(age/10, 1), maxRefusalWait))
		p.Deliveries, wait = before.Deliveries, min(max(wait, spread), maxRefusalWait)
	}
	p.State, p.Due = Pending, time.Now().Add(max(wait, min(end.RetryAfter, maxRetryAfter)))
	return p
}
