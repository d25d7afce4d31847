package config_test

import (
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/config"
	"github.com/rebound/rebound/failover"
)

func guardAt(t *testing.T, f *config.File, url string, stage rebound.Stage) rebound.Guard {
	t.Helper()
	guards := planFor(t, f, "GET", url).Guards
	i := slices.IndexFunc(guards, func(g rebound.Guard) bool { return g.Stage() == stage })
	require.GreaterOrEqual(t, i, 0, "%s has no %v", url, stage)
	return guards[i]
}

func TestAReloadKeepsTheGuardsAndBudgetsThatDidNotChange(t *testing.T) {
	const text = `
defaults: {breaker: {open_for: %s}, bulkhead: on, budget: {burst: 5}}
routes:%s
  - {name: a, match: {host: %s}, ratelimit: {per_second: 1, key_header: X-A}, breaker: {min_calls: 5}}
  - {match: {host: b}, ratelimit: {per_second: 1, key_header: %s}, hedge: on, routes: [{match: {path_prefix: /in}, hedge: on}]}`
	dir := newFolder(t)
	old := dir.load(text, "1s", "", "a", "X-B")
	f := dir.reload(old, text, "2s", "\n  - {match: {host: first}, hedge: on}", "a:80", "X-Other")
	same := func(url string, stage rebound.Stage) bool {
		return guardAt(t, old, url, stage) == guardAt(t, f, url, stage)
	}

	assert.True(t, same("http://other/", rebound.StageBulkhead))
	assert.Same(t, planFor(t, old, "GET", "http://a/").Budget, planFor(t, f, "GET", "http://a/").Budget)
	assert.True(t, same("http://a/", rebound.StageRateLimit), "a route is known by its name")
	assert.True(t, same("http://b/", rebound.StageHedge), "or by its match, wherever it has moved")
	assert.True(t, same("http://b/in", rebound.StageHedge))

	assert.False(t, same("http://other/", rebound.StageBreaker))
	assert.False(t, same("http://a/", rebound.StageBreaker), "what it takes from the defaults has changed")
	assert.False(t, same("http://b/", rebound.StageRateLimit))
	for _, other := range []string{"http://first/", "http://b/in"} {
		assert.NotSame(t, guardAt(t, f, "http://b/", rebound.StageHedge), guardAt(t, f, other, rebound.StageHedge))
	}
}

func TestAPoolIsTheSameOneUntilWhatItSendsChanges(t *testing.T) {
	const text = `routes: [{name: api, endpoints: [https://a], headers: {X-Key: one}, tls: {server_name: b}, failover: {eject_after: 2}, max_attempts: 2}]`
	dir := newFolder(t)
	old := dir.load(text)
	for change, kept := range map[[2]string]bool{
		{"max_attempts: 2", "max_attempts: 3"}: true,
		{"eject_after: 2", "eject_after: 3"}:   false,
		{"https://a", "https://u:p@a"}:         false,
		{"one", "two"}:                         false,
		{"server_name: b", "server_name: c"}:   false,
	} {
		f := dir.reload(old, "%s", strings.Replace(text, change[0], change[1], 1))
		assert.Equal(t, kept, guardAt(t, old, "http://api/", rebound.StageFailover) == guardAt(t, f, "http://api/", rebound.StageFailover), change)
	}
}

func statesOf(t *testing.T, f *config.File) map[string]failover.State {
	states := map[string]failover.State{}
	for _, s := range guardAt(t, f, "http://api/", rebound.StageFailover).(*failover.Pool).Hosts() {
		states[s.Host] = s.State
	}
	return states
}

func TestEndpointsKeepTheirHealthWhileOthersComeAndGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const text = `routes: [{name: api, failover: {balance: round_robin}, endpoints: [%s]}]`
		dir, n := newFolder(t), &network{status: map[string]int{"bad": -1}}
		old := dir.load(text, "http://bad, http://a, http://gone")
		for client := clientOf(t, old, n); statesOf(t, old)["bad"] != failover.Ejected; {
			get(t, client, "http://api/")
		}

		f := dir.reload(old, text, `http://new, {url: "http://a", weight: 2}, http://bad`)

		assert.Equal(t, map[string]failover.State{"bad": "ejected", "a": "healthy", "new": "healthy"}, statesOf(t, f))
		assert.Contains(t, statesOf(t, old), "gone", "the old file is as it was")
		client := clientOf(t, f, n)
		n.seen = nil
		for range 6 {
			get(t, client, "http://api/")
		}
		assert.ElementsMatch(t, []string{"new/", "new/", "a/", "a/", "a/", "a/"}, n.seen)

		clear(n.status)
		time.Sleep(10 * time.Second)
		for range 6 {
			get(t, client, "http://api/")
		}
		assert.Equal(t, failover.Healthy, statesOf(t, f)["bad"])
	})
}

func TestHealthChecksPassToTheNewFileWithItsSecrets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const text = `routes: [{name: api, endpoints: [http://a, http://sick], headers: {X-Key: {file: key}}, failover: {health_check: %s}}]`
		var mu sync.Mutex
		checks := map[string]int{}
		base := everyHost(func(w http.ResponseWriter, req *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			if req.URL.Path == "/up" {
				checks[req.Header.Get("X-Key")]++
			}
			if req.URL.Host == "sick" {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		})
		checksIn := func(d time.Duration) map[string]int {
			time.Sleep(d)
			mu.Lock()
			defer mu.Unlock()
			defer func() { checks = map[string]int{} }()
			return checks
		}
		dir := newFolder(t)
		dir.write("key", "old")
		old := dir.load(text, "{path: /up}")
		oldClient := clientOf(t, old, base)
		get(t, oldClient, "http://api/")
		require.Equal(t, map[string]int{"old": 5}, checksIn(4500*time.Millisecond))

		dir.write("key", "new")
		f := dir.reload(old, text, "{path: /up}")
		oldClient.CloseIdleConnections()

		assert.Equal(t, failover.Unhealthy, statesOf(t, f)["sick"])
		assert.Empty(t, checksIn(10*time.Second))
		get(t, clientOf(t, f, base), "http://api/")
		assert.Equal(t, map[string]int{"new": 5}, checksIn(4500*time.Millisecond))
		assert.Equal(t, failover.Healthy, statesOf(t, dir.reload(f, text, "off"))["sick"], "no check could bring it back")
	})
}

func TestAReloadDoesNotHoldOnToTheFileBefore(t *testing.T) {
	const text = `routes: [{name: api, endpoints: http://a, breaker: on, headers: {X-Key: {file: key}}}]`
	dir := newFolder(t)
	dir.write("key", "k")
	f := dir.load(text)
	first := weak.Make(guardAt(t, f, "http://api/", rebound.StageFailover).(*failover.Pool))

	f = dir.reload(f, "%s", strings.Replace(text, "http://a", "http://b", 1))
	runtime.GC()

	assert.Nil(t, first.Value())
	runtime.KeepAlive(f)
}
