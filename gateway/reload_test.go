package gateway_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/config"
	"github.com/rebound/rebound/gateway"
	"github.com/rebound/rebound/internal/testcert"
	"github.com/rebound/rebound/reboundtest"
)

// An operated gateway has its file in a folder, and reloads as the command does.
type operated struct {
	*running
	dir  string
	file *config.File
}

func operate(t *testing.T) *operated { return &operated{dir: t.TempDir()} }

func (o *operated) write(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(o.dir, name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// serve starts the gateway, or reloads it.
func (o *operated) serve(t *testing.T, format string, args ...any) {
	t.Helper()
	path, load := o.write(t, "rebound.yaml", fmt.Sprintf(format, args...)), config.Load
	if o.running != nil {
		load = o.file.Reload
	}
	var err error
	o.file, err = load(path)
	require.NoError(t, err)
	if o.running == nil {
		o.running = start(t, o.file, gateway.Config{})
	} else {
		require.NoError(t, o.Reload(o.file))
	}
}

func TestAReloadKeepsAnOpenCircuitAndAnEjection(t *testing.T) {
	good, bad, broken := scripted(t), scripted(t, reboundtest.Step{Status: 502}), scripted(t, reboundtest.Step{Status: 502})
	const routes = `
defaults: {backoff: {initial: 0s}, budget: off}
routes:
  - {name: %s, match: {path_prefix: /other}, endpoints: %[2]q}
  - {name: circuit, match: {path_prefix: /circuit}, endpoints: %[3]q, breaker: {min_calls: 2, open_for: 1h}}
  - {name: pool, endpoints: [%[2]q, %[4]q], failover: {balance: round_robin, eject_after: 2, eject_for: 1h, max_eject_for: 1h}}`
	o := operate(t)
	load := func() []int {
		for range 20 {
			o.get(t, "/")
			o.get(t, "/circuit")
		}
		return []int{len(bad.Requests()), len(broken.Requests())}
	}
	o.serve(t, routes, "before", good.URL, broken.URL, bad.URL)
	before := load()

	o.serve(t, routes, "after", good.URL, broken.URL, bad.URL)

	assert.Equal(t, before, load())
	assert.NotContains(t, before, 0)
}

func TestAReloadKeepsThePaceOfARouteUntilItsEndpointsChange(t *testing.T) {
	spent := scripted(t, reboundtest.Step{Status: 429, Header: http.Header{"Retry-After": {"3600"}}})
	const route = "routes: [{name: api, endpoints: %q, max_retry_after: 0s, preserve_host: true, attempt_timeout: %s}]"
	o := operate(t)
	o.serve(t, route, spent.URL, "1m")
	var clients int
	heldBack := func() bool {
		clients++ // whatever Host they give, they share the quota
		sent := len(spent.Requests())
		o.raw(t, fmt.Sprintf("GET / HTTP/1.1\r\nHost: %d.test\r\nConnection: close\r\n\r\n", clients))
		return len(spent.Requests()) == sent
	}
	require.Eventually(t, heldBack, patience, tick)

	o.serve(t, route, spent.URL, "2m")
	assert.Contains(t, []bool{heldBack(), heldBack()}, true, "one may be a probe")

	o.serve(t, route, scripted(t).URL, "2m")
	status, _ := o.get(t, "/")
	assert.Equal(t, 200, status)
}

func TestAReloadKeepsConnectionsUntilTheirCertificateChanges(t *testing.T) {
	whoCalls := func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, req.RemoteAddr) }
	for _, http2 := range []bool{false, true} {
		ca, o := testcert.NewCA(t), operate(t)
		plain, secure := upstream(t, whoCalls), ca.Serve("orders.test", http2, whoCalls)
		renew := func() {
			cert, key := ca.Issue("gateway")
			o.write(t, "client.pem", cert+key)
		}
		reload := func() (connections [2]string) {
			o.serve(t, `routes: [{match: {path_prefix: /tls}, endpoints: %q, tls: {ca: ca.pem, cert: client.pem, server_name: orders.test}},
  {endpoints: %q}]`, secure.URL, plain)
			for i, path := range []string{"/", "/tls"} {
				_, connections[i] = o.get(t, path)
				require.Contains(t, connections[i], "127.0.0.1:")
			}
			return connections
		}
		o.write(t, "ca.pem", ca.PEM)
		renew()
		first := reload()

		assert.Equal(t, first, reload())
		renew()
		assert.NotEqual(t, first[1], reload()[1])
	}
}

func TestAReloadEndsTheHealthChecksOfARouteThatIsGone(t *testing.T) {
	var checks atomic.Int64
	old := upstream(t, func(http.ResponseWriter, *http.Request) { checks.Add(1) })
	o := operate(t)
	o.serve(t, "routes: [{endpoints: %q, failover: {health_check: {path: /up, every: 10ms}}}]", old)
	o.get(t, "/")
	require.Eventually(t, func() bool { return checks.Load() > 3 }, patience, tick)

	o.serve(t, "routes: [{endpoints: %q}]", scripted(t).URL)

	before := checks.Load()
	time.Sleep(200 * time.Millisecond)
	assert.LessOrEqual(t, checks.Load(), before+1, "one may have been on its way")
}
