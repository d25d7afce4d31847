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
// always false, and all forms but the first two can be deleted.
package sendonce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/rebound/rebound/internal/hostkey"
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

	// BeforeResend returns the request to send in place of one that was stopped or turned
	// away, which net/http may still be reading. It may be nil.
	BeforeResend func(*http.Request) *http.Request
}

// NeedsUpload reports whether req could be lost without an Upload. An HTTP/2 connection may
// go out of use just as it is chosen, and net/http then closes the stream that it has not read.
// A host with TLS that has yet to answer may turn out to speak HTTP/2.
func (s *Sender) NeedsUpload(req *http.Request) bool {
	if req.GetBody != nil || !replay.Has(req) {
		return false
	}
	major, answered := s.Hosts.Version(req.URL)
	return major == 2 || !answered && req.URL.Scheme == "https"
}

// Send returns a response with a body, or an error. unsent says that no server can
// have acted on the request.
func (s *Sender) Send(req *http.Request) (resp *http.Response, unsent bool, err error) {
	if method.Safe(req.Method) && s.Upload == nil && !s.Prove {
		resp, err = s.roundTrip(req)
		return resp, false, err
	}

	pool := PoolOf(s.Base, req)
	out, form := req, s.formOf(req, pool)
	if pool != nil && !replay.Has(req) && isKeyed(req) {
		out = withKeyInLowerCase(req)
	}
	var pause resendPause
	for {
		resp, unsent, err = s.sendIn(form, out, pool)
		switch {
		case err == nil:
			if pool != nil || resp.Request != nil && resp.Request.Context() == req.Context() {
				resp.Request = req // but not over a wrapper's own context, where a tracer's span may be
			}
			if form != unchanged {
				answersOf(req).Add(1)
			}
			return resp, false, nil
		case !errors.Is(err, errStopped) && !neterr.Unprocessed(err):
			return nil, unsent, err
		case form == unchanged, form == stoppedOnResend, !s.mayResend(req):
			return nil, true, err
		case form == stoppedOnHTTP2:
			form = unrewindable
		case !pause.wait(req, err):
			return nil, true, cmp.Or[error](context.Cause(req.Context()), turnedAwayError(pause.resends+1))
		}
		if out = s.Rewound(out); out == nil {
			return nil, true, err
		}
		if s.BeforeResend != nil {
			out = s.BeforeResend(out)
		}
	}
}

// A turnedAwayError ends the resends of a request, after so many sends. A transport further
// out does not begin them again.
type turnedAwayError int

func (e turnedAwayError) Error() string {
	return fmt.Sprintf("the HTTP/2 server turned the request away %d times, and did not process it", int(e))
}

func (turnedAwayError) Unwrap() error { return neterr.ErrBroken }

func (s *Sender) mayResend(req *http.Request) bool {
	return s.CanRewind(req) && (!replay.Has(req) || req.GetBody != nil || s.Upload.MayResend())
}

func (s *Sender) sendIn(form form, req *http.Request, pool *http.Transport) (resp *http.Response, unsent bool, err error) {
	// net/http may close a body that it has not read, and go on to send it.
	mayStop := form == stoppedOnHTTP2 || form == stoppedOnResend || form == unrewindable && !replay.SurvivesClose(req)
	if form == unrewindable {
		req = new(*req)
		req.GetBody = nil
		if !replay.Has(req) {
			req.Body = emptyBody{}
		}
	}
	var w *watcher
	if mayStop || s.Prove {
		w, req = watch(req, form, mayStop, pool == nil)
		_, w.knownHost = s.Hosts.Version(req.URL)
	}
	if form == bodyAddedLate {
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

// PoolOf returns the pool that base sends req through, or nil if that is unknown.
func PoolOf(base http.RoundTripper, req *http.Request) *http.Transport {
	if relay, ok := base.(Relay); ok {
		return relay.PoolFor(req)
	}
	pool, _ := base.(*http.Transport)
	return pool
}
