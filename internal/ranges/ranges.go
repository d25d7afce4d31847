// Package ranges continues a response body that breaks. It knows which bytes a
// response stands for, asks for the rest of them, and checks each piece, so that the
// reader gets the exact bytes of one response or an error.
//
// With a strong validator, the server vouches that its pieces belong together. Without
// one, the whole is asked for again, and must begin with the bytes already delivered. The
// reader then has the body of the last response from its first byte to its last.
package ranges

import (
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/rebound/rebound/internal/neterr"
	"github.com/rebound/rebound/internal/readahead"
	"github.com/rebound/rebound/internal/timing"
)

// maxHashed bounds the work of hashing a body, and of fetching it a second time.
const maxHashed = 64 << 20

// A Body is a response body that outlives its connection. Nearly every GET has one, so
// what only a break needs is in [recovery].
type Body struct {
	origin Origin
	req    *http.Request
	resp   *http.Response // the caller's
	err    error

	mu       sync.Mutex // Close may interrupt Read
	piece    io.ReadCloser
	closed   bool
	recovery *recovery    // nil until the first break
	sum      *runningHash // of all that was delivered, while rep.hashed; nil until needed

	rep    representation
	offset int64         // in the representation, of the next byte to deliver
	waited time.Duration // in Read, if that is to tell a live stream
}

// Wrap gives resp, the answer to req, a [Body] if it could go on after a break, and reports
// whether it could.
func Wrap(req *http.Request, resp *http.Response, origin Origin) bool {
	var rep representation
	if !rep.describe(req, resp) {
		return false
	}
	resp.Body = &Body{origin: origin, req: req, resp: resp, piece: resp.Body, rep: rep, offset: rep.start}
	return true
}

func (b *Body) Read(p []byte) (int, error) {
	for b.err == nil {
		n, err := b.readAndTime(p)
		if b.offset += int64(n); n > 0 && b.recovery != nil && b.recovery.stalled {
			b.recovery.stalled = false
			b.recovery.retrier.Progress()
		}
		ended := err == io.EOF //nolint:errorlint // Only a bare EOF is a clean end.
		whole := ended && b.isEnd()
		if b.rep.hashed && n > 0 && !whole {
			b.hash(p[:n])
		}
		switch {
		case err == nil:
			return n, nil
		case whole, b.offset == b.rep.end && isConnectionLoss(err):
			b.err = io.EOF
			b.passTrailers()
			return n, io.EOF
		case b.offset == b.rep.end:
			b.err = err // a verdict on what was delivered, which more bytes cannot change
			return n, err
		case ended:
			err = io.ErrUnexpectedEOF
		case b.rep.validator == "" && (!b.rep.hashed || !isConnectionLoss(err)):
			return n, b.lose(err)
		}
		if n > 0 { // deliver these bytes before any wait
			b.replacePiece(brokenBody{err})
			return n, nil
		}
		b.err = b.resume(err)
	}
	return 0, b.err
}

// readAndTime stops the hashing of a body with no length that proves too long, or a live stream.
func (b *Body) readAndTime(p []byte) (int, error) {
	if !b.rep.hashed || b.rep.length >= 0 {
		return b.readPiece(p)
	}
	began := timing.Now()
	n, err := b.readPiece(p)
	b.waited += timing.Now() - began
	size := b.offset + int64(n) - b.rep.start
	b.rep.hashed = size <= maxHashed && !readahead.Trickles(size, b.waited)
	return n, err
}

func (b *Body) readPiece(p []byte) (int, error) {
	if b.recovery == nil || b.rep.end < 0 {
		return b.piece.Read(p)
	}
	if b.offset >= b.rep.end {
		_, _ = io.CopyN(io.Discard, b.piece, 1) // brings the trailers, if the piece ends here
		return 0, io.EOF                        // a server that ignores Range would go on
	}
	return b.piece.Read(p[:min(int64(len(p)), b.rep.end-b.offset)])
}

// isEnd reports whether the clean end of a piece is that of the download.
func (b *Body) isEnd() bool {
	if b.recovery == nil && b.rep.length >= 0 {
		return true // net/http never ends a body short, so a base has rewritten it
	}
	return b.offset == b.rep.end || b.rep.end < 0
}

func isConnectionLoss(err error) bool {
	kind := neterr.Of(err)
	return kind == neterr.HungUp || kind == neterr.Broken || kind == neterr.Garbled || kind == neterr.Timeout
}

func (b *Body) passTrailers() {
	if b.recovery != nil && len(b.recovery.latest.Trailer) > 0 {
		b.resp.Trailer = b.recovery.latest.Trailer
	}
}

// lose ends the body with an error from which there is no recovery.
func (b *Body) lose(err error) error {
	b.mu.Lock()
	closed := b.closed
	b.mu.Unlock()
	if b.err = err; !closed {
		b.origin.Lost(b.req, err)
	}
	return err
}

// replacePiece closes the current piece, and reports whether b is still open.
func (b *Body) replacePiece(next io.ReadCloser) bool {
	b.mu.Lock()
	over, closed := next, b.closed
	if !closed {
		over, b.piece = b.piece, next
	}
	b.mu.Unlock()
	_ = over.Close()
	return !closed
}

// Close also ends a Read that is waiting to retry.
func (b *Body) Close() error {
	b.mu.Lock()
	piece := b.piece
	if b.closed = true; b.recovery != nil {
		defer b.recovery.cancel()
	}
	if b.sum != nil {
		spareHashes.Put(b.sum)
		b.sum = nil
	}
	b.mu.Unlock()
	return piece.Close()
}

type brokenBody struct{ err error }

func (b brokenBody) Read([]byte) (int, error) { return 0, b.err }
func (brokenBody) Close() error               { return nil }
