package flow

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/rebound/rebound/internal/retryafter"
)

// lowQuota is the number of requests left under which they are counted. It is far
// above zero because those under way when the count begins are not known.
const lowQuota = 500

// quotaMemory bounds how long a figure, or the distrust of one, outlasts the last news of it.
const quotaMemory = time.Hour

// QuotaOf returns the quota that resp, which may be nil, shows to be running low.
func QuotaOf(resp *http.Response) retryafter.Quota {
	if resp == nil {
		return retryafter.Quota{}
	}
	return retryafter.QuotaOf(resp.Header, lowQuota)
}

// quota is the best figure that a lane has for what is left.
type quota struct {
	retryafter.Quota
	heardAt time.Duration
	resetAt time.Duration // zero when there is no figure
	counted bool          // it takes in every attempt that is older than the lane
	section string        // of the path whose response gave it

	checks        [2]check      // of the figure for its own section, and for the others
	distrustUntil time.Duration // no figure is taken before then
}

func (q *quota) update(heard retryafter.Quota, path string, sent, now time.Duration) {
	expired := now >= q.resetAt
	switch {
	case now < q.distrustUntil:
		return
	case heard.Reset <= 0:
		if expired && sent >= q.resetAt || q.Gradual && sent >= q.heardAt && q.covers(path) {
			*q = quota{} // there is plenty again
		}
		return
	case q.resetAt > 0 && expired && sent < q.resetAt:
		return // about a period that is over
	case !expired && sent < q.heardAt && heard.Remaining >= q.Remaining:
		return // answers overtake each other, and this one may be the older
	}
	if expired || heard.Remaining > 0 {
		q.checks = [2]check{}
	}
	heard.Limit = max(cmp.Or(heard.Limit, q.Limit), heard.Remaining+1)
	if s := section(path); s != q.section {
		q.section = strings.Clone(s)
	}
	q.Quota, q.heardAt, q.resetAt, q.counted = heard, now, now+min(heard.Reset, never), q.counted || sent > 0
}

// due returns when there will be a request left beyond the open ones.
func (q *quota) due(open int) time.Duration {
	left := q.Remaining
	if !q.counted {
		left = (left + 3) / 4
	}
	switch {
	case q.resetAt == 0, open < left:
		return 0
	case open >= q.Limit:
		// An answer will bring a new figure. Slow ones are not waited for for ever.
		return max(q.resetAt, q.heardAt) + q.Reset*time.Duration(open/q.Limit)
	case q.Gradual:
		return q.heardAt + seconds(q.Reset.Seconds()*float64(open+1-left)/float64(q.Limit-left))
	}
	return q.resetAt
}

// spentUntil returns the time before which nothing will be left, whatever the
// attempts under way bring.
func (q *quota) spentUntil() time.Duration { return q.due(0) }

// keepUntil returns when the lane may forget all of this.
func (q *quota) keepUntil() time.Duration {
	return max(min(q.resetAt, q.heardAt+quotaMemory), q.distrustUntil)
}

// covers reports whether the figure is likely to hold for path. A host may keep several
// quotas, as GitHub does for /search, /graphql and the rest.
func (q *quota) covers(path string) bool { return section(path) == q.section }

func section(path string) string {
	first, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return first[:min(len(first), 64)]
}
