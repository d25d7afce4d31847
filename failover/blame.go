package failover

import (
	"net/http"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/evidence"
)

// A 500 may be the fault of the request, and then any endpoint would have given it. A call
// that is retried shows that by itself. For calls that are sent once, it takes several.

// A suspect is the path that got the latest 500, until a request for it succeeds.
type suspect struct {
	method, path string
	at           *endpoint // that gave it the first

	widespread     bool // another has given it one too
	othersAnswered bool // so the service as a whole is not down
}

// weigh returns the verdict on an attempt at e, given what other calls have met.
func (s *suspect) weigh(e *endpoint, req *http.Request, status int, verdict evidence.Verdict) evidence.Verdict {
	same := s.at != nil && req.URL.Path == s.path && req.Method == s.method
	switch {
	case verdict == evidence.Success && same:
		*s = suspect{}
	case verdict == evidence.Success:
		s.othersAnswered = true
	case verdict != evidence.Failure || status != http.StatusInternalServerError:
	case !same:
		*s = suspect{method: req.Method, path: req.URL.Path, at: e}
	default:
		if s.widespread = s.widespread || e != s.at; s.widespread && s.othersAnswered {
			return evidence.Repeated
		}
	}
	return verdict
}

// review weighs the earlier 500s of a call again, now that it has had this verdict. A
// second 500 suggests that the request is the cause, and clears the endpoint that gave the
// first. A success after that shows that it was not, and all that gave one are to blame.
func (m *monitor) review(attempts []rebound.Attempt, verdict evidence.Verdict, now time.Time) {
	var gave500 []*endpoint
	for i := range attempts {
		if a := &attempts[i]; a.StatusCode == http.StatusInternalServerError {
			gave500 = append(gave500, m.endpointOf(a.Request.URL))
		}
	}
	if len(gave500) < 2 {
		return
	}
	for i, e := range gave500 {
		if e == nil || !e.serving || i > 0 && e == gave500[i-1] {
			continue
		}
		was := e.state()
		switch {
		case verdict == evidence.Success:
			e.score.failed(1)
			m.extendRun(e, e.record.sent)
			m.failed(e, false, now)
		case verdict == evidence.Repeated && i == 0 && len(gave500) == 2 && e.record.inARow > 0:
			e.score.retract()
			if e.record.inARow--; e.ejected() && e.record.inARow < m.cfg.EjectAfter {
				e.ejectedFor = 0
			}
		}
		m.update(e, was, now)
	}
}
