package gateway_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rebound/rebound/config"
	"github.com/rebound/rebound/gateway"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/reboundtest"
)

const (
	patience = 30 * time.Second // for what should happen at once
	tick     = 5 * time.Millisecond
)

func TestMain(m *testing.M) {
	testenv.MostlyWaits()
	goleak.VerifyTestMain(m)
}

func file(t *testing.T, format string, args ...any) *config.File {
	t.Helper()
	f, err := config.Parse("test.yaml", fmt.Appendf(nil, format, args...))
	require.NoError(t, err)
	return f
}

// oneRoute sends everything to endpoint, with no waits between attempts.
func oneRoute(t *testing.T, endpoint, more string) *config.File {
	t.Helper()
	return file(t, "routes: [{name: only, endpoints: %q, backoff: {kind: constant, initial: 0s}, %s}]", endpoint, more)
}

func scripted(t *testing.T, script ...reboundtest.Step) *reboundtest.Server {
	server := reboundtest.NewServer(script...)
	t.Cleanup(server.Close)
	return server
}

func upstream(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// A running gateway serves on loopback until its test ends.
type running struct {
	*gateway.Gateway
	addr   string
	client *http.Client
	log    logBuffer
	stop   context.CancelFunc
	done   chan struct{} // Serve has returned
}

func start(t *testing.T, f *config.File, cfg gateway.Config) *running {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	g := &running{addr: listener.Addr().String(), done: make(chan struct{})}
	g.client = &http.Client{
		Transport:     &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: 16},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       patience,
	}
	cfg.Logger = slog.New(slog.NewTextHandler(&g.log, nil))
	cfg.AccessLog = cfg.Logger
	g.Gateway, err = gateway.New(f, cfg)
	require.NoError(t, err)

	var ctx context.Context
	ctx, g.stop = context.WithCancel(t.Context())
	go func() {
		defer close(g.done)
		assert.NoError(t, g.Serve(ctx, listener))
	}()
	t.Cleanup(func() {
		g.client.CloseIdleConnections()
		<-g.done
		g.Close()
		assert.NotContains(t, g.log.String(), "panic")
	})
	return g
}

// overBothProtocols runs test with a client that speaks HTTP/1.1, then HTTP/2.
func overBothProtocols(t *testing.T, test func(t *testing.T, speak func(*running) *running)) {
	for _, major := range []int{1, 2} {
		t.Run(fmt.Sprint("HTTP", major), func(t *testing.T) {
			t.Parallel()
			test(t, func(g *running) *running {
				protocols := new(http.Protocols)
				protocols.SetHTTP1(major == 1)
				protocols.SetUnencryptedHTTP2(major == 2)
				g.client.Transport.(*http.Transport).Protocols = protocols
				return g
			})
		})
	}
}

// open sends a request, with header given as names and values in turn.
func (g *running) open(t *testing.T, method, path string, body io.Reader, header ...string) *http.Response {
	t.Helper()
	req, err := http.NewRequest(method, "http://"+g.addr+path, body)
	require.NoError(t, err)
	for i := 0; i < len(header); i += 2 {
		req.Header.Add(header[i], header[i+1])
	}
	resp, err := g.client.Do(req)
	require.NoError(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	return resp
}

func (g *running) get(t *testing.T, path string) (int, string) {
	t.Helper()
	resp := g.open(t, "GET", path, nil)
	return resp.StatusCode, readAll(t, resp.Body)
}

// dial writes text as it is, on a connection of its own.
func (g *running) dial(t *testing.T, text string) (net.Conn, *bufio.Reader) {
	t.Helper()
	conn, err := net.Dial("tcp", g.addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = io.WriteString(conn, text)
	require.NoError(t, err)
	return conn, bufio.NewReader(conn)
}

func (g *running) raw(t *testing.T, text string) *http.Response {
	t.Helper()
	_, in := g.dial(t, text)
	resp, err := http.ReadResponse(in, nil)
	require.NoError(t, err)
	return resp
}

func (g *running) awaitLog(t *testing.T, pattern string) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Regexp(t, pattern, g.log.String()) }, patience, tick)
}

func readAll(t *testing.T, r io.Reader) string {
	t.Helper()
	data, err := io.ReadAll(r)
	require.NoError(t, err)
	return string(data)
}

func readLine(t *testing.T, r *bufio.Reader) string {
	t.Helper()
	line, err := r.ReadString('\n')
	require.NoError(t, err)
	return line
}

func await(t *testing.T, event <-chan struct{}) {
	t.Helper()
	select {
	case <-event:
	case <-time.After(patience):
		require.Fail(t, "it did not happen")
	}
}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
