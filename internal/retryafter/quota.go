package retryafter

import (
	"net/http"
	"strings"
	"time"
)

// A Quota is what a response says is left of the requests that a client may make.
// The zero Quota says nothing.
type Quota struct {
	Remaining int
	Limit     int           // zero if not given
	Reset     time.Duration // until the whole limit is back; above zero
	Gradual   bool          // it comes back bit by bit, not all at the end
}

// quotaHeaders are the names that say what is left of a quota, and when it is renewed.
// They come with every response, and ask for a wait only if nothing is left.
var quotaHeaders = []struct {
	remaining, reset, limit string
	gradual                 bool
}{
	{"X-Ratelimit-Remaining", "X-Ratelimit-Reset", "X-Ratelimit-Limit", false},
	{"Ratelimit-Remaining", "Ratelimit-Reset", "Ratelimit-Limit", false},
	{"X-Rate-Limit-Remaining", "X-Rate-Limit-Reset", "X-Rate-Limit-Limit", false},
	{"X-Ratelimit-Remaining-Requests", "X-Ratelimit-Reset-Requests", "X-Ratelimit-Limit-Requests", true}, // OpenAI
	{"Anthropic-Ratelimit-Requests-Remaining", "Anthropic-Ratelimit-Requests-Reset", "Anthropic-Ratelimit-Requests-Limit", true},
}

// HasQuota reports whether h says what is left of a quota.
func HasQuota(h http.Header) bool {
	for i := range quotaHeaders {
		if len(h[quotaHeaders[i].remaining]) > 0 {
			return true
		}
	}
	return len(h["Ratelimit"]) > 0
}

// QuotaOf returns the quota in h. It runs for healthy hosts, so it allocates nothing
// unless fewer than below requests are left, and ignores a quota that has more. It
// also ignores one that a cache has kept, and the ways of saying that there is no
// limit: a negative remainder, and a limit of zero or less.
func QuotaOf(h http.Header, below int) Quota {
	q := lowQuota(h, below)
	if q.Reset > 0 {
		if age, _ := firstNumber(h, "Age"); age > 0 {
			return Quota{}
		}
	}
	return q
}

func lowQuota(h http.Header, below int) (q Quota) {
	for i := range quotaHeaders {
		names := &quotaHeaders[i]
		left, known := firstNumber(h, names.remaining)
		if !known || left >= float64(below) {
			continue
		}
		limit, limited := firstNumber(h, names.limit)
		if limited && limit == 0 || strings.HasPrefix(strings.TrimSpace(h[names.remaining][0]), "-") {
			continue
		}
		var reset longestWait
		if reset.read(h, names.reset, parseWaits); reset.wait > 0 {
			return Quota{Remaining: int(left), Limit: int(min(limit, 1<<30)), Reset: reset.wait, Gradual: names.gradual}
		}
	}
	room := maxRead
	for _, value := range h["Ratelimit"] {
		if room -= len(value) + 1; room < 0 {
			break
		}
		eachRateLimit(value, func(left float64, reset time.Duration) {
			if left < float64(below) && reset > 0 {
				below, q = int(left), Quota{Remaining: int(left), Reset: reset}
			}
		})
	}
	return q
}
