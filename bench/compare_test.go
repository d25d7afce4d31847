package bench

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"text/tabwriter"
	"time"
)

// An entrant is one client, ready to do a piece of work.
type entrant struct {
	name string

	// caller returns the function that one goroutine calls for each piece.
	caller func() func()
}

// A cost is the median of an entrant's rounds, per piece of work.
type cost struct {
	name              string
	ns, allocs, bytes float64
	rounds            []float64 // ns
}

type costs []cost

// compare times the entrants in turn, round after round, so that whatever else the
// machine is doing falls on all alike. A round lasts about slice for each.
func compare(entrants []entrant, callers, rounds int, slice time.Duration) costs {
	results, batches := make(costs, len(entrants)), make([]int, len(entrants))
	for i, e := range entrants {
		batches[i] = 1
		for took, _ := runBatch(e, callers, 1); took < slice/2; took, _ = runBatch(e, callers, batches[i]) {
			batches[i] *= 2
		}
		results[i].name = e.name
	}
	for round := range rounds {
		for turn := range entrants {
			i := (turn + round) % len(entrants)
			took, memory := runBatch(entrants[i], callers, batches[i])
			results[i].add(took, memory, callers*batches[i])
		}
	}
	return results
}

// firstAndLater is compare for work that takes gigabytes of heap or of page cache. Memory
// that is new to a process, or to a virtual machine, can cost ten times the work itself. So
// each entrant starts with none, and its first piece is kept apart from those that follow.
func firstAndLater(entrants []entrant) (first, later costs) {
	first, later = make(costs, len(entrants)), make(costs, len(entrants))
	for range 3 {
		for i, e := range entrants {
			first[i].name, later[i].name = e.name, e.name
			debug.FreeOSMemory()
			time.Sleep(5 * time.Second) // for a hypervisor to take back what is free
			took, memory := runBatch(e, 1, 1)
			first[i].add(took, memory, 1)
			for range 5 {
				took, memory = runBatch(e, 1, 1)
				later[i].add(took, memory, 1)
			}
		}
	}
	return first, later
}

// add takes in a round of so many pieces.
func (c *cost) add(took time.Duration, memory runtime.MemStats, pieces int) {
	c.rounds = append(c.rounds, float64(took)/float64(pieces))
	c.ns = median(c.rounds)
	c.allocs += (float64(memory.Mallocs)/float64(pieces) - c.allocs) / float64(len(c.rounds))
	c.bytes += (float64(memory.TotalAlloc)/float64(pieces) - c.bytes) / float64(len(c.rounds))
}

func runBatch(e entrant, callers, n int) (time.Duration, runtime.MemStats) {
	calls := make([]func(), callers)
	for i := range calls {
		calls[i] = e.caller()
	}
	var before, after runtime.MemStats
	var all sync.WaitGroup
	runtime.GC() // nobody pays for the garbage of the entrant before
	runtime.ReadMemStats(&before)
	start := time.Now()
	for _, call := range calls {
		all.Go(func() {
			for range n {
				call()
			}
		})
	}
	all.Wait()
	took := time.Since(start)
	runtime.ReadMemStats(&after)
	after.Mallocs -= before.Mallocs
	after.TotalAlloc -= before.TotalAlloc
	return took, after
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func (cs costs) of(c client) (cost, bool) {
	i := slices.IndexFunc(cs, func(x cost) bool { return x.name == c.name })
	if i < 0 {
		return cost{}, false
	}
	return cs[i], true
}

// speed is how fast c is as a multiple of base: the median over pairs of rounds.
func (c cost) speed(base cost) float64 {
	ratios := make([]float64, len(c.rounds))
	for i := range ratios {
		ratios[i] = base.rounds[i] / c.rounds[i]
	}
	return median(ratios)
}

// added formats the time and the allocations that x has beyond those of c.
func (c cost) added(x cost) string {
	return fmt.Sprintf("%.0f (%.0f)", x.ns-c.ns, max(x.allocs-c.allocs, 0))
}

// A table prints aligned rows when its test or benchmark ends.
type table struct{ *tabwriter.Writer }

func newTable(tb testing.TB, title string, columns ...string) table {
	t := table{tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)}
	fmt.Fprintf(t, "\n%s\n", title)
	t.row(columns...)
	tb.Cleanup(func() { _ = t.Flush() })
	return t
}

func (t table) row(cells ...string) {
	for _, cell := range cells {
		fmt.Fprint(t, cell, "\t")
	}
	fmt.Fprintln(t)
}

// cells formats the cost of each client, or a dash for one that did not enter.
func (cs costs) cells(clients []client, format func(cost) string) (cells []string) {
	for _, c := range clients {
		cell := "-"
		if x, ok := cs.of(c); ok {
			cell = format(x)
		}
		cells = append(cells, cell)
	}
	return cells
}

func names(clients []client) (names []string) {
	for _, c := range clients {
		names = append(names, c.name)
	}
	return names
}

// mustSucceed makes a call as a user would, and panics unless it ends in a 200.
func mustSucceed(rt http.RoundTripper, req *http.Request) {
	resp, err := rt.RoundTrip(req)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil || resp.StatusCode != http.StatusOK {
		panic(fmt.Sprint(resp.Status, err))
	}
}

func newRequest(method, url string, body io.Reader) *http.Request {
	req, err := http.NewRequest(method, url, body)
	if err != nil {
		panic(err)
	}
	return req
}
