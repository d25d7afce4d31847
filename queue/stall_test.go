package queue_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/queue"
)

// BenchmarkBesideHungReceivers times a request to a new receiver, which answers in
// 50 ms, beside 1,000 that hang with 20 requests each. It also times the first
// request and a burst of 1,000 after the worker is started again.
func BenchmarkBesideHungReceivers(b *testing.B) {
	testenv.Long(b)
	onEachStore(b, func(b *testing.B, newStore func() queue.Store) {
		c := newCrowd(b, newStore(), queue.Config{Timeout: 10 * time.Second}, forEver)
		alone := c.work()
		c.serve("first", 1)
		burstAlone := c.serve("first", 1000)
		alone()
		for range 20 {
			c.send(1, nil, badHosts(1000)...)
		}
		stop := c.work()
		time.Sleep(15 * time.Second)
		c.locked(func() { require.Len(b, c.tried, 1001) })

		var times []time.Duration
		for b.Loop() {
			for range 100 { // for long enough to meet a wave of timeouts
				times = append(times, c.serve(fmt.Sprint("new", len(times)), 1))
				time.Sleep(100 * time.Millisecond)
			}
		}
		b.ReportMetric(c.serve("first", 1000).Seconds(), "s/burst")
		stop()
		defer c.work()()
		b.ReportMetric(c.serve("restarted", 1).Seconds(), "s/restarted")
		slices.Sort(times)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(burstAlone.Seconds(), "s/burst-alone")
		b.ReportMetric(times[len(times)/2].Seconds(), "s/median")
		b.ReportMetric(times[len(times)-1].Seconds(), "s/longest")
		c.locked(func() { b.ReportMetric(float64(c.peak), "open") })
	})
}
