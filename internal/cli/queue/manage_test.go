package queue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/queue"
	"github.com/rebound/rebound/reboundtest"
)

func TestRequestsAreCountedAndPickedByHostAndStatus(t *testing.T) {
	t.Parallel()
	store, server := newStorePath(t), reboundtest.NewServer(reboundtest.Step{Status: 410}, reboundtest.Step{Status: 503})
	defer server.Close()
	host := strings.TrimPrefix(server.URL, "http://")
	add := func(url string) string { return strings.TrimSpace(runQueue(t, store, "add", url).Stdout) }
	gone, failed := add(server.URL), add(server.URL)
	runQueue(t, store, "work", "--until-empty", "--max-deliveries", "1", "--concurrency", "1")
	waiting, other := add(server.URL), add("http://Other.test/")

	assert.Regexp(t, `^HOST +PENDING +DEAD +OLDEST\n`+host+` +1 +2 +\w+s\nother.test +1 +0 +\w+s\n\(total\) +2 +2 +\w+s\n$`,
		runQueue(t, store, "stats").Stdout)
	assert.Contains(t, runQueue(t, store, "stats", "--json").Stdout, `[{"host":"`+host+`","pending":1,"dead":2,"oldest":"2`)
	for flags, want := range map[string][]string{
		"--host " + host:                      {gone, failed, waiting},
		"--host OTHER.test":                   {other},
		"--host 127.0.0.1":                    {},
		"--pending --host other.test," + host: {waiting, other},
		"--status 5xx":                        {failed},
		"--status 410 --status none":          {gone, waiting, other},
	} {
		assert.Equal(t, want, idsOf(listQueue(t, store, strings.Fields(flags)...)), flags)
	}

	misspelt := runQueue(t, store, "drop", "--dead", "--host", "otter.test")
	assert.Empty(t, misspelt.Stdout)
	assert.Contains(t, misspelt.Stderr, "no request matches")
	assert.Empty(t, runQueue(t, store, "retry", "--dead", "--status", "404").Stdout)
	assert.Equal(t, waiting+"\n", runQueue(t, store, "retry", "--pending", "--host", host).Stdout)
	assert.Equal(t, failed+"\n", runQueue(t, store, "retry", "--status", "503").Stdout)
	assert.Equal(t, gone+"\n", runQueue(t, store, "drop", "--dead", "--host", host).Stdout)
	assert.Equal(t, []string{failed, waiting, other}, idsOf(listQueue(t, store, "--pending")))

	got := clitest.Run(t, "queue", "--store", store, "list", other, gone)
	assert.Equal(t, exit.Failure, got.Code)
	assert.Contains(t, got.Stdout, other)
	assert.Equal(t, fmt.Sprintf("rebound: found no request with the id %q\n", gone), got.Stderr)
}

func TestScrapesOfALargeStoreAreQuickBoundedAndLeaveItAtRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const countTime = 5 * time.Second
		stats := queue.Stats{"": {Pending: 1}, "\xfe": {Pending: 2}, "\xff": {Pending: 2}}
		for i := range maxLabelledHosts + 95 {
			stats[fmt.Sprint("host", i)] = queue.HostStats{Pending: 1}
		}
		var counts atomic.Int64
		registry := prometheus.NewRegistry()
		registry.MustRegister(&collector{ctx: t.Context(), log: slog.New(slog.DiscardHandler), stats: func(context.Context) (queue.Stats, error) {
			if counts.Add(1) > 1 {
				return nil, errors.New("the store is gone")
			}
			time.Sleep(countTime)
			return stats, nil
		}})
		scrape := func() (sums map[string]float64) {
			began := time.Now()
			families, err := registry.Gather()
			require.NoError(t, err)
			assert.Less(t, time.Since(began), countTime)
			sums = map[string]float64{}
			for _, family := range families {
				assert.LessOrEqual(t, len(family.GetMetric()), maxLabelledHosts+1)
				for _, m := range family.GetMetric() {
					sums[family.GetName()] += m.GetGauge().GetValue()
				}
			}
			return sums
		}

		assert.Empty(t, scrape(), "there is no count yet")
		for range 9 {
			time.Sleep(10 * time.Second)
			assert.InDelta(t, maxLabelledHosts+100, scrape()["rebound_queue_pending"], 0)
		}
		assert.EqualValues(t, 1, counts.Load())
		time.Sleep(time.Minute)
		assert.Greater(t, scrape()["rebound_queue_stats_age_seconds"], 150.0, "a count that fails shows as an old one")
		assert.EqualValues(t, 2, counts.Load())
	})
}
