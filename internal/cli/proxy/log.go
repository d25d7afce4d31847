package proxy

import (
	"bufio"
	"io"
	"sync"
	"time"
)

const batchDelay = 50 * time.Millisecond

// A batchWriter holds lines for up to batchDelay, so that a busy access log costs
// one system call for many requests. It never splits a line.
type batchWriter struct {
	mu  sync.Mutex
	dst io.Writer
	buf *bufio.Writer
}

func newBatchWriter(dst io.Writer) *batchWriter {
	return &batchWriter{dst: dst, buf: bufio.NewWriterSize(dst, 64<<10)}
}

func (w *batchWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(line) > w.buf.Available() {
		w.flushLocked()
	}
	if w.buf.Buffered() == 0 {
		time.AfterFunc(batchDelay, w.flush)
	}
	return w.buf.Write(line)
}

func (w *batchWriter) flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flushLocked()
}

// flushLocked forgets an error, so that the log goes on once a full disk has room.
func (w *batchWriter) flushLocked() {
	if w.buf.Flush() != nil {
		w.buf.Reset(w.dst)
	}
}
