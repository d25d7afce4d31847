package flow

import (
	"hash/maphash"
	"net/http"
	"strings"
	"time"
)

const (
	// agreeing is how many failures in a row must share a part, once two have differed in it.
	agreeing = 16

	// strangersOnTrust may pass a pace before one of them has been accepted. Each that
	// is lets two more pass, so a new batch does not run into a shared quota all at once.
	strangersOnTrust = 4
)

// standsApart reports whether w differs from the requests that fail. A retry is compared
// with the retries that failed, and a new call with what met timeouts or refusals.
func (l *lane) standsApart(w *waiter, now time.Duration) bool {
	shape := shapeOf(w.call.req)
	switch {
	case w.retry > 0:
		return l.retries.doomed.excludes(shape)
	case l.throttled():
		return l.suspects.excludes(shape) && l.onTrust > 0
	}
	return l.suspects.excludes(shape) || l.window.outlasts(w.deadline-now)
}

// suspect adds the request of an attempt that has failed to the likenesses.
func (l *lane) suspect(req *http.Request, f *flight, outcome Outcome) {
	shape := shapeOf(req)
	if outcome != Failed {
		l.suspects.add(shape)
		l.onTrust = strangersOnTrust
	}
	if f.retry > 0 {
		l.retries.doomed.add(shape)
	}
}

// A stranger is a new call that stands apart. The rules that slow the others down
// neither hold it nor learn from its success.
func (f *flight) stranger() bool { return f.apart && f.retry == 0 }

// A shape is the hashes of the parts of a request: its method, its query, and the
// segments of its path, of which the last stands for any that are left.
type shape [8]uint32

func shapeOf(req *http.Request) (s shape) {
	hash := func(part string) uint32 { return uint32(maphash.String(hashKey, part)) }
	s[0], s[1] = hash(req.Method), hash(req.URL.RawQuery)
	rest := strings.TrimPrefix(req.URL.Path, "/")
	for i := 2; rest != ""; i++ {
		segment := rest
		if rest = ""; i < len(s)-1 {
			segment, rest, _ = strings.Cut(segment, "/")
		}
		s[i] = hash(segment)
	}
	return s
}

// likeness is what the latest failures have in common, such as GET /reports/*/pdf. A
// request that differs from all of them in one of those parts may not share their
// trouble. If it does, its failure takes that part out of the likeness.
type likeness struct {
	latest shape
	varied [len(shape{})]uint8 // failures until the part is common again
}

func (k *likeness) add(s shape) {
	for i, part := range s {
		if part != k.latest[i] && k.latest != (shape{}) {
			k.varied[i] = agreeing
		} else if k.varied[i] > 0 {
			k.varied[i]--
		}
	}
	k.latest = s
}

// excludes reports whether s is unlike the failures, if there have been any.
func (k *likeness) excludes(s shape) bool {
	for i, part := range s {
		if k.varied[i] == 0 && part != k.latest[i] {
			return k.latest != shape{}
		}
	}
	return false
}
