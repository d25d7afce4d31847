package reuse

import (
	"crypto/tls"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rebound/rebound/internal/dial"
	"github.com/rebound/rebound/internal/neterr"
	"github.com/rebound/rebound/internal/sendonce"
	"github.com/rebound/rebound/internal/timing"
)

// maxPassedUp is above the idle connections that a pool keeps for one host.
const maxPassedUp = 1024

// A Plan says which connections one attempt passes up. A nil Plan takes any.
type Plan struct {
	maxIdle     time.Duration
	staleBefore time.Duration
	retireHTTP2 bool
	overdue     bool
	precious    bool
	version     int // of HTTP, in which the host last answered; zero if it has not

	used atomic.Pointer[dial.Conn] // if the pool is one of ours
}

// Send is sender.Send, on a connection that p accepts.
func (p *Plan) Send(sender *sendonce.Sender, req *http.Request) (resp *http.Response, unsent bool, err error) {
	if p == nil || req.Header == nil || !sender.CanRewind(req) {
		return sender.Send(req)
	}
	for passedUp := 0; ; passedUp++ {
		s := &selection{plan: p, req: req}
		sender.BeforeResend = s.withOwnHeader
		resp, unsent, err = sender.Send(s.watch(req, sendonce.PoolOf(sender.Base, req) == nil))
		again, mayHaveLeft := s.outcome(err)
		if again && req.Context().Err() == nil && passedUp < maxPassedUp {
			if rewound := sender.Rewound(req); rewound != nil {
				req = rewound
				continue
			}
		}
		return resp, unsent || err != nil && !mayHaveLeft, err
	}
}

// A selection follows the connections that net/http offers to one send.
type selection struct {
	plan   *Plan
	req    *http.Request
	header http.Header // of the request, if it may have to retire an HTTP/2 connection
	trace  httptrace.ClientTrace

	mu       sync.Mutex // a wrapping base may make requests side by side
	closed   bool       // the latest was HTTP/1, and has been closed
	poisoned bool       // the latest was HTTP/2, and has been told to reject the request
	offered  bool
	accepted bool
}

// watch returns the request to send. wrapped says that the base may copy its header.
func (s *selection) watch(req *http.Request, wrapped bool) *http.Request {
	p := s.plan
	s.trace.GetConn, s.trace.GotConn = s.getConn, s.gotConn
	req = req.WithContext(httptrace.WithClientTrace(req.Context(), &s.trace))
	retires := p.retireHTTP2 || p.overdue
	switch {
	case p.version == 1, req.Header["Connection"] != nil, req.Header["Upgrade"] != nil:
	case wrapped:
		req.Close = req.Close || retires && p.version == 2 // it still goes over that connection, as the last
	case retires || p.maxIdle != timing.Forever:
		req.Header = req.Header.Clone()
		s.header = req.Header
	}
	return req
}

// withOwnHeader gives a resend a header that can be changed, since HTTP/2 returns from a
// send that was stopped before it is done reading that one's.
func (s *selection) withOwnHeader(req *http.Request) *http.Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.header != nil {
		req = new(*req)
		req.Header = req.Header.Clone()
		s.header = req.Header
	}
	return req
}

func (s *selection) getConn(string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = false // net/http goes on to another by itself
}

func (s *selection) gotConn(info httptrace.GotConnInfo) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Once something may have been sent, this send cannot be made again. Once the caller
	// has gone, net/http may be reading the header for an earlier connection.
	if s.accepted = s.accepted || timing.Cancelled(s.req); s.accepted {
		return
	}
	if s.offered = true; s.poisoned {
		s.poisoned = false
		delete(s.header, "Connection")
	}
	p, conn := s.plan, dial.Of(info.Conn)
	unfit := info.IdleTime > p.maxIdle || conn.Expired()
	switch http2 := s.isHTTP2(info); {
	case !info.Reused:
	case !http2 && (unfit || info.WasIdle && timing.Now()-info.IdleTime < p.staleBefore || p.precious && dial.PeerClosed(info.Conn)):
		s.closed = true
		_ = info.Conn.Close()
		return
	case http2 && (unfit || p.retireHTTP2) && s.header != nil:
		// Closing it would cut off other requests. With "Connection: close" net/http takes
		// it out of use and lets those finish, and with two it then refuses to send this one.
		s.poisoned, p.retireHTTP2 = true, false
		s.header["Connection"] = []string{"close", "close"}
		return
	}
	s.accepted = true
	p.used.Store(conn)
}

// isHTTP2 errs towards yes, since an HTTP/2 connection must not be closed.
func (s *selection) isHTTP2(info httptrace.GotConnInfo) bool {
	if conn, ok := info.Conn.(*tls.Conn); ok {
		return conn.ConnectionState().NegotiatedProtocol == "h2"
	}
	return s.plan.version != 1
}

// outcome reports whether the send failed only because a connection was passed up, and
// whether the request may have left.
func (s *selection) outcome(err error) (again, mayHaveLeft bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	rejected := s.poisoned && err != nil && neterr.Of(err) == neterr.Invalid
	return err != nil && (s.closed || rejected), s.accepted || !s.offered || s.poisoned && !rejected
}
