// Package retryafter reads what a response says about when to come back.
package retryafter

import (
	"math/rand/v2"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/rebound/rebound/internal/httpdate"
	"github.com/rebound/rebound/internal/timing"
)

// maxRead is how many bytes are read of the values of one header. A value that does
// not fit is ignored, so junk costs next to nothing.
const maxRead = 1 << 10

// A parser reads one value of a header. now is the server's time.
type parser func(value string, now time.Time) (time.Duration, bool)

// Wait returns how long resp asks the client to wait, or zero. The most exact kind of
// header decides. Of several values the longest counts, and one that cannot be read
// is ignored.
func Wait(resp *http.Response) time.Duration {
	h := resp.Header
	if len(h) == 0 {
		return 0
	}
	var longest longestWait
	longest.read(h, "Retry-After-Ms", parseMilliseconds)
	longest.read(h, "X-Ms-Retry-After-Ms", parseMilliseconds)
	longest.read(h, "X-Amz-Retry-After", parseMilliseconds)
	if !longest.found {
		longest.read(h, "Retry-After", parseWaits)
	}
	if !longest.found {
		longest = untilQuotaRenews(h, resp.StatusCode == http.StatusTooManyRequests)
	}
	return longest.wait
}

// QuotaSpent reports whether h says that nothing is left of a quota, and when it is
// renewed.
func QuotaSpent(h http.Header) bool { return untilQuotaRenews(h, false).found }

// tokenQuotas count a model's tokens, of which a request needs an unknown number. Their reset
// is when all are back, which for an empty one is a minute or more, so a quarter of it is awaited.
var tokenQuotas = []struct{ remaining, reset string }{
	{"X-Ratelimit-Remaining-Tokens", "X-Ratelimit-Reset-Tokens"},
	{"Anthropic-Ratelimit-Tokens-Remaining", "Anthropic-Ratelimit-Tokens-Reset"},
}

// untilQuotaRenews takes a quota whose remainder is not given as spent if refused is set.
func untilQuotaRenews(h http.Header, refused bool) (longest longestWait) {
	if longest.read(h, "Ratelimit", parseRateLimit); longest.found {
		return longest
	}
	for _, q := range quotaHeaders {
		if left, known := firstNumber(h, q.remaining); known && left >= 1 || !known && !refused {
			continue
		}
		var reset longestWait
		reset.read(h, q.reset, parseWaits)
		// The reset of a gradual quota is when all is back, long after there is room for one.
		if limit, known := firstNumber(h, q.limit); q.gradual && known && limit > 1 {
			reset.wait = timing.Scale(reset.wait, 1/limit)
		}
		longest.add(reset.wait, reset.found)
	}
	for _, q := range tokenQuotas {
		if left, known := firstNumber(h, q.remaining); known && left < 1 || !known && refused {
			var reset longestWait
			reset.read(h, q.reset, parseWaits)
			longest.add(reset.wait/4, reset.found)
		}
	}
	return longest
}

// firstNumber reads the first of a list, which is the quota that is nearest its end.
func firstNumber(h http.Header, name string) (float64, bool) {
	values := h[name]
	if len(values) == 0 || len(values[0]) > maxRead {
		return 0, false
	}
	first, _, _ := strings.Cut(values[0], ",")
	first, _, _ = strings.Cut(first, ";")
	first, overdrawn := strings.CutPrefix(strings.TrimSpace(first), "-")
	n, ok := parseNumber(first)
	if overdrawn {
		n = 0
	}
	return n, ok
}

// Spread returns wait with up to a fifth added at random, so that clients who were
// told the same do not all return at once. It adds at most half of slack.
func Spread(wait, slack time.Duration) time.Duration {
	return timing.Add(wait, timing.Scale(min(wait/5, slack/2), rand.Float64()))
}

type longestWait struct {
	wait  time.Duration
	found bool
}

// read adds the values of the header with this canonical name.
func (l *longestWait) read(h http.Header, name string, parse parser) {
	values := h[name]
	if len(values) == 0 {
		return
	}
	now, room := serverTime(h), maxRead
	for _, value := range values {
		if len(value) < room {
			room -= len(value) + 1
			l.add(parse(value, now))
		}
	}
}

func (l *longestWait) add(wait time.Duration, ok bool) {
	if ok {
		l.wait, l.found = max(l.wait, wait), true
	}
}

// serverTime is the clock that the server's dates are measured against.
func serverTime(h http.Header) time.Time {
	if date, ok := httpdate.Parse(h.Get("Date")); ok {
		return date
	}
	return time.Now()
}

// parseWaits reads a comma-separated list, in which a date has its own comma.
func parseWaits(list string, now time.Time) (time.Duration, bool) {
	var longest longestWait
	var previous string
	for item := range strings.SplitSeq(list, ",") {
		item = strings.Trim(item, " \t\"")
		wait, ok := parseWait(item, now)
		if !ok && previous != "" {
			wait, ok = parseWait(previous+", "+item, now)
		}
		longest.add(wait, ok)
		previous = item
	}
	return longest.wait, longest.found
}

// hugeDuration is what time.ParseDuration refuses only because it overflows.
var hugeDuration = regexp.MustCompile(`^(\d+(\.\d+)?(h|m|s|ms))+$`)

func parseWait(value string, now time.Time) (time.Duration, bool) {
	if n, ok := parseNumber(value); ok {
		// Nobody asks for a wait of decades, so a number that large is a Unix time.
		unix := float64(now.UnixMilli()) / 1000
		threshold := min(1e9, max(unix-24*60*60, 1e8))
		switch {
		case n >= threshold*1000:
			n = n/1000 - unix
		case n >= threshold:
			n -= unix
		}
		return timing.Scale(time.Second, n), true
	}
	if d, err := time.ParseDuration(value); err == nil {
		return d, d >= 0
	}
	if hugeDuration.MatchString(value) {
		return timing.Forever, true
	}
	date, ok := httpdate.Parse(strings.ToUpper(value))
	return date.Sub(now), ok
}

func parseMilliseconds(value string, _ time.Time) (time.Duration, bool) {
	n, ok := parseNumber(value)
	return timing.Scale(time.Millisecond, n), ok
}

// parseRateLimit returns the longest time until a limit with nothing left is renewed.
func parseRateLimit(list string, _ time.Time) (time.Duration, bool) {
	var longest longestWait
	eachRateLimit(list, func(left float64, reset time.Duration) { longest.add(reset, left == 0) })
	return longest.wait, longest.found
}

// eachRateLimit reads the IETF draft's field: `"api";r=3;t=55` leaves three requests for
// the next 55 seconds. An earlier draft wrote `remaining=3, reset=55`.
func eachRateLimit(list string, found func(left float64, reset time.Duration)) {
	var left, seconds float64
	var counted, timed bool
	for item := range strings.SplitSeq(list, ",") {
		if name, _, _ := strings.Cut(item, ";"); !strings.Contains(name, "=") {
			counted, timed = false, false // another limit begins
		}
		for param := range strings.SplitSeq(item, ";") {
			name, value, _ := strings.Cut(param, "=")
			switch strings.ToLower(strings.TrimSpace(name)) {
			case "r", "remaining":
				left, counted = parseNumber(value)
			case "t", "reset":
				seconds, timed = parseNumber(value)
			}
		}
		if counted && timed {
			found(left, timing.Scale(time.Second, seconds))
			counted, timed = false, false
		}
	}
}

// parseNumber reads a plain decimal. One too large for a float is infinite.
func parseNumber(value string) (float64, bool) {
	value = strings.TrimSpace(value)
	if value == "" || strings.ContainsFunc(value, func(r rune) bool { return r != '.' && (r < '0' || r > '9') }) {
		return 0, false
	}
	n, err := strconv.ParseFloat(value, 64)
	return n, err == nil || n > 0
}
