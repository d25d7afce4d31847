package retryafter

import (
	"net/http"
	"strings"
)

// ShouldRetryHeader is how OpenAI, Anthropic and rebound's own servers say whether a failure
// is worth a retry.
const ShouldRetryHeader = "X-Should-Retry"

// ShouldRetry returns what h says about retrying, if it says anything. A no prevails.
func ShouldRetry(h http.Header) (retry, said bool) {
	for _, name := range [...]string{ShouldRetryHeader, "Stripe-Should-Retry"} {
		if says(h, name, "false") {
			return false, true
		}
		retry = retry || says(h, name, "true")
	}
	return retry, retry
}

// NotApplied reports whether resp says that the server did not act on the request. Stripe's
// header does not: it relies on the idempotency key.
func NotApplied(resp *http.Response) bool {
	const overloaded = 529
	switch status := resp.StatusCode; {
	case status == http.StatusRequestTimeout, status == http.StatusTooEarly, status == http.StatusTooManyRequests, status == overloaded:
		return true
	case status == http.StatusForbidden && QuotaSpent(resp.Header):
		return true
	}
	return resp.StatusCode >= http.StatusBadRequest && says(resp.Header, ShouldRetryHeader, "true")
}

func says(h http.Header, name, word string) bool {
	values := h[name]
	return len(values) > 0 && strings.EqualFold(strings.TrimSpace(values[0]), word)
}
