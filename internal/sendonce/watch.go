package sendonce

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"

	"github.com/rebound/rebound/internal/neterr"
	"github.com/rebound/rebound/internal/respbody"
)

var (
	errStopped   = errors.New("the HTTP/2 connection could not take the request")
	errNotResent = fmt.Errorf("%w: the HTTP/2 server reset it or went away, and may have processed the request", neterr.ErrBroken)
)

// A watcher follows the connections of one send, and can stop it as it gets one. HTTP/2
// looks at the context before it writes a request's headers, so nothing then leaves.
type watcher struct {
	trace     httptrace.ClientTrace
	ctx       context.Context
	stop      context.CancelCauseFunc // nil if it only watches
	form      form
	authority string
	hasParent bool // that can end, and so keeps track of ctx
	knownHost bool

	asked, connected atomic.Bool

	// An unknown base may make requests of its own, or hide the version of its connections.
	// wrote is set by any request's headers, and wroteHTTP2 by those of this one.
	wrote, wroteHTTP2 atomic.Bool
}

// watch returns a watcher, and the request to send. wrapped says that the base is unknown.
func watch(req *http.Request, form form, mayStop, wrapped bool) (*watcher, *http.Request) {
	w := &watcher{ctx: req.Context(), form: form, hasParent: req.Context().Done() != nil, authority: cmp.Or(req.Host, req.URL.Host)}
	w.trace.GetConn, w.trace.GotConn = func(string) { w.asked.Store(true) }, w.gotConn
	if mayStop {
		w.ctx, w.stop = context.WithCancelCause(w.ctx)
	}
	if mayStop && wrapped {
		w.trace.WroteHeaderField = w.wroteField
	}
	return w, req.WithContext(httptrace.WithClientTrace(w.ctx, &w.trace))
}

func (w *watcher) wroteField(name string, values []string) {
	w.wrote.Store(true)
	if w.form != unrewindable && name == ":authority" && values[0] == w.authority {
		w.wroteHTTP2.Store(true)
	}
}

func (w *watcher) gotConn(info httptrace.GotConnInfo) {
	again := w.connected.Swap(true)
	switch {
	case w.stop == nil:
	case w.wroteHTTP2.Load():
		w.stop(errNotResent) // too late for another form, and net/http does not say why it resends
	case w.wrote.Load():
	case w.form == stoppedOnHTTP2 && isHTTP2(info):
		w.stop(errStopped)
	case w.form == unrewindable && again:
		w.stop(errStopped) // the first connection was full, and net/http has closed the body
	}
}

func isHTTP2(info httptrace.GotConnInfo) bool {
	conn, ok := info.Conn.(*tls.Conn)
	return ok && conn.ConnectionState().NegotiatedProtocol == "h2"
}

// finish takes what the base returned, and tells whether the request was never sent. w may
// be nil. No error proves that: net/http may deliver a request, resend it, and report
// the refusal of the second. Having asked for a connection and got none does.
func (w *watcher) finish(resp *http.Response, err error) (_ *http.Response, unsent bool, _ error) {
	if w == nil {
		return resp, false, err
	}
	unsent = err != nil && w.asked.Load() && !w.connected.Load()
	if w.stop == nil {
		return resp, unsent, err
	}
	switch cause := context.Cause(w.ctx); {
	case err == nil:
	case errors.Is(cause, errNotResent):
		err = errNotResent
	case errors.Is(cause, errStopped) && w.wrote.Load(): // a wrapper's own context let it through
		err = errNotResent
	case errors.Is(cause, errStopped):
		err = errStopped
	}
	// The context governs the body too, and only its parent has to be told when it is over.
	// A mock's first response is left as it is, at the price of one context that lingers.
	if err != nil || w.hasParent && (w.asked.Load() || w.knownHost) {
		respbody.OnDone(resp, func() { w.stop(nil) })
	}
	return resp, unsent, err
}
