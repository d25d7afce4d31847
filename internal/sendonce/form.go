package sendonce

import (
	"io"
	"maps"
	"net/http"
	"strings"

	"github.com/rebound/rebound/internal/idemkey"
	"github.com/rebound/rebound/internal/method"
	"github.com/rebound/rebound/internal/replay"
)

// A form is a way to hand a request to net/http.
type form uint8

const (
	// unchanged is for a request that net/http will not repeat unsafely.
	unchanged form = iota

	// unrewindable has no GetBody, and an empty body in place of none. Over HTTP/1 that has
	// a price: one that could not be written to an idle connection is not sent again.
	unrewindable

	// bodyAddedLate is unrewindable for a request with no body, with no change on the wire.
	bodyAddedLate

	// stoppedOnHTTP2 is unchanged, since HTTP/1 is expected. If it gets an HTTP/2 connection
	// it is stopped before it is written, and sent as unrewindable.
	stoppedOnHTTP2

	// stoppedOnResend is unchanged, and fails where net/http would send it again over HTTP/2.
	// That suits a request which the retry loop may repeat.
	stoppedOnResend
)

// formOf chooses the form of req. pool is nil if the base is unknown.
func (s *Sender) formOf(req *http.Request, pool *http.Transport) form {
	hasBody := replay.Has(req)
	stream := hasBody && req.GetBody == nil
	switch {
	case hasBody && !stream && isKeyed(req):
		return unrewindable // whatever the version
	case stream && s.Upload == nil, !stream && !atRiskOverHTTP2(req), !s.mayMeetHTTP2(req, pool):
		return unchanged
	case stream:
		return unrewindable // it is so already, and Send can rewind it
	case !hasBody && pool != nil:
		return bodyAddedLate
	case !hasBody && method.Idempotent(req.Method):
		return stoppedOnResend
	case pool != nil && req.URL.Scheme != "https":
		return unrewindable // the pool speaks only HTTP/2, whatever is remembered of the host
	}

	major, _ := s.Hosts.Version(req.URL)
	expectsHTTP1 := major == 1 || major != 2 && (!hasBody || req.URL.Scheme != "https")
	if expectsHTTP1 {
		return stoppedOnHTTP2
	}
	return unrewindable
}

// mayMeetHTTP2 is always true with TLS, where each connection negotiates its version. Without,
// the version is the base's choice. An unknown base has shown it once it has sent a write,
// which no cache can have answered.
func (s *Sender) mayMeetHTTP2(req *http.Request, pool *http.Transport) bool {
	switch {
	case req.URL.Scheme == "https":
		return true
	case pool != nil:
		return pool.Protocols != nil && pool.Protocols.UnencryptedHTTP2() && !pool.Protocols.HTTP1()
	}
	major, _ := s.Hosts.Version(req.URL)
	return major == 2 || !s.Hosts.AnsweredAWrite(req.URL)
}

// atRiskOverHTTP2 reports whether a second copy of req would do harm, or get an answer
// that the first has caused.
func atRiskOverHTTP2(req *http.Request) bool {
	h := req.Header
	switch req.Method {
	case http.MethodPut, http.MethodDelete:
		if h["If-Match"] == nil && h["If-None-Match"] == nil && h["If-Unmodified-Since"] == nil {
			return false
		}
	}
	return !method.Safe(req.Method) && h["Upgrade"] == nil && (req.Body != nil || req.ContentLength == 0) // HTTP/2 rejects the others
}

// isKeyed reports whether req is a write that net/http would resend for its key.
func isKeyed(req *http.Request) bool {
	_, keyed := req.Header[idemkey.Header]
	_, legacy := req.Header[idemkey.LegacyHeader]
	return (keyed || legacy) && !method.Safe(req.Method)
}

// withKeyInLowerCase is for a keyed write with no body. The header is the same to a server,
// but net/http no longer finds it. Nor would a wrapper, so it is only for a known pool.
func withKeyInLowerCase(req *http.Request) *http.Request {
	hidden := new(*req)
	hidden.Header = maps.Clone(req.Header)
	for _, name := range [...]string{idemkey.Header, idemkey.LegacyHeader} {
		if key, ok := req.Header[name]; ok {
			delete(hidden.Header, name)
			hidden.Header[strings.ToLower(name)] = key
		}
	}
	return hidden
}

// emptyBody is not http.NoBody, which net/http knows that it can send again.
type emptyBody struct{}

func (emptyBody) Read([]byte) (int, error) { return 0, io.EOF }
func (emptyBody) Close() error             { return nil }
