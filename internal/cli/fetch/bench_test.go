package fetch

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/testenv"
)

// BenchmarkFetchBesideCurl times whole processes against nginx on loopback. The
// two take turns, and the ratio is that of their medians: under 1, rebound is faster.
func BenchmarkFetchBesideCurl(b *testing.B) {
	curl, binary := testenv.Program(b, "curl"), clitest.Build(b)
	nginx := testenv.StartNginx(b, "sendfile on;", "root .;")
	small, large := randomFile(b, nginx.Dir, 1<<10), randomFile(b, nginx.Dir, 1<<30)
	saved := filepath.Join(b.TempDir(), "saved")

	for _, c := range []struct{ name, source, output string }{
		{"1KiB/file", small, saved}, {"1GiB/discarded", large, os.DevNull}, {"1GiB/file", large, saved},
	} {
		b.Run(c.name, func(b *testing.B) {
			args := []string{"-fsS", "-o", c.output, "http://" + nginx.Addr + "/" + filepath.Base(c.source)}
			commands := [2][]string{append([]string{binary, "fetch"}, args...), append([]string{curl, "-q", "--noproxy", "*"}, args...)}
			var took [2][]time.Duration
			for turn := 0; b.Loop(); turn++ {
				for _, i := range []int{turn % 2, 1 - turn%2} {
					require.NoError(b, os.RemoveAll(saved))
					start := time.Now()
					got := clitest.NewProcess(b, commands[i][0], commands[i][1:]...).Finish(b)
					took[i] = append(took[i], time.Since(start))
					require.Equal(b, clitest.Result{}, got)
				}
			}
			ours, theirs := medianMillis(took[0]), medianMillis(took[1])
			b.ReportMetric(0, "ns/op") // it would be the sum of the two
			b.ReportMetric(ours, "rebound-ms")
			b.ReportMetric(theirs, "curl-ms")
			b.ReportMetric(ours/theirs, "ratio")
		})
	}
}

func medianMillis(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}
