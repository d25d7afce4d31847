package queue_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/queue"
	"github.com/rebound/rebound/queue/internal/testbroker"
)

// BenchmarkBesideHungReceivers times a request to a new receiver, which answers in
// 50 ms, beside 1,000 that hang with 20 requests each. It also times a request
// before any of those has been tried, one after a restart, and a burst of 1,000.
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
		cold := c.serve("first", 1)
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
		b.ReportMetric(cold.Seconds(), "s/cold")
		b.ReportMetric(burstAlone.Seconds(), "s/burst-alone")
		b.ReportMetric(times[len(times)/2].Seconds(), "s/median")
		b.ReportMetric(times[len(times)-1].Seconds(), "s/longest")
		c.locked(func() { b.ReportMetric(float64(c.peak), "open") })
	})
}

// The broker's window for each queue is smaller than the number of these receivers, and
// the distant one has enough to do that its backlog is moved aside like theirs.
func TestOnABrokerHungReceiversHoldUpNeitherANewOneNorABusyOne(t *testing.T) {
	url, _ := testbroker.NewStore(t)
	c := newCrowd(t, openBroker(t, url), queue.Config{Timeout: time.Hour}, forEver)
	c.send(6, nil, badHosts(1100)...)
	defer c.work()()
	require.Eventually(t, func() (all bool) {
		c.locked(func() { all = len(c.tried) == 1100 })
		return all
	}, time.Minute, 50*time.Millisecond)
	require.Less(t, c.serve("new", 1), time.Minute)
	require.Less(t, c.serve("distant", 400), time.Minute)
}
