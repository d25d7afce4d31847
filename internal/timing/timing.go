// Package timing has a cheap clock, arithmetic on durations that cannot overflow,
// and a sleep that ends when the caller of a request goes away.
package timing

import (
	"context"
	"math"
	"net/http"
	"time"
)

// Forever stands for no limit.
const Forever = time.Duration(math.MaxInt64)

var epoch = time.Now()

// Now returns the time since an arbitrary moment. It reads only the monotonic
// clock, which is half the cost of time.Now.
func Now() time.Duration { return time.Since(epoch) }

// Scale returns d times factor, kept between zero and Forever.
func Scale(d time.Duration, factor float64) time.Duration {
	if d <= 0 || factor <= 0 {
		return 0
	}
	if product := float64(d) * factor; product < float64(Forever) {
		return time.Duration(math.Round(product))
	}
	return Forever
}

// Add adds two durations that are not negative, up to Forever.
func Add(a, b time.Duration) time.Duration { return a + min(b, Forever-a) }

// Stop reports whether t, which may be nil, was stopped before it fired.
func Stop(t *time.Timer) bool { return t == nil || t.Stop() }

// Sleep returns true after d. It returns false sooner if wake is closed or req is
// cancelled.
func Sleep(req *http.Request, d time.Duration, wake <-chan struct{}) bool {
	if d <= 0 {
		return true
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-wake:
	case <-req.Context().Done():
	case <-LegacyCancel(req):
	}
	return false
}

// Expired reports whether the deadline of ctx has passed. Its error may not say so yet,
// or may say that it was cancelled, when http.Client.Timeout has set the deadline.
func Expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) <= 0
}

// Cancelled reports whether req has been ended by its context or by Request.Cancel.
func Cancelled(req *http.Request) bool {
	select {
	case <-LegacyCancel(req):
		return true
	default:
		return req.Context().Err() != nil
	}
}

// LegacyCancel returns Request.Cancel. That is deprecated, but http.Client still
// closes it when its Timeout expires.
func LegacyCancel(req *http.Request) <-chan struct{} {
	return req.Cancel //nolint:staticcheck // See above.
}
