package replay

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"sync/atomic"
	"syscall"
	"time"
)

// A reader is one pass through a body, as net/http or a hook gets it.
type reader struct {
	owner   *Body
	ctx     context.Context // of its attempt
	src     io.ReadCloser
	number  int // of its attempt
	trailer http.Header

	touched, ended, closed atomic.Bool
	err                    atomic.Pointer[error]  // that src failed with
	waiting                stopwatch              // for src
	successor              atomic.Pointer[reader] // that took its place in the same attempt
}

func (r *reader) Read(p []byte) (int, error) {
	if err := r.checkOpen(); err != nil {
		return 0, err
	}
	r.waiting.start()
	n, err := r.src.Read(p)
	r.waiting.stop()
	r.noteEnd(err)
	return n, err
}

// checkOpen comes before each use of the source.
func (r *reader) checkOpen() error {
	if r.ended.Load() {
		return io.EOF // net/http reads once more, and the source may be gone
	}
	if r.closed.Load() {
		return errAttemptOver // never EOF: a server would take the part for the whole
	}
	r.touched.Store(true)
	return nil
}

// noteEnd takes the error of the source, which may be nil.
func (r *reader) noteEnd(err error) {
	switch {
	case err == io.EOF: //nolint:errorlint // Only a bare EOF is a clean end.
		if r.trailer != nil {
			maps.Copy(r.trailer, r.owner.trailer)
		}
		r.ended.Store(true)
		r.owner.done(r)
	case err != nil && !r.closed.Load() && !errors.Is(err, errAttemptOver) && !r.interrupted():
		r.err.Store(new(err))
	}
}

func (r *reader) Close() error {
	if !r.closed.CompareAndSwap(false, true) {
		return nil
	}
	defer r.owner.done(r)
	return r.src.Close()
}

// discard closes r, which may be nil.
func (r *reader) discard() {
	if r != nil {
		_ = r.Close()
	}
}

// abandon closes r for a base that never will, as mocks do not. net/http gives an
// upload 50 ms more once its response is over, so one under way gets longer.
func (r *reader) abandon() {
	if !r.touched.Load() {
		r.discard()
	} else if !r.closed.Load() {
		time.AfterFunc(2*closeGrace, r.discard)
	}
}

// interrupted reports whether the attempt was ended from outside the body.
func (r *reader) interrupted() bool { return r.ctx.Err() != nil }

func (r *reader) used() bool { return r.touched.Load() || r.closed.Load() }

// is reports whether body is r. Comparing the two directly could panic.
func (r *reader) is(body io.ReadCloser) bool {
	other, _ := body.(*reader)
	return r != nil && other == r
}

// withShortcut returns r with the method by which net/http can send it faster, if any.
func (r *reader) withShortcut() io.ReadCloser {
	switch src := r.src.(type) {
	case syscall.Conn:
		return sendfileReader{r, src}
	case *playback:
		return streamReader{r}
	}
	return r
}

// sendfileReader lets net/http hand a file to the kernel.
type sendfileReader struct {
	*reader
	conn syscall.Conn
}

func (r sendfileReader) SyscallConn() (syscall.RawConn, error) {
	r.touched.Store(true)
	return r.conn.SyscallConn()
}

// streamReader lets HTTP/1 send all that a recording has at hand as one chunk. Each chunk
// costs three system calls, and with Read alone it has at most 32 KiB.
type streamReader struct{ *reader }

func (r streamReader) WriteTo(w io.Writer) (total int64, err error) {
	for err == nil {
		var n int
		n, err = r.writePiece(w)
		total += int64(n)
	}
	if err == io.EOF && r.ended.Load() { //nolint:errorlint // Only a bare EOF is a clean end.
		err = nil
	}
	return total, err
}

func (r streamReader) writePiece(w io.Writer) (n int, err error) {
	if err := r.checkOpen(); err != nil {
		return 0, err
	}
	src, _ := r.src.(*playback)
	r.waiting.start()
	piece, readErr := src.borrow()
	r.waiting.stop()
	defer src.giveBack()
	if len(piece) > 0 {
		if n, err = w.Write(piece); err != nil || n < len(piece) {
			return n, cmp.Or(err, io.ErrShortWrite)
		}
	}
	r.noteEnd(readErr) // only now, since the last piece may take long to write
	return n, readErr
}

// An earlyAnswer is a response body that came while its request's was still being sent.
type earlyAnswer struct {
	io.ReadCloser
	upload *reader
}

// Read keeps the caller's cancellation. That ends the upload too, and HTTP/1 may close
// the connection over it before it has noticed the context.
func (b *earlyAnswer) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, net.ErrClosed) && b.upload.interrupted() {
		err = context.Cause(b.upload.ctx)
	}
	return n, err
}

func (b *earlyAnswer) Close() error {
	defer b.upload.abandon()
	return b.ReadCloser.Close()
}
