package replay

import (
	"context"
	"errors"
	"fmt"
	"io"
)

// A playback is one attempt's way through a recording.
type playback struct {
	recording *recording
	ctx       context.Context
	unwatch   func() bool
	offset    int64
	over      bool

	borrowed *window // that the latest piece from borrow lies in
	spare    []byte  // for a piece from the spool
}

func (r *playback) Read(p []byte) (n int, err error) {
	b := r.recording
	b.mu.Lock()
	defer b.mu.Unlock()
	switch err := r.await(); {
	case err != nil:
		return 0, err
	case r.offset < b.start:
		return r.readSpool(p)
	}
	piece, err := r.takeFromWindow(len(p))
	return copy(p, piece), err
}

// borrow is Read with no copy, of as much as is at hand. The bytes last until giveBack.
func (r *playback) borrow() ([]byte, error) {
	b := r.recording
	b.mu.Lock()
	defer b.mu.Unlock()
	switch err := r.await(); {
	case err != nil:
		return nil, err
	case r.offset < b.start:
		if r.spare == nil {
			r.spare = make([]byte, 32<<10)
		}
		n, err := r.readSpool(r.spare)
		return r.spare[:n], err
	}
	r.borrowed = b.window
	r.borrowed.lent++
	return r.takeFromWindow(len(b.window.bytes))
}

func (r *playback) giveBack() {
	if r.borrowed != nil {
		r.recording.mu.Lock()
		defer r.recording.mu.Unlock()
		r.borrowed.lent--
		r.borrowed = nil
	}
}

// await returns when the next byte is at hand, or with the reason that it never will be.
// Like the next two methods, it needs the recording to be locked.
func (r *playback) await() error {
	for b := r.recording; ; b.changed.Wait() {
		switch {
		case r.over || b.closed:
			return r.whyOver()
		case r.offset < b.start && b.lost:
			return errNotRecorded
		case r.offset < b.start+int64(len(b.window.bytes)):
			return nil
		case b.err != nil:
			return b.err
		case !b.pumping:
			b.advance()
		}
	}
}

func (r *playback) readSpool(p []byte) (int, error) {
	n, err := r.recording.spool.ReadFromOffset(p, r.offset)
	r.offset += int64(n)
	return n, err
}

// takeFromWindow returns up to n bytes, and EOF with the last of the body.
func (r *playback) takeFromWindow(n int) ([]byte, error) {
	b := r.recording
	rest := b.window.bytes[r.offset-b.start:]
	n = min(n, len(rest))
	if r.offset += int64(n); n == len(rest) && b.err == io.EOF { //nolint:errorlint // Only a bare EOF is a clean end.
		return rest, io.EOF
	}
	return rest[:n], nil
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
