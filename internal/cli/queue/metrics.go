package queue

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"

	"github.com/rebound/rebound/internal/cli/daemon"
	"github.com/rebound/rebound/internal/redact"
	"github.com/rebound/rebound/queue"
)

const (
	maxLabelledHosts = 2000

	// Counting a large store takes seconds. However often it is scraped, a worker
	// spends a twentieth of its time on that at most.
	restFactor = 20
	leastRest  = time.Second

	// After so long, a scrape makes do with the last count.
	scrapePatience = 3 * time.Second
)

var (
	byHost      = []string{"host"}
	pendingDesc = prometheus.NewDesc("rebound_queue_pending", "Requests that are waiting or being delivered.", byHost, nil)
	deadDesc    = prometheus.NewDesc("rebound_queue_dead", "Dead letters.", byHost, nil)
	oldestDesc  = prometheus.NewDesc("rebound_queue_oldest_age_seconds", "The age of the oldest pending request.", byHost, nil)
	countedDesc = prometheus.NewDesc("rebound_queue_stats_age_seconds", "The time since the store was last counted.", nil, nil)
)

func serveAdmin(ctx context.Context, address string, q *queue.Queue, log *slog.Logger) (stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	registry := prometheus.NewRegistry()
	registry.MustRegister(&collector{ctx: ctx, stats: q.Stats, log: log})
	server, err := daemon.ServeAdmin(ctx, address, registry, log)
	if err != nil {
		cancel()
		return nil, err
	}
	return func() { cancel(); _ = server.Close() }, nil
}

// A collector serves the counts of a store as metrics.
type collector struct {
	ctx   context.Context
	stats func(context.Context) (queue.Stats, error)
	log   *slog.Logger

	counting  singleflight.Group
	restUntil time.Time // guarded by counting
	last      atomic.Pointer[count]
}

type count struct {
	at    time.Time
	hosts queue.Stats // by label
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{pendingDesc, deadDesc, oldestDesc, countedDesc} {
		descs <- desc
	}
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	select {
	case <-c.counting.DoChan("", func() (any, error) { c.refresh(); return nil, nil }):
	case <-time.After(scrapePatience):
	}
	last := c.last.Load()
	if last == nil {
		return
	}
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	gauge(countedDesc, time.Since(last.at).Seconds())
	for host, counts := range last.hosts {
		gauge(pendingDesc, float64(counts.Pending), host)
		gauge(deadDesc, float64(counts.Dead), host)
		if !counts.Oldest.IsZero() {
			gauge(oldestDesc, ageOf(counts).Seconds(), host)
		}
	}
}

// refresh counts the store again, if it has rested for long enough.
func (c *collector) refresh() {
	began := time.Now()
	if began.Before(c.restUntil) {
		return
	}
	stats, err := c.stats(c.ctx)
	if err != nil {
		if c.restUntil = time.Now().Add(leastRest); c.ctx.Err() == nil {
			c.log.Warn("the store could not be counted", "error", redact.Error(err))
		}
		return
	}
	c.restUntil = time.Now().Add(max(leastRest, restFactor*time.Since(began)))
	hosts := queue.Stats{otherHosts: {}} // so that the sums of an empty queue are 0, and not absent
	for i, row := range rowsOf(stats) {
		if i >= maxLabelledHosts {
			row.Host = otherHosts
		}
		hosts[row.Host] = hosts[row.Host].Plus(row.HostStats)
	}
	c.last.Store(&count{began, hosts})
}
