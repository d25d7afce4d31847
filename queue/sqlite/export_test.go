package sqlite

import (
	"sync/atomic"
	"testing"
	"time"
)

// FakeSystemClock returns a function that sets the system's clock wrong by so much,
// as stores see it. Their monotonic clock goes on as it was.
func FakeSystemClock(t *testing.T) (setWrongBy func(time.Duration)) {
	var wrong atomic.Int64
	right := systemTime
	systemTime = func(t time.Time) time.Time { return right(t).Add(time.Duration(wrong.Load())) }
	t.Cleanup(func() { systemTime = right })
	return func(d time.Duration) { wrong.Store(int64(d)) }
}
