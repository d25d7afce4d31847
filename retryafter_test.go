package rebound_test

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
)

// asking is a base whose first answer has this status and header.
func asking(status int, h http.Header) baseFunc {
	next := statuses(status, 200)
	return func(req *http.Request) (*http.Response, error) {
		resp, err := next(req)
		resp.Header = h
		return resp, err
	}
}

func TestEverySpellingOfWaitIsHonoured(t *testing.T) {
	const backoff, second = 123 * time.Millisecond, time.Second
	date := time.Date(2025, 5, 1, 22, 2, 16, 0, time.UTC) // the server's clock, years from ours
	soon := date.Add(2 * second)
	for _, tc := range []struct {
		status int
		header http.Header
		want   time.Duration
	}{
		{429, header("Retry-After", "120"), 120 * second},
		{503, header("Retry-After", " 120\t"), 120 * second},
		{429, header("Retry-After", soon.Format(http.TimeFormat)), 2 * second},
		{429, header("Retry-After", soon.Format("Monday, 02-Jan-06 15:04:05 GMT")), 2 * second},
		{429, header("Retry-After", soon.Format(time.ANSIC)), 2 * second},
		{429, header("Retry-After", soon.Format(time.RFC1123)), 2 * second},
		{429, header("Retry-After", soon.In(time.FixedZone("", -7*3600)).Format(time.RFC1123Z)), 2 * second},
		{429, header("Retry-After", strings.ToLower(soon.Format(http.TimeFormat))), 2 * second},
		{429, header("Retry-After", "2.0"), 2 * second},
		{429, header("Retry-After", "0.493"), 493 * time.Millisecond},
		{429, header("Retry-After", "292.052427053"), 292052427053},
		{429, header("Retry-After", "30s"), 30 * second},
		{429, header("Retry-After", "1m0s"), 60 * second},
		{429, header("Retry-After", "1746136938"), 2 * second},
		{429, header("Retry-After", "1746136938000"), 2 * second},
		{429, header("Retry-After", "1,2"), 2 * second},
		{429, header("Retry-After", "120, 30"), 120 * second},
		{429, header("Retry-After", "30", "Retry-After", "120", "Retry-After", "soon"), 120 * second},
		{429, header("Retry-After", "1, "+soon.Format(http.TimeFormat)+", 1"), 2 * second},
		{429, header("Retry-After", "0"), backoff},
		{429, header("Retry-After", "-5"), backoff},
		{429, header("Retry-After", "soon"), backoff},
		{429, header("Retry-After", "NaN"), backoff},
		{429, header("Retry-After", ""), backoff},
		{429, header("Retry-After", date.Add(-time.Hour).Format(http.TimeFormat)), backoff},
		{429, header("retry-after-ms", "1500", "Retry-After", "2"), 1500 * time.Millisecond},
		{503, header("x-ms-retry-after-ms", "1500"), 1500 * time.Millisecond},
		{429, header("retry-after-ms", "junk", "Retry-After", "2"), 2 * second},
		{429, header("X-RateLimit-Reset", "1746136938"), 2 * second},
		{429, header("RateLimit-Reset", "7"), 7 * second},
		{429, header("X-RateLimit-Reset", soon.Format(time.RFC3339)), 2 * second},
		{429, header("X-RateLimit-Reset", "50", "Retry-After", "1"), second},
		{503, header("X-RateLimit-Reset", "50"), backoff},
		{403, header("X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "1746136938"), 2 * second},
		{503, header("RateLimit-Remaining", "0", "RateLimit-Reset", "7"), 7 * second},
		{429, header("X-Rate-Limit-Remaining", "-1", "X-Rate-Limit-Reset", "7"), 7 * second},
		{429, header("X-RateLimit-Remaining", "4990", "X-RateLimit-Reset", "3000"), backoff},
		{429, header("X-RateLimit-Remaining", "4990", "Retry-After", "3"), 3 * second},
		{503, header("x-amz-retry-after", "1500"), 1500 * time.Millisecond},
		{429, header("x-ratelimit-reset-requests", "2s"), 2 * second},
		{429, header("x-ratelimit-remaining-requests", "0", "x-ratelimit-limit-requests", "60", "x-ratelimit-reset-requests", "1m0s"), second},
		{429, header("x-ratelimit-remaining-requests", "59", "x-ratelimit-reset-requests", "1s", "x-ratelimit-remaining-tokens", "0", "x-ratelimit-reset-tokens", "1m2s"), 15500 * time.Millisecond},
		{403, header("RateLimit", "limit=100, remaining=0, reset=9"), 9 * second},
		{429, header("Retry-After", strings.Repeat("1,", 1<<19), "Retry-After", "3"), 3 * second},
		{429, header("RateLimit", `"api";r=0;t=55`), 55 * second},
		{429, header("RateLimit", `"day";r=9;t=900, "burst"; r=0; t=5`), 5 * second},
		{429, header("RateLimit", `"api";r=3;t=55`), backoff},
	} {
		synctest.Test(t, func(t *testing.T) {
			tc.header.Set("Date", date.Format(http.TimeFormat))
			client := clientOn(asking(tc.status, tc.header), rebound.WithBackoff(rebound.Constant(backoff)), rebound.WithMaxRetryAfter(time.Hour))

			r := get(t, client, anyURL)

			r.is(t, 200, 2, rebound.ReasonAnswered)
			assert.Equal(t, tc.want, max(r.Attempts[0].RetryAfter, backoff), "%v", tc.header)
			waitedAsAsked(t, tc.want, r.took, "%v", tc.header)
		})
	}
}

func TestWithoutADateOurOwnClockCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inTwo := func() time.Time { return time.Now().Add(2 * time.Second) }
		for _, value := range []string{inTwo().UTC().Format(http.TimeFormat), strconv.FormatInt(inTwo().Unix(), 10)} {
			client := clientOn(asking(429, header("Retry-After", value)), rebound.WithMaxAttempts(1))
			assert.Equal(t, 2*time.Second, get(t, client, anyURL).Final.RetryAfter)
		}
	})
}

func TestTooLongAWaitReturnsTheResponseAtOnce(t *testing.T) {
	for _, value := range []string{"61", "3600", "9223372037", strings.Repeat("9", 30), strings.Repeat("9", 400), "99999999999h"} {
		synctest.Test(t, func(t *testing.T) {
			r := get(t, clientOn(asking(429, header("Retry-After", value))), anyURL)
			r.is(t, 429, 1, rebound.ReasonRetryAfter)
			assert.Zero(t, r.took)
		})
	}
}

func TestTheServersWaitIsNeverShortened(t *testing.T) {
	for _, option := range []rebound.Option{
		rebound.WithBackoff(rebound.Exponential(time.Second, 2).Cap(3 * time.Second).Jitter(1)),
		rebound.WithStrategy(func(a rebound.Attempt) rebound.Decision {
			if a.Number == 1 {
				return rebound.RetryAfter(time.Second)
			}
			return rebound.Decision{}
		}),
	} {
		synctest.Test(t, func(t *testing.T) {
			waitedAsAsked(t, 10*time.Second, get(t, clientOn(asking(429, header("Retry-After", "10")), option), anyURL).took)
		})
	}
}

func TestOnlyASpentQuotaMakesA403Transient(t *testing.T) {
	quota := func(left string) http.Header {
		return header("X-RateLimit-Remaining", left, "X-RateLimit-Reset", "3000")
	}
	get(t, clientOn(asking(403, quota("4990"))), anyURL).is(t, 403, 1, rebound.ReasonAnswered)
	get(t, clientOn(asking(403, quota("0")), rebound.WithStatusCodes(503)), anyURL).is(t, 403, 1, rebound.ReasonAnswered)

	r := get(t, clientOn(asking(403, quota("0"))), anyURL)
	r.is(t, 403, 1, rebound.ReasonRetryAfter)
	assert.Equal(t, 50*time.Minute, r.Final.RetryAfter)
}

func TestClientsToldTheSameWaitReturnApartAndInTime(t *testing.T) {
	for deadline, latest := range map[time.Duration]time.Duration{time.Hour: 12 * time.Second, 11 * time.Second: 10500 * ms} {
		synctest.Test(t, func(t *testing.T) {
			took := make([]time.Duration, 200)
			for i := range took {
				client := clientOn(asking(429, header("Retry-After", "10")))
				client.Timeout = deadline
				r := get(t, client, anyURL)
				r.is(t, 200, 2, rebound.ReasonAnswered)
				took[i] = r.took
			}
			assert.GreaterOrEqual(t, slices.Min(took), 10*time.Second)
			assert.LessOrEqual(t, slices.Max(took), latest)
			assert.Greater(t, slices.Max(took)-slices.Min(took), (latest-10*time.Second)/2)
		})
	}
}

func FuzzRetryAfter(f *testing.F) {
	for _, seed := range []string{"120", "0.5", "1m0s", "1,2", "Thu, 01 May 2025 22:02:18 GMT", `"api";r=0;t=55`, "9223372037", "-1"} {
		f.Add(seed, "Thu, 01 May 2025 22:02:16 GMT")
	}
	f.Fuzz(func(t *testing.T, value, date string) {
		asked := func(name string, values ...string) time.Duration {
			h := http.Header{http.CanonicalHeaderKey(name): values, "Date": {date}}
			r := get(t, clientOn(asking(429, h), rebound.WithMaxAttempts(1)), anyURL)
			r.is(t, 429, 1, rebound.ReasonAttempts)
			return r.Final.RetryAfter
		}
		for _, name := range []string{"Retry-After", "Retry-After-Ms", "RateLimit", "X-RateLimit-Reset"} {
			require.GreaterOrEqual(t, asked(name, value), time.Duration(0))
		}
		require.GreaterOrEqual(t, asked("Retry-After", "7", value), 7*time.Second, "no value shortens another")
	})
}
