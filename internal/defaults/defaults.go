// Package defaults holds the settings that a transport starts from, so that the
// library, the configuration file and the command cannot disagree about them.
package defaults

import "time"

// The limits of a call.
const (
	MaxAttempts   = 5
	MaxRetryAfter = time.Minute
)

// The back-off: FirstWait, then WaitFactor times as long each time up to
// LongestWait, each wait changed at random by up to the share WaitJitter.
const (
	FirstWait   = 200 * time.Millisecond
	WaitFactor  = 2
	LongestWait = 10 * time.Second
	WaitJitter  = 0.5
)

// What is kept of bodies, in bytes.
const (
	BodyMemory  = 1 << 20   // of one request body, in memory
	BodyTotal   = 1 << 30   // of all request bodies, in memory and on disk
	MemoryLimit = 256 << 20 // of all request and response bodies, in memory
)

// Statuses returns the status codes that are retried. Those from 520 to 524 and
// 530 are Cloudflare's for an origin that it cannot reach or understand, and 529
// is how some APIs say that they are overloaded.
func Statuses() []int {
	return []int{408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529, 530}
}

// SecondsBuckets returns the bounds of every histogram of times.
func SecondsBuckets() []float64 {
	return []float64{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60}
}
