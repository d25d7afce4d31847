package gateway_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/gateway"
)

// withOpenStreams starts a gateway with an event stream and a WebSocket open.
func withOpenStreams(t *testing.T, next <-chan struct{}, drain time.Duration) (g *running, stream *bufio.Reader, socket net.Conn) {
	g = start(t, file(t, "routes: [{match: {path_prefix: /ws}, endpoints: %q}, {endpoints: %q}]",
		upstream(t, echoUpgraded), upstream(t, events(next))), gateway.Config{DrainTimeout: drain})
	stream = bufio.NewReader(g.open(t, "GET", "/", nil).Body)
	readLine(t, stream)
	socket, _ = g.upgrade(t, "/ws")
	return g, stream, socket
}

func TestDrainingLetsOpenStreamsFinish(t *testing.T) {
	next := make(chan struct{})
	g, stream, socket := withOpenStreams(t, next, time.Hour)

	g.stop()
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", g.addr)
		return err != nil || conn.Close() != nil
	}, patience, tick, "new connections are refused")

	next <- struct{}{}
	close(next)
	assert.Equal(t, "data: tick\n", readAll(t, stream))
	select {
	case <-g.done:
		require.Fail(t, "Serve returned with a WebSocket open")
	case <-time.After(700 * time.Millisecond): // Shutdown polls twice a second
	}
	fmt.Fprintln(socket, "bye")
	assert.Equal(t, "bye\n", readLine(t, bufio.NewReader(socket)))
	require.NoError(t, socket.Close())
	await(t, g.done)
}

func TestDrainingCutsOffWhatDoesNotFinishInTime(t *testing.T) {
	g, stream, socket := withOpenStreams(t, nil, 50*time.Millisecond)

	g.stop()

	await(t, g.done)
	_, err := io.ReadAll(stream)
	assert.Error(t, err, "a stream that was cut must not look complete")
	assert.Empty(t, readAll(t, socket))
	g.awaitLog(t, "cutting off")
}

func TestServeReportsAListenerThatFails(t *testing.T) {
	g, err := gateway.New(oneRoute(t, "http://a", ""), gateway.Config{})
	require.NoError(t, err)
	defer g.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())

	assert.ErrorIs(t, g.Serve(t.Context(), listener), net.ErrClosed)
}

func TestReloadingUnderLoadDropsNoRequest(t *testing.T) {
	endpoints := []string{named(t, "a"), named(t, "b")}
	g := start(t, oneRoute(t, endpoints[0], ""), gateway.Config{})
	var callers sync.WaitGroup
	var answered atomic.Int64
	for range 8 {
		callers.Go(func() {
			for range 100 {
				resp, err := g.client.Post("http://"+g.addr, "", strings.NewReader("never retried"))
				if assert.NoError(t, err) {
					assert.Equal(t, 200, resp.StatusCode)
					_, _ = io.Copy(io.Discard, resp.Body)
					resp.Body.Close()
				}
				answered.Add(1)
			}
		})
	}
	for i := 0; answered.Load() < 800; i++ {
		require.NoError(t, g.Reload(oneRoute(t, endpoints[i%2], "")))
		time.Sleep(time.Millisecond)
	}
	callers.Wait()
}

func TestAStreamOutlastsItsRouteAndCloseEndsItsConnection(t *testing.T) {
	next, closed := make(chan struct{}), make(chan struct{})
	old := httptest.NewUnstartedServer(events(next))
	old.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			close(closed)
		}
	}
	old.Start()
	t.Cleanup(old.Close)
	g := start(t, oneRoute(t, old.URL, ""), gateway.Config{})
	stream := g.open(t, "GET", "/", nil).Body

	require.NoError(t, g.Reload(oneRoute(t, named(t, "new"), "")))
	assert.Error(t, g.Reload(file(t, "")))

	_, body := g.get(t, "/")
	assert.Equal(t, "new /", body)
	next <- struct{}{}
	close(next)
	assert.Equal(t, "data: tick\ndata: tick\n", readAll(t, stream))
	g.stop()
	await(t, g.done)
	g.Close()
	await(t, closed)
}
