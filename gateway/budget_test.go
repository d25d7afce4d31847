package gateway_test

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/gateway"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/reboundtest"
)

func TestARequestThatASpentQuotaHoldsBackGets429(t *testing.T) {
	server := scripted(t, reboundtest.Step{Header: http.Header{"Ratelimit": {`"api";r=0;t=3600`}}})
	g := start(t, oneRoute(t, server.URL, ""), gateway.Config{})
	g.get(t, "/")
	g.get(t, "/") // the probe that confirms it

	resp := g.open(t, "POST", "/", nil)

	assert.Equal(t, http.StatusTooManyRequests, resp.StatusCode)
	assert.Regexp(t, `^3[56]\d\d$`, resp.Header.Get("Retry-After"))
	assert.Len(t, server.Requests(), 2)
}

func TestARequestThatAnOverloadHoldsBackGets503(t *testing.T) {
	server := scripted(t, reboundtest.Step{Status: http.StatusGatewayTimeout, Delay: 20 * time.Millisecond})
	g := start(t, oneRoute(t, server.URL, "max_attempts: 1, max_retry_after: 0s"), gateway.Config{})

	resp := g.open(t, "GET", "/", nil)
	for began := time.Now(); resp.StatusCode == http.StatusGatewayTimeout && time.Since(began) < patience; {
		resp = g.open(t, "GET", "/", nil)
	}

	assert.Equal(t, http.StatusServiceUnavailable, resp.StatusCode)
	assert.Equal(t, "1", resp.Header.Get("Retry-After"))
}

// The client makes no retries: the gateway finds the pace for it.
func TestABatchThroughTheGatewayOnSockets(t *testing.T) {
	testenv.Long(t)
	const jobs, workers = 2000, 200
	for _, budget := range []string{"off", "{}"} {
		nginx := testenv.StartNginx(t, "limit_req_zone $server_port zone=all:1m rate=100r/s; log_format dot '.';",
			"access_log access.log dot; location / { limit_req zone=all burst=100 nodelay; limit_req_status 429; empty_gif; }")
		g := start(t, file(t, "routes: [{endpoints: http://%s, budget: %s}]", nginx.Addr, budget), gateway.Config{})
		g.client.Timeout = time.Minute

		began := time.Now()
		var taken, succeeded atomic.Int64
		var working sync.WaitGroup
		for range workers {
			working.Go(func() {
				for taken.Add(1) <= jobs {
					if status, _ := g.get(t, "/"); status == http.StatusOK {
						succeeded.Add(1)
					}
				}
			})
		}
		working.Wait()

		log, err := os.ReadFile(filepath.Join(nginx.Dir, "access.log"))
		require.NoError(t, err)
		t.Logf("budget %s: %d of %d succeed, load %.2f, %.0f s", budget, succeeded.Load(), jobs, float64(bytes.Count(log, []byte(".")))/jobs, time.Since(began).Seconds())
		if budget != "off" {
			assert.Greater(t, succeeded.Load(), int64(jobs*99/100))
		}
	}
}

func TestAnInnerRouteKeepsThePaceOfTheRouteAroundIt(t *testing.T) {
	server := scripted(t, reboundtest.Step{Status: http.StatusGatewayTimeout, Delay: 20 * time.Millisecond})
	g := start(t, oneRoute(t, server.URL, "max_attempts: 1, max_retry_after: 0s, routes: [{match: {path_prefix: /inner}}]"), gateway.Config{})

	resp := g.open(t, "GET", "/", nil)
	for i, began := 0, time.Now(); resp.StatusCode == http.StatusGatewayTimeout && time.Since(began) < patience; i++ {
		resp = g.open(t, "GET", "/"+strconv.Itoa(i), nil) // or the trouble would seem to be with one path
	}

	assert.Equal(t, http.StatusServiceUnavailable, g.open(t, "GET", "/inner", nil).StatusCode)
}
