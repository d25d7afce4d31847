//go:build unix

package proxy

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/reboundtest"
)

func (p *runningProxy) metrics(t *testing.T) string {
	t.Helper()
	return statusAndBody(t, "http://"+p.awaitLog(t, `admin=(\S+)`)+"/metrics") + "\n"
}

// awaitMetric waits, since a request is counted just after its client has the answer.
func (p *runningProxy) awaitMetric(t *testing.T, line string) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Contains(c, p.metrics(t), line+"\n") }, clitest.Patience, 5*time.Millisecond)
}

func TestProxyCountsWhatClientsSaw(t *testing.T) {
	server := reboundtest.NewServer(reboundtest.Step{Status: 503}, reboundtest.Step{Status: 201}, reboundtest.Step{Body: "all of it", CutAfter: 3})
	defer server.Close()
	p := startProxy(t, fmt.Sprintf(`
defaults: {backoff: {initial: 0s}, resume: false}
routes:
  - {name: api, match: {path_prefix: /api}, endpoints: %q}
  - {name: stock, match: {path_prefix: /stock}, endpoints: 'http://%s', max_attempts: 1, fallback: {status: 203}}
`, server.URL, testenv.FreeAddr(t)), "--admin", "0")

	if resp, err := http.Get(p.url + "/api"); assert.NoError(t, err) {
		resp.Body.Close()
	}
	if resp, err := http.Post(p.url+"/api", "", nil); err == nil { // it is cut
		resp.Body.Close()
	}
	statusAndBody(t, p.url+"/stock")
	statusAndBody(t, p.url+"/none")

	p.awaitMetric(t, `rebound_gateway_requests_total{http_response_status_code="201",rebound_route="api"} 1`)
	p.awaitMetric(t, `rebound_gateway_requests_total{error_type="broken",http_response_status_code="200",rebound_route="api"} 1`)
	p.awaitMetric(t, `rebound_gateway_requests_total{http_response_status_code="203",rebound_route="stock"} 1`)
	p.awaitMetric(t, `rebound_gateway_requests_total{http_response_status_code="404"} 1`)
	p.awaitMetric(t, `rebound_gateway_request_duration_seconds_count{rebound_route="api"} 2`)
	assert.NotContains(t, p.metrics(t), `http_response_status_code="503"`)
}

func TestProxyShowsAFailedReloadUntilOneSucceeds(t *testing.T) {
	config := routeTo(t)
	p := startProxy(t, config, "--admin", "0")
	p.awaitMetric(t, "rebound_gateway_reload_failures_total 0")

	p.reloadWith(t, "")
	p.awaitMetric(t, "rebound_gateway_last_reload_failed 1")
	p.reloadWith(t, config)
	p.awaitMetric(t, "rebound_gateway_last_reload_failed 0")
	p.awaitMetric(t, "rebound_gateway_reload_failures_total 1")
}

func TestProxyKeepsEverySeriesOfTheLargestFile(t *testing.T) {
	const routes = 1000
	each := testenv.Scale(3, 20)
	server := reboundtest.NewServer()
	defer server.Close()
	var config strings.Builder
	config.WriteString("routes:\n")
	for r := range routes {
		fmt.Fprintf(&config, "- {name: r%d, match: {path_prefix: /%[1]d}, endpoints: [%s", r, server.URL)
		for e := 1; e < each; e++ { // drained, so that nothing is sent to them
			fmt.Fprintf(&config, ", {url: 'http://127.0.0.2:%d', weight: 0}", r*each+e)
		}
		config.WriteString("], breaker: on}\n")
	}
	p := startProxy(t, config.String(), "--admin", "0", "--access-log=false")
	for r := range routes {
		require.Equal(t, "200 ", statusAndBody(t, fmt.Sprint(p.url, "/", r)))
	}

	metrics := p.metrics(t)

	assert.Zero(t, strings.Count(metrics, "otel_metric_overflow")+strings.Count(metrics, "_OTHER"))
	assert.Equal(t, routes*each, strings.Count(metrics, "\nrebound_in_flight{"))
	assert.Equal(t, routes*3, strings.Count(metrics, "\nrebound_breaker_state{"))
	assert.Equal(t, routes, strings.Count(metrics, "\nrebound_calls_total{"))
}
