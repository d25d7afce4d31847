package gateway_test

import (
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/breaker"
	"github.com/rebound/rebound/bulkhead"
	"github.com/rebound/rebound/gateway"
)

func TestSlowUploadersDoNotOpenTheBreaker(t *testing.T) {
	t.Parallel()
	circuits, err := breaker.New(breaker.Config{})
	require.NoError(t, err)
	endpoint := upstream(t, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
	g := start(t, oneRoute(t, endpoint, "attempt_timeout: 1s"), gateway.Config{Options: []rebound.Option{rebound.WithGuard(circuits)}})

	var answers []func() int
	for range 60 {
		_, in := g.dial(t, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000\r\n\r\nthe start")
		answers = append(answers, func() int { return readResponse(t, in).StatusCode })
	}
	for _, answer := range answers {
		require.Equal(t, http.StatusGatewayTimeout, answer())
	}
	assert.Equal(t, breaker.Closed, circuits.Hosts()[0].State)
}

// answersEarly is an endpoint that begins its answer without asking for the body, and
// ends it when finish is closed.
func answersEarly(t *testing.T, finish <-chan struct{}) string {
	return upstream(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if !assert.NoError(t, err) {
			return
		}
		defer func() { _ = conn.Close() }()
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nthe start")
		select {
		case <-finish:
			fmt.Fprint(conn, " and the end")
		case <-t.Context().Done():
		}
	})
}

func TestASlotIsFreedWhenAClientHangsUpAfterAnEarlyAnswer(t *testing.T) {
	for name, rest := range map[string]string{
		"to Expect":                   "Expect: 100-continue\r\nContent-Length: 100\r\n\r\n",
		"to Expect, having sent some": "Expect: 100-continue\r\nContent-Length: 100\r\n\r\nthe start",
		"to Expect, having sent all":  "Expect: 100-continue\r\nContent-Length: 3\r\n\r\nall",
		"to an upload":                "Content-Length: 100\r\n\r\nthe start",
	} {
		t.Run(name, func(t *testing.T) {
			slots, err := bulkhead.New(bulkhead.Config{})
			require.NoError(t, err)
			g := start(t, oneRoute(t, answersEarly(t, nil), ""), gateway.Config{Options: []rebound.Option{rebound.WithGuard(slots)}})

			conn, in := g.dial(t, "PUT / HTTP/1.1\r\nHost: a\r\n"+rest)
			require.Equal(t, http.StatusOK, readResponse(t, in).StatusCode)
			require.Equal(t, 1, slots.Hosts()[0].InFlight)
			require.NoError(t, conn.Close())
			assert.Eventually(t, func() bool { return slots.Hosts()[0].InFlight == 0 }, patience, tick)
		})
	}
}

func TestAClientThatWasNeverAskedForItsBodyGetsAllOfALongAnswer(t *testing.T) {
	t.Parallel()
	finish := make(chan struct{})
	g := start(t, oneRoute(t, answersEarly(t, finish), ""), gateway.Config{ClientTimeout: 500 * time.Millisecond})
	resp := g.raw(t, "PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 100\r\n\r\n")
	time.AfterFunc(time.Second, func() { close(finish) })
	assert.Equal(t, "the start and the end", readAll(t, resp.Body))
}
