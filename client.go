package rebound

import (
	"net/http"
	"time"

	"github.com/hashicorp/go-cleanhttp"

	"github.com/rebound/rebound/internal/dial"
	"github.com/rebound/rebound/internal/neterr"
)

// NewClient returns a client that retries, on a connection pool of its own
// from [NewPool]. Make one and keep it, as with any [http.Client].
func NewClient(opts ...Option) *http.Client {
	return &http.Client{Transport: NewTransport(NewPool(), opts...)}
}

// Wrap returns a copy of c that retries. It keeps the transport, cookie jar,
// redirect policy and timeout of c. A nil c stands for the zero client.
func Wrap(c *http.Client, opts ...Option) *http.Client {
	var wrapped http.Client
	if c != nil {
		wrapped = *c
	}
	wrapped.Transport = NewTransport(wrapped.Transport, opts...)
	return &wrapped
}

// NewPool returns the base transport that [NewClient] uses, for callers who
// need to set TLS or a proxy on it before passing it to [NewTransport]. It is
// go-cleanhttp's pooled transport, with room for the connections of a burst.
//
// Its dialer races the addresses of a name and prefers those that have not failed. A peer
// that has vanished is found within a minute, and beneath a [Transport] a connection is
// replaced after three to five minutes. Setting DialContext gives those up, apart from
// HTTP/2's pings. Its errors keep the status with which a proxy refused.
//
// It keeps 256 idle connections for each host and 1,024 in all, or a quarter of the process's
// limit on open files if that is less. An address that has failed comes last for a minute.
// An HTTP/2 connection is pinged after 15 seconds of silence, and closed after 15 more. In
// the middle of an upload a vanished peer is found only on Linux, and that takes a few
// minutes if it had long stopped reading.
func NewPool() *http.Transport {
	pool := cleanhttp.DefaultPooledTransport()
	pool.DialContext = dial.New(30 * time.Second).DialContext
	pool.MaxIdleConns = min(1024, dial.FileLimit()/4)
	pool.MaxIdleConnsPerHost = 256
	pool.OnProxyConnectResponse = neterr.KeepProxyStatus
	pool.HTTP2 = &http.HTTP2Config{SendPingTimeout: 15 * time.Second, PingTimeout: 15 * time.Second}
	return pool
}
