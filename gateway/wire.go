package gateway

import (
	"io"
	"net/http"
	"sync"

	"github.com/rebound/rebound/internal/replay"
	"github.com/rebound/rebound/internal/sendonce"
	"github.com/rebound/rebound/internal/tlsname"
)

// wire is the base transport of a route. It sees each attempt.
type wire struct {
	usual, upgrades *http.Transport
	copies          *tlsname.Pools
}

func (w wire) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil && len(req.Trailer) > 0 {
		req = withTrailers(req)
	}
	return w.PoolFor(req).RoundTrip(req)
}

// PoolFor makes w a [sendonce.Relay].
func (w wire) PoolFor(req *http.Request) *http.Transport {
	if _, ok := req.Header["Upgrade"]; ok {
		return w.upgrades
	}
	return w.usual
}

// Through makes w a [tlsname.Relay].
func (w wire) Through(pool *http.Transport) http.RoundTripper { return wire{pool, pool, w.copies} }

// Copies makes w a [tlsname.Keeper].
func (w wire) Copies() *tlsname.Pools { return w.copies }

var (
	_ sendonce.Relay = wire{}
	_ tlsname.Relay  = wire{}
	_ tlsname.Keeper = wire{}
	_ replay.Relayed = relayedBody{}
)

// A relayedBody may go over HTTP/2, where a healthy endpoint turns requests away each time
// it renews a connection. The transport keeps its start, to send it on the next.
type relayedBody struct{ *clientBody }

func (relayedBody) Relayed() {}

// withTrailers gives an attempt the client's trailers when its body ends. It has
// a map of its own, since the server may be writing to the client's.
func withTrailers(req *http.Request) *http.Request {
	client := exchangeIn(req.Context()).req.Trailer
	req = new(*req)
	req.Trailer = req.Trailer.Clone()
	req.Body = atEOF{req.Body, sync.OnceFunc(func() {
		for name := range req.Trailer {
			req.Trailer[name] = client[name]
		}
	})}
	return req
}

type atEOF struct {
	io.ReadCloser
	do func()
}

func (b atEOF) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.do()
	}
	return n, err
}
