// Package respbody ties work to the end of a response body, and fills in a response
// that was written by hand.
package respbody

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
)

// OnDone calls done once, when the body of resp has ended, failed or been
// closed; at once if resp is nil or has no body. An upgraded connection stays
// writable, and is done only when it is closed.
func OnDone(resp *http.Response, done func()) {
	if resp == nil || resp.Body == http.NoBody {
		done()
		return
	}
	if conn, ok := resp.Body.(io.ReadWriteCloser); ok && resp.StatusCode == http.StatusSwitchingProtocols {
		resp.Body = &upgraded{watched{body: conn, done: done}, conn}
		return
	}
	resp.Body = &watched{body: resp.Body, done: done}
}

// Discard closes the body of resp, which may be nil.
func Discard(resp *http.Response) {
	if resp != nil {
		_ = resp.Body.Close()
	}
}

// Complete fills in what a response written by hand usually lacks.
func Complete(resp *http.Response) {
	if resp.StatusCode == 0 {
		resp.StatusCode = http.StatusOK
	}
	if resp.Status == "" {
		resp.Status = fmt.Sprintf("%d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	if resp.Proto == "" {
		resp.Proto, resp.ProtoMajor, resp.ProtoMinor = "HTTP/1.1", 1, 1
	}
	if resp.Header == nil {
		resp.Header = http.Header{}
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	} else if resp.ContentLength == 0 && resp.Body != http.NoBody {
		resp.ContentLength = -1
	}
}

type watched struct {
	body  io.ReadCloser
	done  func()
	ended atomic.Bool
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.body.Read(p)
	if err != nil {
		w.end()
	}
	return n, err
}

func (w *watched) Close() error {
	defer w.end()
	return w.body.Close()
}

func (w *watched) end() {
	if w.ended.CompareAndSwap(false, true) {
		w.done()
	}
}

type upgraded struct {
	watched
	conn io.ReadWriter
}

func (u *upgraded) Read(p []byte) (int, error)  { return u.conn.Read(p) }
func (u *upgraded) Write(p []byte) (int, error) { return u.conn.Write(p) }

// CloseWrite lets httputil.ReverseProxy pass on a half-close.
func (u *upgraded) CloseWrite() error {
	if conn, ok := u.conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return http.ErrNotSupported
}
