package fetch

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/testenv"
)

// BenchmarkFetchBesideCurl times whole processes against nginx on loopback. The two take
// turns, and each ratio is that of their medians: under 1, rebound is faster. For --sha256,
// curl is followed by openssl, which like Go uses the processor's SHA instructions.
func BenchmarkFetchBesideCurl(b *testing.B) {
	curl, openssl, binary := testenv.Program(b, "curl"), testenv.Program(b, "openssl"), clitest.Build(b)
	nginx := testenv.StartNginx(b, "sendfile on;", "root .;")
	small, large := randomFile(b, nginx.Dir, 1<<10), randomFile(b, nginx.Dir, 1<<30)
	saved := filepath.Join(b.TempDir(), "saved")

	for _, c := range []struct {
		name, source string
		flags        []string
		checked      bool
	}{
		{"1KiB/file", small, []string{"-o", saved}, false},
		{"1KiB/resumable", small, []string{"-C-", "-o", saved}, false},
		{"1KiB/checked", small, []string{"-o", saved}, true},
		{"1GiB/discarded", large, []string{"-o", os.DevNull}, false},
		{"1GiB/file", large, []string{"-o", saved}, false},
		{"1GiB/resumable", large, []string{"-C-", "-o", saved}, false},
		{"1GiB/checked", large, []string{"-o", saved}, true},
	} {
		b.Run(c.name, func(b *testing.B) {
			args := append([]string{"-fsS", "http://" + nginx.Addr + "/" + filepath.Base(c.source)}, c.flags...)
			ours := contender{commands: [][]string{slices.Concat([]string{binary, "fetch"}, args)}}
			theirs := contender{commands: [][]string{slices.Concat([]string{curl, "-q", "--noproxy", "*"}, args)}}
			if c.checked {
				ours.commands[0] = append(ours.commands[0], "--sha256", hex.EncodeToString(hashOfFile(b, c.source)))
				theirs.commands = append(theirs.commands, []string{openssl, "sha256", saved})
			}
			for order := []*contender{&ours, &theirs}; b.Loop(); slices.Reverse(order) {
				for _, next := range order {
					require.NoError(b, os.RemoveAll(saved))
					next.run(b)
				}
			}
			b.ReportMetric(0, "ns/op") // it would be the sum of the two
			b.ReportMetric(medianMillis(ours.wall), "rebound-ms")
			b.ReportMetric(medianMillis(theirs.wall), "curl-ms")
			b.ReportMetric(medianMillis(ours.wall)/medianMillis(theirs.wall), "ratio")
			b.ReportMetric(medianMillis(ours.cpu), "rebound-cpu-ms")
			b.ReportMetric(medianMillis(theirs.cpu), "curl-cpu-ms")
			b.ReportMetric(medianMillis(ours.cpu)/medianMillis(theirs.cpu), "cpu-ratio")
		})
	}
}

// A contender is the commands that do a job, and the times that each turn took.
type contender struct {
	commands  [][]string
	wall, cpu []time.Duration
}

func (c *contender) run(b *testing.B) {
	start, cpu := time.Now(), time.Duration(0)
	for _, command := range c.commands {
		process := clitest.NewProcess(b, command[0], command[1:]...)
		got := process.Finish(b)
		require.Zero(b, got.Code, got.Stderr)
		cpu += process.ProcessState.UserTime() + process.ProcessState.SystemTime()
	}
	c.wall, c.cpu = append(c.wall, time.Since(start)), append(c.cpu, cpu)
}

func medianMillis(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}
