package gateway

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rebound/rebound/internal/proxypool"
	"github.com/rebound/rebound/internal/timing"
)

// linger is how long the server may go on reading a body that nobody wants, so
// that the client sees the response and not a reset.
const linger = time.Second

// briefAnswer is the time that an early answer has before its client is watched. A client
// may shut its sending side over an error, which looks like a hang-up, and still read it.
const briefAnswer = 250 * time.Millisecond

// briefWait is how long a request waits for a small body, to be sent on together with it.
const briefWait = 5 * time.Millisecond

// A clientBody is a request body that must keep arriving. Only the time spent
// waiting for it counts, so a slow endpoint never makes a client look slow.
type clientBody struct {
	src     io.Reader
	control *http.ResponseController
	timeout time.Duration
	ask     func() // tells a client that waits for leave to send it

	whole []byte // the body, if readAhead got all of it

	flowing  atomic.Bool // a Read has returned, so the client waits no more
	complete atomic.Bool
	failure  atomic.Pointer[error]

	reading sync.Mutex
	ahead   []byte // what readAhead got, and Read has yet to give

	mu    sync.Mutex // control is not to be used once the handler has returned
	ended bool
	due   time.Time // the deadline of the Read under way, if any

	closed, answered bool
	watch            *time.Timer
}

func (b *clientBody) Read(p []byte) (int, error) {
	b.reading.Lock()
	defer b.reading.Unlock()
	switch failure := b.failure.Load(); {
	case len(b.ahead) > 0:
		n := copy(p, b.ahead)
		b.ahead = b.ahead[n:]
		return n, nil
	case failure != nil:
		return 0, *failure
	case b.complete.Load():
		return 0, io.EOF // a deadline now would hit the server's watch for a hang-up
	case !b.flowing.Load():
		b.ask()
	}
	return b.receive(p)
}

// receive reads from the client, under the timeout. The caller holds b.reading.
func (b *clientBody) receive(p []byte) (int, error) {
	if !b.setDeadline(time.Now().Add(b.timeout)) {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.src.Read(p)
	b.flowing.Store(true)
	if err != nil && err != io.EOF {
		b.failure.Store(new(err)) // while the deadline still stands, for err to see
	}
	b.setDeadline(time.Time{})
	if err == io.EOF {
		b.complete.Store(true)
	}
	return n, err
}

// readAhead takes a small body in hand if it comes at once and in one piece. net/http then
// sends it in one packet with the headers, and nothing has to be recorded for a retry.
//
// A client may hold its body back until the endpoint has spoken, so the wait is short. The
// read goes on after it, since to break it off would cancel the request.
func (b *clientBody) readAhead(length int64) {
	if length <= 0 || length > proxypool.SmallBody {
		return
	}
	arrived := make(chan []byte, 1)
	b.reading.Lock()
	go func() {
		defer b.reading.Unlock()
		start := make([]byte, length)
		n, _ := b.receive(start) // which keeps a failure for Read and err
		if b.ahead = start[:n]; n < len(start) || !b.complete.Load() {
			start = nil
		}
		arrived <- start
	}()
	late := time.NewTimer(briefWait)
	defer late.Stop()
	select {
	case b.whole = <-arrived:
	case <-late.C:
	}
}

func (b *clientBody) open() (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader(b.whole)), nil
}

// Close leaves the body to the server, whose own Close may block on the client.
func (b *clientBody) Close() error {
	b.mark(&b.closed)
	return nil
}

// answeredEarly says that an HTTP/1 response has begun before the end of the body.
func (b *clientBody) answeredEarly() { b.mark(&b.answered) }

// mark sets one of the two conditions for discardRest. Before the answer, a read would
// ask the client for the body.
func (b *clientBody) mark(condition *bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if *condition = true; b.closed && b.answered && !b.ended && b.watch == nil {
		b.watch = time.AfterFunc(briefAnswer, b.discardRest)
	}
}

// discardRest reads a body that the endpoint does not want, since an HTTP/1 server notices
// a hang-up only in a read or after the body. A quiet response would otherwise keep its
// connection and its slot for good. The client owes nothing now, so there is no deadline.
func (b *clientBody) discardRest() {
	b.reading.Lock()
	defer b.reading.Unlock()
	if !b.complete.Load() && b.setDeadline(time.Time{}) {
		_, err := io.Copy(io.Discard, b.src)
		b.complete.Store(err == nil)
	}
}

func (b *clientBody) setDeadline(t time.Time) (open bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.ended && b.control.SetReadDeadline(t) == nil {
		b.due = t
	}
	return !b.ended
}

// err returns what went wrong with the body, if anything did. b may be nil.
func (b *clientBody) err() error {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if failure := b.failure.Load(); failure != nil {
		return *failure
	}
	// The server cancels the request at the deadline, before the Read has returned.
	if !b.due.IsZero() && !time.Now().Before(b.due) {
		return os.ErrDeadlineExceeded
	}
	return nil
}

// end breaks off a Read that is under way and waits for it. If the server had to
// do that, it would go on to read the rest with no deadline. b may be nil.
func (b *clientBody) end() {
	if b == nil {
		return
	}
	b.mu.Lock()
	b.ended = true
	timing.Stop(b.watch)
	b.mu.Unlock()
	if b.complete.Load() || b.control.SetReadDeadline(time.Unix(1, 0)) != nil {
		return
	}
	b.reading.Lock()
	defer b.reading.Unlock()
	_ = b.control.SetReadDeadline(time.Now().Add(linger))
}
