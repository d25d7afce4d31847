package replay

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/rebound/rebound/internal/spool"
)

// closeGrace is how long a Read of the caller's body gets to return before the
// body is closed under it. Not every body allows that, but a pipe needs it.
const closeGrace = 50 * time.Millisecond

var errNotRecorded = errors.New("it outgrew the body buffer")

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
	most    int64   // the size at which the spool is given up
	window  *window // nil until the first reader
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
	b.mu.Lock()
	if b.window == nil {
		b.window = emptyWindow(0)
	}
	b.mu.Unlock()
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

func (b *recording) dropWindow() {
	b.window.free(b.spool.Memory)
	b.window = nil
}

// spoolWindow reports whether there was room for the window.
func (b *recording) spoolWindow() bool {
	n := int64(len(b.window.bytes))
	if b.start+n > b.most || !b.total.Take(n) {
		return false
	}
	if !b.spool.Append(b.window.bytes) {
		b.total.Return(n)
		return false
	}
	return true
}

// advance starts the pump, for a reader that has had everything so far.
func (b *recording) advance() {
	if b.window.full() {
		if !b.lost && !b.spoolWindow() {
			b.lost = true
			b.freeSpool()
		}
		b.start += int64(len(b.window.bytes))
		b.window = b.window.reset()
	}
	b.pumping = true
	go b.pump()
}

// pump fills the window. Readers get each piece as soon as it has arrived.
func (b *recording) pump() {
	b.mu.Lock()
	for w := b.window; !w.full() && b.err == nil && !b.closed; w = b.window {
		room := w.bytes[len(w.bytes):cap(w.bytes)]
		b.mu.Unlock()
		n, err := b.src.Read(room)
		if err == io.EOF { //nolint:errorlint // Only a bare EOF is a clean end.
			// A body may report only on Close that it is incomplete, as the output of
			// a command does. net/http then aborts the upload, and so must we.
			err = cmp.Or(b.closeStream(), err)
		}
		b.mu.Lock()
		w.bytes, b.err = w.bytes[:len(w.bytes)+n], err
		if w.full() && err == nil {
			b.window = w.tradeUp(b.start, b.spool.Memory)
		}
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
