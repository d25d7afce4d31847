// Package ranges continues a response body that breaks. It knows which bytes a
// response stands for, asks for the rest of them, and checks each piece, so that the
// reader gets exactly those bytes or an error.
package ranges

import (
	"context"
	"io"
	"net/http"
	"sync"

	"github.com/rebound/rebound/internal/neterr"
)

// A Retrier sends the requests for the rest of a [Body].
type Retrier interface {
	// Begin starts the retries of req afresh. It comes at the first break, and at each
	// break that follows some progress.
	Begin(req *http.Request)

	// Progress comes with the first new bytes after a break.
	Progress()

	// Retry takes broke for a failed attempt. It returns the response that a later
	// attempt got and check accepted, or the error that the reader is to get.
	Retry(broke error, check func(*http.Response) error) (*http.Response, error)
}

// Resumable reports whether the body of resp, the answer to req, is one for
// [Body.Wrap]: a GET's, with a validator that names exactly its bytes.
func Resumable(req *http.Request, resp *http.Response) (validator string, ok bool) {
	if len(resp.Header) == 0 || req.Method != http.MethodGet && req.Method != "" || req.Header == nil ||
		resp.Body == http.NoBody || req.Body != nil && req.Body != http.NoBody {
		return "", false
	}
	validator = strongValidator(resp.Header)
	_, nested := resp.Body.(*Body)
	return validator, validator != "" && !nested
}

// A Body is a response body that outlives its connection.
type Body struct {
	retrier Retrier
	req     *http.Request
	resp    *http.Response // the caller's
	rep     representation

	offset  int64          // in the representation, of the next byte to deliver
	skip    int64          // bytes at the start of the piece that were delivered before
	latest  *http.Response // of the piece, if it is not the first
	stalled bool           // there has been no progress since the last break
	err     error

	mu     sync.Mutex // Close may interrupt Read
	piece  io.ReadCloser
	cancel context.CancelFunc // of the retries
	closed bool
}

// Wrap makes d the body of resp, unless resp does not say which bytes it holds.
func (d *Body) Wrap(req *http.Request, resp *http.Response, validator string, retrier Retrier) (ok bool) {
	d.retrier, d.req, d.resp, d.piece = retrier, req, resp, resp.Body
	if d.offset, ok = d.rep.describe(resp, validator); ok {
		resp.Body = d
	}
	return ok
}

func (d *Body) Read(p []byte) (int, error) {
	for d.err == nil {
		n, err := d.readPiece(p)
		if d.offset += int64(n); n > 0 && d.stalled {
			d.stalled = false
			d.retrier.Progress()
		}
		ended := err == io.EOF //nolint:errorlint // Only a bare EOF is a clean end.
		switch {
		case err == nil:
			return n, nil
		case ended && d.isEnd(), d.offset == d.rep.end && isConnectionLoss(err):
			d.err = io.EOF
			d.passTrailers()
			return n, io.EOF
		case d.offset == d.rep.end:
			d.err = err // a verdict on what was delivered, which more bytes cannot change
			return n, err
		case n > 0:
			// Deliver these bytes before any wait.
			d.replacePiece(brokenBody{err})
			return n, nil
		case ended:
			err = io.ErrUnexpectedEOF
		}
		d.err = d.resume(err)
	}
	return 0, d.err
}

// isEnd reports whether the clean end of a piece is that of the download.
func (d *Body) isEnd() bool {
	if d.latest == nil && d.resp.ContentLength >= 0 {
		return true // net/http never ends a body short, so a base has rewritten it
	}
	return d.offset == d.rep.end || d.rep.end < 0 && d.skip == 0
}

func isConnectionLoss(err error) bool {
	kind := neterr.Of(err)
	return kind == neterr.HungUp || kind == neterr.Broken || kind == neterr.Garbled || kind == neterr.Timeout
}

func (d *Body) readPiece(p []byte) (int, error) {
	if d.latest == nil {
		return d.piece.Read(p)
	}
	if d.skip > 0 {
		n, err := io.CopyN(io.Discard, d.piece, d.skip)
		if d.skip -= n; err != nil {
			return 0, err
		}
	}
	if d.rep.end >= 0 && d.offset == d.rep.end {
		_, _ = io.CopyN(io.Discard, d.piece, 1) // brings the trailers, if the piece ends here
		return 0, io.EOF                        // a server that ignores Range would go on
	}
	if d.rep.end >= 0 {
		p = p[:min(int64(len(p)), d.rep.end-d.offset)]
	}
	return d.piece.Read(p)
}

func (d *Body) passTrailers() {
	if d.latest != nil && len(d.latest.Trailer) > 0 {
		d.resp.Trailer = d.latest.Trailer
	}
}

// resume gets the next piece after a break, or returns why it cannot.
func (d *Body) resume(broke error) error {
	if !d.replacePiece(brokenBody{broke}) || !d.stalled && !d.begin() {
		return broke
	}
	var from int64
	resp, err := d.retrier.Retry(broke, func(resp *http.Response) (err error) {
		from, err = d.rep.locate(resp, d.offset)
		return err
	})
	if err != nil {
		return err
	}
	d.latest, d.skip = resp, d.offset-from
	if d.rep.end < 0 {
		d.rep.end = d.rep.size
	}
	if !d.replacePiece(resp.Body) {
		return http.ErrBodyReadAfterClose
	}
	return nil
}

// begin starts the retries for the bytes from d.offset on, unless d is closed.
func (d *Body) begin() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return false
	}
	if d.cancel != nil {
		d.cancel()
	}
	var ctx context.Context
	ctx, d.cancel = context.WithCancel(d.req.Context())
	req := d.req.Clone(ctx)
	d.rep.ask(req.Header, d.offset)
	d.retrier.Begin(req)
	d.stalled = true
	return true
}

// replacePiece closes the current piece, and reports whether d is still open.
func (d *Body) replacePiece(next io.ReadCloser) bool {
	d.mu.Lock()
	over, closed := next, d.closed
	if !closed {
		over, d.piece = d.piece, next
	}
	d.mu.Unlock()
	_ = over.Close()
	return !closed
}

// Close also ends a Read that is waiting to retry.
func (d *Body) Close() error {
	d.mu.Lock()
	piece, cancel := d.piece, d.cancel
	d.closed = true
	d.mu.Unlock()
	if cancel != nil {
		defer cancel()
	}
	return piece.Close()
}

type brokenBody struct{ err error }

func (b brokenBody) Read([]byte) (int, error) { return 0, b.err }
func (brokenBody) Close() error               { return nil }
