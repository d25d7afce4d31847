package proxy

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/testenv"
)

// A workload is one kind of request, which wrk repeats on 64 connections.
type workload struct {
	name, path string
	upload     int // bytes to POST
}

// A turn is what one contender did in one short run.
type turn struct{ perSecond, cpuMicroseconds float64 }

func TestProxyThroughput(t *testing.T) {
	testenv.Long(t)
	const rounds, large = 5, 256 << 10
	binary := clitest.Build(t)
	origin := testenv.StartNginx(t, nginxLimits+" sendfile on;", `location / { return 200 "hello, world\n"; } location /large { root .; }`+
		// A return would answer before the body has come. A mirror has nginx read it first.
		`location /upload { mirror /; try_files /none @done; } location @done { return 200 "stored\n"; }`)
	require.NoError(t, os.WriteFile(origin.Dir+"/large", make([]byte, large), 0o600))
	to := origin.Addr
	contenders := []contender{
		startRebound(t, "rebound", binary, to, false), startCaddy(t, to, false), startTraefik(t, to, false),
		startBareProxy(t, to), startNginxProxy(t, to),
		startRebound(t, "rebound", binary, to, true), startRebound(t, "rebound --admin", binary, to, true, "--admin", "0"),
		startCaddy(t, to, true), startTraefik(t, to, true),
	}

	for _, w := range []workload{
		{"GET 13 B", "/", 0}, {"POST 1 KiB", "/upload", 1 << 10}, {"GET 256 KiB", "/large", 0}, {"POST 256 KiB", "/upload", large},
	} {
		t.Run(w.name, func(t *testing.T) {
			// Short turns, and ratios within a round, keep a machine's moods out of it.
			results := make([][]turn, rounds)
			for round := range results {
				results[round] = make([]turn, len(contenders))
				for i := range contenders {
					i = (i + 2*round) % len(contenders)
					results[round][i] = w.run(t, contenders[i])
				}
			}
			report(t, contenders, results)
		})
	}
}

func (w workload) run(t *testing.T, c contender) turn {
	const length = 650 * time.Millisecond // wrk's own limit is in whole seconds
	args := []string{"-t1", "-c64", "-d10s", "--timeout", "10s", "http://" + c.addr + w.path}
	if w.upload > 0 {
		args = append(args, "-s", clitest.TempFile(t, "post.lua", fmt.Sprintf(`wrk.method = "POST"; wrk.body = string.rep("x", %d)`, w.upload)))
	}
	wrk, before := clitest.NewProcess(t, testenv.Program(t, "wrk"), args...), cpuTime(t, c.pid)
	require.NoError(t, wrk.Start())
	time.Sleep(length)
	require.NoError(t, wrk.Process.Signal(os.Interrupt))
	out := wrk.Finish(t).Stdout
	spent := cpuTime(t, c.pid) - before
	require.NotRegexp(t, "Non-2xx|Socket errors", out, c.name)
	return turn{numberIn(t, out, `Requests/sec:\s*([\d.]+)`), float64(spent.Microseconds()) / numberIn(t, out, `(\d+) requests in`)}
}

// cpuTime reads the clock that clock_getcpuclockid(3) names, which is finer than /proc.
func cpuTime(t *testing.T, pid int) time.Duration {
	var now unix.Timespec
	require.NoError(t, unix.ClockGettime(int32(^pid<<3|2), &now))
	return time.Duration(now.Nano())
}

// report gives medians. Each ratio is to the better of Caddy and Traefik with the same
// setting for the log, and above 1 is a win.
func report(t *testing.T, contenders []contender, results [][]turn) {
	median := func(of func(round []turn) float64) float64 {
		var values []float64
		for _, round := range results {
			values = append(values, of(round))
		}
		slices.Sort(values)
		return values[len(values)/2]
	}
	var table strings.Builder
	fmt.Fprintf(&table, "\n%-16s %-6s %10s %6s %16s %6s\n", "", "log", "requests/s", "ratio", "µs CPU a request", "ratio")
	for i, c := range contenders {
		peer := func(name string) int {
			return slices.IndexFunc(contenders, func(p contender) bool { return p.name == name && p.logs == c.logs })
		}
		caddy, traefik := peer("Caddy"), peer("Traefik")
		ratio := func(of func(turn) float64) float64 {
			over := func(peer int) float64 { return median(func(r []turn) float64 { return of(r[i]) / of(r[peer]) }) }
			return min(over(caddy), over(traefik))
		}
		fmt.Fprintf(&table, "%-16s %-6t %10.0f %6.2f %16.1f %6.2f\n", c.name, c.logs,
			median(func(r []turn) float64 { return r[i].perSecond }), ratio(func(t turn) float64 { return t.perSecond }),
			median(func(r []turn) float64 { return r[i].cpuMicroseconds }), ratio(func(t turn) float64 { return 1 / t.cpuMicroseconds }))
	}
	t.Log(table.String())
}
