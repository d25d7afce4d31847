// Package proxypool holds the connections and memory of a reverse proxy. The
// gateway and the bare proxy that it is measured against both take them from here.
package proxypool

import (
	"context"
	"net"
	"net/http"
	"runtime"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/dial"
)

// SmallBody is the size of a request body that a pool writes together with its headers.
const SmallBody = 4 << 10

// New returns a pool that dials exactly the host it is given, whatever HTTP_PROXY
// says, and that neither asks for compression nor undoes it.
func New() *http.Transport {
	pool := rebound.NewPool()
	pool.Proxy = nil
	pool.DisableCompression = true
	pool.MaxResponseHeaderBytes = 1 << 20
	pool.WriteBufferSize = 2 * SmallBody
	connect := pool.DialContext
	pool.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		c, err := connect(ctx, network, address)
		if ours := dial.Of(c); ours != nil {
			return conn{ours}, nil
		}
		return c, err
	}
	return pool
}

// RaiseHeapFloor makes garbage collections rarer until release is called. A proxy
// keeps so little that Go would collect many times a second. The ballast is never
// touched and takes no memory itself, and unlike a higher GOGC it adds the same
// 16 MiB of garbage to a large heap as to a small one.
func RaiseHeapFloor() (release func()) {
	ballast := make([]byte, 16<<20)
	return func() { runtime.KeepAlive(ballast) }
}
