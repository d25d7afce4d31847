package retryafter_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound/internal/retryafter"
)

func FuzzQuotaOf(f *testing.F) {
	f.Add("0", "30", "60", `"a";r=1;t=2, "b";r=0;t=9`)
	f.Add("-1", "1m30s", "10, 10;w=1", "limit=10, remaining=0, reset=30")
	f.Add("1e9", "99999999999999999999", "99999999999999999999", "r=;t=,;")
	f.Fuzz(func(t *testing.T, remaining, reset, limit, field string) {
		h := http.Header{"X-Ratelimit-Remaining": {remaining}, "X-Ratelimit-Reset": {reset}, "X-Ratelimit-Limit": {limit}, "Ratelimit": {field}}
		if q := retryafter.QuotaOf(h, 500); q != (retryafter.Quota{}) {
			assert.True(t, q.Remaining >= 0 && q.Remaining < 500 && q.Limit >= 0 && q.Reset > 0, "%+v", q)
		}
	})
}
