//go:build !386

package failover_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/guardtest"
)

// A lateConn keeps its end from net/http until the next write, as a busy scheduler would.
type lateConn struct {
	*net.TCPConn
	ended, noticed chan struct{}
	end, notice    sync.Once
}

func (c *lateConn) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	if err != nil {
		c.end.Do(func() { close(c.ended) })
		<-c.noticed
	}
	return n, err
}

func (c *lateConn) Write(p []byte) (int, error) {
	select {
	case <-c.ended:
		defer c.notice.Do(func() { close(c.noticed) })
	default:
	}
	return c.TCPConn.Write(p)
}

func (c *lateConn) Close() error {
	defer c.notice.Do(func() { close(c.noticed) })
	return c.TCPConn.Close()
}

func TestAPOSTIsNotLostToAConnectionThatAReplicaHasJustClosed(t *testing.T) {
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	leaving, staying := httptest.NewServer(echo), httptest.NewServer(echo)
	defer staying.Close()
	first := &lateConn{ended: make(chan struct{}), noticed: make(chan struct{})}
	base := &http.Transport{DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err == nil && addr == leaving.Listener.Addr().String() {
			first.TCPConn = conn.(*net.TCPConn)
			return first, nil
		}
		return conn, err
	}}
	pool := guardtest.Must(failover.New(failover.Config{Service: "orders", Endpoints: []string{leaving.URL, staying.URL}, Balance: failover.RoundRobin}))
	client := &http.Client{Transport: rebound.NewTransport(base, rebound.WithGuard(pool))}
	defer client.CloseIdleConnections()
	post := func() guardtest.Result {
		return guardtest.Call(client, guardtest.Request(t.Context(), t, "POST", service, io.MultiReader(strings.NewReader("order"))))
	}

	post()
	post()
	leaving.Close()
	<-first.ended
	got := post()
	assert.NoError(t, got.Err)
	assert.Equal(t, "order", got.Body)
}
