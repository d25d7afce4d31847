// Package sendonce keeps net/http from repeating a write behind the retry loop's back.
// It is the only place that does.
//
// net/http sends a request again, if it has a GetBody or no body, in three cases:
//
//  1. No server acted on it: it was never written, or an HTTP/2 server refused the
//     stream or went away before it. That is safe, and a healthy server relies on it.
//  2. An HTTP/2 server reset the stream with PROTOCOL_ERROR. That does not promise that
//     the request was not processed (RFC 9113, section 8.7), and there is no limit.
//  3. It has an idempotency key, and a reused HTTP/1 connection died. The loop must know
//     of that, since the second answer may be the work of the first request.
//
// So a write that may go over HTTP/2 is made to look like one that cannot be rewound.
// net/http then says why it would have resent it, and Send makes the resends of the first
// case itself.
//
// The second case is golang/go#77843. Once no supported Go has it, atRiskOverHTTP2 is
// always false, and the forms sealed and watched can be deleted.
package sendonce

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"strings"

	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/idemkey"
	"github.com/rebound/rebound/internal/method"
	"github.com/rebound/rebound/internal/neterr"
	"github.com/rebound/rebound/internal/replay"
)

// ErrNoResult is the error for a base that returned nothing at all.
var ErrNoResult = errors.New("the base transport returned neither a response nor an error")

// A Relay is a base that passes each request on to one pool, once, and does not copy a
// request that has no body. Send can then treat it as the pool itself.
type Relay interface {
	PoolFor(req *http.Request) *http.Transport
}

// A Sender sends one attempt through a base transport.
type Sender struct {
	Base  http.RoundTripper
	Hosts hostkey.Memo // of Base

	// Upload rewinds a body that has no GetBody. It may be nil.
	Upload *replay.Upload

	// Prove asks for the proof that a request never had a connection. That costs a trace.
	Prove bool
}

// A form is a way to hand a request to net/http.
type form uint8

const (
	asIs      form = iota // net/http will not repeat it unsafely
	disguised             // net/http cannot repeat it
	sealed                // the same for one with no body, with no change on the wire
	watched               // as it is, since HTTP/1 is expected, but stopped if it meets HTTP/2
)

// Send returns a response with a body, or an error. unsent says that no server can
// have acted on the request.
func (s *Sender) Send(req *http.Request) (resp *http.Response, unsent bool, err error) {
	if method.Safe(req.Method) && s.Upload == nil && !s.Prove {
		resp, err = s.roundTrip(req)
		return resp, false, err
	}

	pool := PoolOf(s.Base, req)
	out, form := req, s.formOf(req, pool)
	if form != disguised {
		out = hideKey(req, pool)
	}
	if form == watched && replay.Has(out) && out.GetBody == nil {
		out, form = req, disguised // which hides the key just as well
	}
	var pause resendPause
	for {
		resp, unsent, err = s.sendIn(form, out, pool)
		if err == nil {
			if form == disguised || form == sealed {
				answersOf(req).Add(1)
			}
			if pool != nil || resp.Request != nil && resp.Request.Context() == req.Context() {
				resp.Request = req // but not over a wrapper's own context, where a tracer's span may be
			}
			return resp, false, nil
		}
		if !errors.Is(err, errStopped) && !neterr.Unprocessed(err) {
			return nil, unsent, err
		}
		if form == asIs || form != watched && !pause.wait(req) {
			return nil, true, cmp.Or(context.Cause(req.Context()), err)
		}
		if form == watched {
			form = disguised
		}
		if !replay.Has(req) {
			continue // out has its key hidden
		}
		if req.GetBody == nil && !s.Upload.MayResend() {
			return nil, true, err
		}
		if out = s.Rewound(req); out == nil {
			return nil, true, err
		}
	}
}

func (s *Sender) formOf(req *http.Request, pool *http.Transport) form {
	hasBody := replay.Has(req)
	stream := hasBody && req.GetBody == nil
	if stream && s.Upload == nil || !stream && !atRiskOverHTTP2(req) {
		return asIs
	}
	major, answered := s.Hosts.Version(req.URL)
	switch {
	case req.URL.Scheme == "https":
	case pool != nil && pool.Protocols != nil && pool.Protocols.UnencryptedHTTP2() && !pool.Protocols.HTTP1():
		major = 2
	case pool != nil, answered && major != 2: // without TLS, the version is not negotiated
		return asIs
	}
	// Over HTTP/1 a disguise has a price. A request that could not be written to an idle
	// connection is not sent again, one with no body is chunked, and a wrapper finds no GetBody.
	switch {
	case !hasBody && pool != nil:
		return sealed
	case stream, major == 2, hasBody && major != 1 && (pool != nil || answered):
		return disguised
	}
	return watched
}

// atRiskOverHTTP2 reports whether a second copy of req would do harm, or get an answer
// that the first has caused.
func atRiskOverHTTP2(req *http.Request) bool {
	h := req.Header
	switch {
	case method.Safe(req.Method):
		return false
	case method.Idempotent(req.Method) && h["If-Match"] == nil && h["If-None-Match"] == nil && h["If-Unmodified-Since"] == nil:
		return false
	}
	return h["Upgrade"] == nil && (req.Body != nil || req.ContentLength == 0) // HTTP/2 rejects the others
}

func (s *Sender) sendIn(form form, req *http.Request, pool *http.Transport) (resp *http.Response, unsent bool, err error) {
	// net/http may close a body that it has not read, and go on to send it.
	mayStop := form == watched || form == disguised && !replay.SurvivesClose(req)
	if form == disguised {
		req = new(*req)
		req.GetBody = nil
		if !replay.Has(req) {
			req.Body = emptyBody{}
		}
	}
	var w *watcher
	if mayStop || s.Prove {
		w, req = watch(req, mayStop, form == watched, pool == nil)
		_, w.knownHost = s.Hosts.Version(req.URL)
	}
	if form == sealed {
		return w.finish(s.sendSealed(req))
	}
	return w.finish(s.roundTrip(req))
}

// roundTrip forgives what http.Client forgives, since mocks are often careless.
func (s *Sender) roundTrip(req *http.Request) (*http.Response, error) {
	resp, err := s.Base.RoundTrip(req)
	switch {
	case err != nil:
		return nil, err
	case resp == nil:
		return nil, ErrNoResult
	case resp.Body == nil:
		resp.Body = http.NoBody
	}
	s.Hosts.Note(req, resp)
	return resp, nil
}

// CanRewind reports whether Rewound will succeed for req if its body has not been read.
func (s *Sender) CanRewind(req *http.Request) bool {
	return !replay.Has(req) || req.GetBody != nil || s.Upload != nil && s.Upload.CanRewind()
}

// Rewound returns req with its body from the start, or nil. It is for a request that no
// server has acted on.
func (s *Sender) Rewound(req *http.Request) *http.Request {
	if !replay.Has(req) {
		return req
	}
	again := new(*req)
	if req.GetBody == nil {
		if !s.Upload.Rewind(again) {
			return nil
		}
		return again
	}
	body, err := req.GetBody()
	if again.Body = body; err != nil || body == nil {
		return nil
	}
	return again
}

// hideKey returns req, or a copy that net/http will not resend because of its key. One
// with no body gets the name of the header in lower case, which is the same to a
// server, but would hide it from an unknown wrapper too.
func hideKey(req *http.Request, pool *http.Transport) *http.Request {
	h, hasBody := req.Header, replay.Has(req)
	_, keyed := h[idemkey.Header]
	if _, legacy := h[idemkey.LegacyHeader]; !keyed && !legacy || method.Safe(req.Method) ||
		hasBody && req.GetBody == nil || !hasBody && pool == nil {
		return req
	}
	hidden := new(*req)
	if hasBody {
		hidden.GetBody = nil
		return hidden
	}
	hidden.Header = maps.Clone(h)
	for _, name := range [...]string{idemkey.Header, idemkey.LegacyHeader} {
		if key, ok := h[name]; ok {
			delete(hidden.Header, name)
			hidden.Header[strings.ToLower(name)] = key
		}
	}
	return hidden
}

// PoolOf returns the pool that base sends req through, or nil if that is unknown.
func PoolOf(base http.RoundTripper, req *http.Request) *http.Transport {
	if relay, ok := base.(Relay); ok {
		return relay.PoolFor(req)
	}
	pool, _ := base.(*http.Transport)
	return pool
}

// emptyBody is not http.NoBody, which net/http knows that it can send again.
type emptyBody struct{}

func (emptyBody) Read([]byte) (int, error) { return 0, io.EOF }
func (emptyBody) Close() error             { return nil }
