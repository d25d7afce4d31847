// Package watchdog enforces the timeouts of one attempt, by cancelling its context.
package watchdog

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"time"

	"github.com/rebound/rebound/internal/respbody"
	"github.com/rebound/rebound/internal/timing"
)

// Timeouts are the limits on one attempt. Zero is no limit.
type Timeouts struct {
	Connect time.Duration // until it has a connection
	Attempt time.Duration // until the response headers
	Read    time.Duration // of silence during one Read of the response body
}

// An Error is a timeout that has expired. It looks like those of net/http to every
// usual test.
type Error string

const (
	errAttemptTimeout Error = "timeout awaiting response headers"
	errConnectTimeout Error = "timeout awaiting a connection"
	errReadTimeout    Error = "timeout awaiting more of the response body"
)

func (e Error) Error() string { return string(e) }

// Timeout is always true.
func (Error) Timeout() bool { return true }

// Temporary is always true. It makes an Error a net.Error.
func (Error) Temporary() bool { return true }

// Is matches context.DeadlineExceeded.
func (Error) Is(target error) bool { return target == context.DeadlineExceeded }

// A Watch follows one attempt, from Start to Finish or End, and then its response
// body. A nil Watch has no timeouts to enforce.
type Watch struct {
	timeouts Timeouts
	ctx      context.Context
	cancel   context.CancelCauseFunc

	connect, headers, silence *time.Timer

	body    io.ReadCloser // of the response
	uploads bool          // the request has a body, which may outlast that of the response
}

// New returns a watch, and the context that the attempt must have. No time counts yet.
func New(ctx context.Context, timeouts Timeouts) (*Watch, context.Context) {
	if timeouts == (Timeouts{}) {
		return nil, ctx
	}
	w := &Watch{timeouts: timeouts}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	return w, w.ctx
}

// Start starts the clocks, and returns the request to send. It comes after the hooks,
// so that their own requests do not pass for this one.
func (w *Watch) Start(req *http.Request) *http.Request {
	if w == nil {
		return req
	}
	w.uploads = req.Body != nil && req.Body != http.NoBody
	if d := w.timeouts.Attempt; d > 0 {
		w.headers = w.after(d, errAttemptTimeout)
	}
	if w.timeouts.Connect == 0 {
		return req
	}
	w.connect = w.after(timing.Forever, errConnectTimeout)
	return req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { w.connect.Reset(w.timeouts.Connect) },
		GotConn: func(httptrace.GotConnInfo) { w.connect.Stop() },
	}))
}

func (w *Watch) after(d time.Duration, cause Error) *time.Timer {
	return time.AfterFunc(d, func() { w.cancel(cause) })
}

// Finish takes what the base transport returned, and returns the result of the attempt.
func (w *Watch) Finish(resp *http.Response, err error) (*http.Response, error) {
	if w == nil {
		return resp, err
	}
	timing.Stop(w.connect)
	if !timing.Stop(w.headers) && err == nil {
		respbody.Discard(resp) // too late: its body is being cancelled
		w.cancel(errAttemptTimeout)
		err = errAttemptTimeout
	}
	if err != nil {
		defer w.End()
		return nil, w.explain(err)
	}

	// The context governs the body too, so it must last as long.
	if resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		respbody.OnDone(resp, w.End)
		return resp, nil
	}
	if w.timeouts.Read > 0 {
		w.silence = w.after(timing.Forever, errReadTimeout)
	}
	w.body, resp.Body = resp.Body, watchedBody{w}
	return resp, nil
}

// explain names the timeout behind err. HTTP/2 reports only "context canceled".
func (w *Watch) explain(err error) error {
	if timeout, ok := errors.AsType[Error](context.Cause(w.ctx)); ok {
		return timeout
	}
	return err
}

// End frees what w holds. Finish sees to that; End is for an attempt that is not sent.
func (w *Watch) End() {
	if w != nil {
		timing.Stop(w.connect)
		timing.Stop(w.silence)
		w.cancel(nil)
	}
}

type watchedBody struct{ *Watch }

func (b watchedBody) Read(p []byte) (int, error) {
	if b.silence != nil {
		b.silence.Reset(b.timeouts.Read)
		defer b.silence.Stop()
	}
	n, err := b.body.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // Only a bare EOF is a clean end.
		err = b.explain(err)
	}
	if err != nil && !b.uploads {
		b.End()
	}
	return n, err
}

func (b watchedBody) Close() error {
	defer b.End()
	return b.body.Close()
}
