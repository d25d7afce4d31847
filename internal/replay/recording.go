package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/rebound/rebound/internal/spool"
)

// closeGrace is how long a Read of the caller's body gets to return before the
// body is closed under it. Not every body allows that, but a pipe needs it.
const closeGrace = 50 * time.Millisecond

var errNotRecorded = errors.New("it outgrew the body buffer")

// A window grows through these sizes, so that a short body holds little while its
// call waits, and only a long one needs the spool.
var (
	windowSizes = [...]int{spool.Uncounted, 32 << 10, 128 << 10}
	windowPools [len(windowSizes)]sync.Pool // of *[]byte
)

// A recording records a stream while it is being sent. The body so far is what
// is in the spool, followed by the window.
//
// The stream is read by a goroutine of its own, the pump. net/http cannot end an
// attempt while a Read of its body blocks, and the one way to interrupt a Read of
// the stream is to close it, which would leave nothing to retry with.
type recording struct {
	src       io.ReadCloser
	closeOnce sync.Once

	mu      sync.Mutex
	changed sync.Cond
	spool   spool.Spool
	total   spool.Limit
	most    int64 // the size at which the spool is given up
	window  []byte
	pooled  *[]byte // the memory of the window
	grown   int     // how many of windowSizes it has had
	start   int64   // the offset of the window in the body
	err     error   // what the stream ended with
	lost    bool    // bytes before the window are gone
	pumping bool
	closed  bool
}

func newRecording(src io.ReadCloser, limits Limits, most int64) *recording {
	b := &recording{src: src, spool: spool.Spool{InMemory: limits.InMemory, Memory: limits.Memory}, total: limits.Total, most: most}
	b.changed.L = &b.mu
	return b
}

func (b *recording) replayable() bool { return b.whyNot() == nil }

func (b *recording) whyNot() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.lost:
		return errNotRecorded
	case b.err != io.EOF: //nolint:errorlint // Only a bare EOF is a clean end.
		return b.err
	}
	return nil
}

func (b *recording) open(ctx context.Context) (io.ReadCloser, error) {
	if err := b.whyNot(); err != nil {
		return nil, err
	}
	r := &playback{recording: b, ctx: ctx}
	if ctx.Done() != nil {
		r.unwatch = context.AfterFunc(ctx, r.interrupt)
	}
	return r, nil
}

// stop says that there will be no more readers.
func (b *recording) stop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.most = 0
}

func (b *recording) close() {
	b.mu.Lock()
	b.closed = true
	b.freeSpool()
	pumping := b.pumping
	if !pumping {
		b.dropWindow()
	}
	b.changed.Broadcast()
	b.mu.Unlock()
	if pumping {
		time.AfterFunc(closeGrace, func() { _ = b.closeStream() })
	} else {
		_ = b.closeStream()
	}
}

func (b *recording) closeStream() (err error) {
	b.closeOnce.Do(func() { err = b.src.Close() })
	return err
}

// streaming reports whether more of the body may yet come.
func (b *recording) streaming() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.err == nil
}

func (b *recording) freeSpool() {
	b.total.Return(b.spool.Size())
	b.spool.Free()
}

// counted is how much of a window of this size counts against the limit on memory.
func counted(size int) int64 {
	if size <= spool.Uncounted {
		return 0
	}
	return int64(size)
}

func (b *recording) dropWindow() {
	if b.pooled != nil {
		b.spool.Memory.Return(counted(cap(b.window)))
		windowPools[b.grown-1].Put(b.pooled)
	}
	b.window, b.pooled = nil, nil
}

// growWindow reports whether there is a larger size, and the memory for it.
func (b *recording) growWindow() bool {
	if b.grown == len(windowSizes) || b.grown > 0 && !b.spool.Memory.Take(counted(windowSizes[b.grown])) {
		return false
	}
	larger, ok := windowPools[b.grown].Get().(*[]byte)
	if !ok {
		larger = new(make([]byte, 0, windowSizes[b.grown]))
	}
	window := append(*larger, b.window...)
	b.dropWindow()
	b.window, b.pooled = window, larger
	b.grown++
	return true
}

// spoolWindow reports whether there was room for the window.
func (b *recording) spoolWindow() bool {
	n := int64(len(b.window))
	if b.start+n > b.most || !b.total.Take(n) {
		return false
	}
	if !b.spool.Append(b.window) {
		b.total.Return(n)
		return false
	}
	return true
}

// advance starts the pump, for a reader that has had everything so far.
func (b *recording) advance() {
	if !b.growWindow() {
		if !b.lost && !b.spoolWindow() {
			b.lost = true
			b.freeSpool()
		}
		b.start += int64(len(b.window))
		b.window = b.window[:0]
	}
	b.pumping = true
	go b.pump()
}

// pump fills the window. Readers get each piece as soon as it has arrived.
func (b *recording) pump() {
	b.mu.Lock()
	for len(b.window) < cap(b.window) && b.err == nil && !b.closed {
		room := b.window[len(b.window):cap(b.window)]
		b.mu.Unlock()
		n, err := b.src.Read(room)
		if err == io.EOF { //nolint:errorlint // Only a bare EOF is a clean end.
			// A body may report only on Close that it is incomplete, as the output of
			// a command does. net/http then aborts the upload, and so must we.
			err = cmp.Or(b.closeStream(), err)
		}
		b.mu.Lock()
		b.window, b.err = b.window[:len(b.window)+n], err
		b.changed.Broadcast()
	}
	b.pumping = false
	closed := b.closed
	if closed {
		b.dropWindow()
	}
	b.mu.Unlock()
	if closed {
		_ = b.closeStream()
	}
}

// A playback is one attempt's way through a recording.
type playback struct {
	recording *recording
	ctx       context.Context
	unwatch   func() bool
	offset    int64
	over      bool
}

func (r *playback) Read(p []byte) (n int, err error) {
	b := r.recording
	b.mu.Lock()
	defer b.mu.Unlock()
	defer func() { r.offset += int64(n) }()
	for {
		switch {
		case r.over || b.closed:
			return 0, r.whyOver()
		case r.offset < b.start && b.lost:
			return 0, errNotRecorded
		case r.offset < b.start:
			return b.spool.ReadFromOffset(p, r.offset)
		case r.offset < b.start+int64(len(b.window)):
			rest := b.window[r.offset-b.start:]
			if n = copy(p, rest); n == len(rest) && b.err == io.EOF { //nolint:errorlint // Only a bare EOF is a clean end.
				return n, io.EOF
			}
			return n, nil
		case b.err != nil:
			return 0, b.err
		case !b.pumping:
			b.advance()
		}
		b.changed.Wait()
	}
}

// whyOver keeps the caller's cancellation, since net/http may report the body's error
// in place of its own. HTTP/1 would have given the cause, and HTTP/2 the context's error.
func (r *playback) whyOver() error {
	switch err, cause := r.ctx.Err(), context.Cause(r.ctx); {
	case err == nil:
		return errAttemptOver
	case errors.Is(cause, err):
		return cause
	default:
		return fmt.Errorf("%w: %w", err, cause)
	}
}

func (r *playback) interrupt() {
	r.recording.mu.Lock()
	defer r.recording.mu.Unlock()
	r.over = true
	r.recording.changed.Broadcast()
}

func (r *playback) Close() error {
	if r.unwatch != nil {
		r.unwatch()
	}
	r.interrupt()
	return nil
}
