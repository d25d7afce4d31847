package readahead_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/readahead"
	"github.com/rebound/rebound/internal/spool"
)

func response(major int, size int) *http.Response {
	return &http.Response{ProtoMajor: major, ContentLength: -1, Body: io.NopCloser(strings.NewReader(strings.Repeat("x", size)))}
}

func TestAPreviewTakesNothingAndEnds(t *testing.T) {
	keeper := readahead.Keeper{Memory: spool.NewLimit(1 << 20)}
	preview := keeper.Preview(response(1, 300<<10))

	seen, err := io.ReadAll(preview.Response.Body)
	assert.Len(t, seen, 256<<10)
	assert.ErrorContains(t, err, "preview")
	all, err := io.ReadAll(preview.End().Body)

	require.NoError(t, err)
	assert.Len(t, all, 300<<10)
	assert.Zero(t, keeper.Memory.Used.Load())
}

func TestTheRestOfALongHTTP2BodyIsLetGoWhenMemoryIsShort(t *testing.T) {
	for limit, whole := range map[int64]bool{1 << 20: false, 8 << 20: true} {
		keeper := readahead.Keeper{Memory: spool.NewLimit(limit)}
		resp := keeper.Hold(response(2, 1<<20), time.Hour)
		assert.Positive(t, keeper.Memory.Used.Load())
		keeper.HandOver()
		assert.Zero(t, keeper.Memory.Used.Load())

		kept, err := io.ReadAll(resp.Body)

		assert.Equal(t, whole, err == nil)
		assert.GreaterOrEqual(t, len(kept), 256<<10)
	}
}
