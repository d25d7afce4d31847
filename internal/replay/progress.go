package replay

import (
	"net/http"
	"sync"
	"time"

	"github.com/rebound/rebound/internal/timing"
)

// The functions here take the request of an attempt, as it was sent. They know nothing of a
// body that was sent as it came, which has a GetBody and so is at hand.

// Waited returns how long the attempt has waited for the caller to supply its body.
func Waited(sent *http.Request) (total time.Duration) {
	for r := readerOf(sent); r != nil; r = r.successor.Load() {
		total += r.waiting.total()
	}
	return total
}

// Failed reports whether the caller's body gave the attempt an error.
func Failed(sent *http.Request) bool {
	r := latestReaderOf(sent)
	return r != nil && r.err.Load() != nil
}

// Unfinished reports whether the attempt has begun to read its body, and not reached the end.
func Unfinished(sent *http.Request) bool {
	r := latestReaderOf(sent)
	return r != nil && r.touched.Load() && !r.ended.Load()
}

func readerOf(sent *http.Request) *reader {
	if stream, ok := sent.Body.(streamReader); ok {
		return stream.reader
	}
	r, _ := sent.Body.(*reader)
	return r
}

func latestReaderOf(sent *http.Request) (latest *reader) {
	for r := readerOf(sent); r != nil; r = r.successor.Load() {
		latest = r
	}
	return latest
}

// A stopwatch adds up spans of time. It may be read while it runs.
type stopwatch struct {
	mu         sync.Mutex
	running    bool
	since, sum time.Duration
}

func (s *stopwatch) start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running, s.since = true, timing.Now()
}

func (s *stopwatch) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running, s.sum = false, s.sum+timing.Now()-s.since
}

func (s *stopwatch) total() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running {
		return s.sum + timing.Now() - s.since
	}
	return s.sum
}
