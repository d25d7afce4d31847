package readahead

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rebound/rebound/internal/spool"
)

var errLetGo = errors.New("rebound: the rest of this failed response was not kept while the call went on")

// A body is a response body whose start has been read into a spool. A goroutine,
// the pump, does the reading. One that stalls is left running, so that giving up
// on it loses nothing.
type body struct {
	resp      http.Response  // whose body this is
	origin    *http.Response // whose body is src
	src       io.ReadCloser
	srcClosed atomic.Bool
	earlier   *body // of the same response, somewhere inside src

	mu       sync.Mutex
	changed  sync.Cond
	kept     spool.Spool
	overflow []byte // follows kept, if the disk had no room; nothing more is then read ahead
	size     int64  // of both
	offset   int64  // of the next byte for Read
	err      error  // what src ended with
	reserved int64  // memory counted for what is still on the connection
	want     int64  // the size at which the pump stops
	pumping  bool
	expired  bool // the patience of fill has run out
	closed   bool
}

// fill reads until n bytes are kept, the body has ended or patience has run out.
// It returns what the body ended with, if it has.
func (b *body) fill(n int64, patience time.Duration) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.size >= n || b.err != nil || patience <= 0 {
		return b.err
	}
	b.want, b.expired = n, false
	if !b.pumping {
		b.pumping = true
		go b.pump()
	}
	defer time.AfterFunc(patience, b.expire).Stop()
	for b.pumping && b.size < n && !b.expired {
		b.changed.Wait()
	}
	b.want = 0
	return b.err
}

// progress returns how much is kept, and what the body ended with, if it has.
func (b *body) progress() (int64, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.size, b.err
}

func (b *body) expire() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.expired = true
	b.changed.Broadcast()
}

var pieces = sync.Pool{New: func() any { return new([16 << 10]byte) }}

func (b *body) pump() {
	piece, _ := pieces.Get().(*[16 << 10]byte)
	defer pieces.Put(piece)
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.size < b.want && b.err == nil && b.overflow == nil && !b.closed {
		room := piece[:min(int64(len(piece)), max(b.want-b.size, spool.Uncounted))]
		b.mu.Unlock()
		n, err := b.src.Read(room)
		if err != nil {
			_ = b.closeSource() // frees the connection
		}
		b.mu.Lock()
		if b.err != nil || b.closed { // let go meanwhile
			break
		}
		if !b.kept.Append(room[:n]) {
			b.overflow = append([]byte{}, room[:n]...)
		}
		b.size, b.err = b.size+int64(n), err
		b.changed.Broadcast()
	}
	b.pumping = false
	b.changed.Broadcast()
}

// readKept reads from offset, which is less than b.size. The caller holds b.mu.
func (b *body) readKept(p []byte, offset int64) (int, error) {
	if past := offset - b.kept.Size(); past >= 0 {
		return copy(p, b.overflow[past:]), nil
	}
	return b.kept.ReadFromOffset(p, offset)
}

func (b *body) Read(p []byte) (n int, err error) {
	b.mu.Lock()
	for b.pumping && b.offset == b.size && b.err == nil && !b.closed {
		b.changed.Wait()
	}
	switch {
	case b.closed:
		b.mu.Unlock()
		return 0, http.ErrBodyReadAfterClose
	case b.offset < b.size:
		defer b.mu.Unlock()
		n, err = b.readKept(p, b.offset)
		b.offset += int64(n)
		return n, err
	}
	b.free()
	err = b.err
	b.mu.Unlock()
	if err == nil {
		n, err = b.src.Read(p)
	}
	if err == io.EOF { //nolint:errorlint // Only a bare EOF is a clean end.
		b.resp.Trailer = b.origin.Trailer
	}
	return n, err
}

func (b *body) Close() error {
	b.mu.Lock()
	b.closed = true
	b.free()
	b.changed.Broadcast()
	b.mu.Unlock()
	return b.closeSource()
}

// free drops what was kept. The caller holds b.mu.
func (b *body) free() {
	b.kept.Free()
	b.unreserve()
	b.overflow, b.size, b.offset = nil, 0, 0
}

func (b *body) closeSource() error {
	if b.srcClosed.Swap(true) {
		return nil
	}
	return b.src.Close()
}

// letGo closes the source, and keeps what has been read.
func (b *body) letGo() {
	b.mu.Lock()
	if b.err == nil {
		b.err = errLetGo
	}
	b.unreserve()
	b.changed.Broadcast()
	b.mu.Unlock()
	_ = b.closeSource()
}

func (b *body) reserve(n int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.reserved == 0 && b.kept.Memory.Take(n) {
		b.reserved = n
	}
	return b.reserved == n
}

// unreserve needs b.mu to be held.
func (b *body) unreserve() {
	b.kept.Memory.Return(b.reserved)
	b.reserved = 0
}

func (b *body) stopCounting() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.kept.StopCounting()
	b.unreserve()
}
