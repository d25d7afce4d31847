package bulkhead_test

import (
	"flag"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/bulkhead"
	"github.com/rebound/rebound/internal/storm"
	"github.com/rebound/rebound/internal/testenv"
)

var (
	sweepFrom  = flag.Uint64("sweep.from", 1000, "the seed of the first random storm")
	sweepCount = flag.Uint64("sweep.count", 24, "how many random storms to draw")
)

// TestRandomStorms compares an adaptive bulkhead with the fixed default and with none. Flow
// control is off, since it would do part of the work.
//
//	REBOUND_TEST_ALL=1 go test ./bulkhead -run RandomStorms -v -sweep.count 400
func TestRandomStorms(t *testing.T) {
	testenv.Full(t)
	type tally struct{ storms, worse, better, adaptive, fixed, none float64 }
	kinds := map[string]*tally{"blip": {}, "random": {}, "doomed": {}, "fifo": {}, "slots": {}}
	for i := range *sweepCount {
		s := storm.Draw(*sweepFrom + i)
		sum := kinds[s.Kind]
		if sum == nil { // a quota or a dead host, which no limit on concurrency helps with
			continue
		}
		opts := []rebound.Option{rebound.WithBudget(nil), rebound.WithMaxAttempts(s.Attempts)}
		got, fixed := endure(t, s.Storm, adaptive, opts...), endure(t, s.Storm, bulkhead.Config{}, opts...)
		sum.storms++
		sum.adaptive += got.Success
		sum.fixed += fixed.Success
		sum.none += endure(t, s.Storm, bulkhead.Config{MaxInFlight: math.MaxInt}, opts...).Success
		switch gain := got.Success - fixed.Success; {
		case gain > s.Noise(fixed):
			sum.better++
		case gain < -s.Noise(fixed):
			sum.worse++
			t.Logf("%.0f%%, against %.0f%% with a fixed limit: %s", 100*got.Success, 100*fixed.Success, s.Name)
		}
	}
	for kind, sum := range kinds {
		mean := func(total float64) float64 { return 100 * total / sum.storms }
		t.Logf("%s, %.0f storms: adaptive %.1f%%, fixed %.1f%%, none %.1f%%; better than fixed in %.0f, worse in %.0f",
			kind, sum.storms, mean(sum.adaptive), mean(sum.fixed), mean(sum.none), sum.better, sum.worse)
		assert.Greater(t, mean(sum.adaptive), mean(sum.fixed)-5, kind)
	}
	assert.Greater(t, kinds["fifo"].adaptive, 1.5*kinds["fifo"].none)
}
