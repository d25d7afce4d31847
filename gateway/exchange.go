package gateway

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"time"

	"github.com/rebound/rebound/internal/proxypool"
	"github.com/rebound/rebound/internal/urlpath"
)

// surelyBuffered is how much of a body net/http takes without writing anything.
// Its buffer holds twice that. Most responses then need only one deadline.
const surelyBuffered = 1 << 10

// piece is how much a client must take within each ClientTimeout, however much the
// endpoint gives at once. Under the default, 1.1 kB a second is enough.
const piece = 32 << 10

var errBrokenResponse = errors.New("the response broke off")

// An exchange is one request and its response. It is the ResponseWriter that
// ReverseProxy writes to.
type exchange struct {
	client  http.ResponseWriter
	control http.ResponseController
	gateway *Gateway
	req     *http.Request
	body    *clientBody // nil if there is none
	began   time.Time

	route   *route
	path    urlpath.Path
	proxy   httputil.ReverseProxy
	buffers proxypool.Buffers

	interim interim

	call     call
	resp     *http.Response
	err      error
	status   int
	sent     int64
	relaying bool // resp is not yet passed on whole
}

type exchangeKey struct{}

// exchangeIn returns the exchange for which a request with this context was sent on.
func exchangeIn(ctx context.Context) *exchange {
	x, _ := ctx.Value(exchangeKey{}).(*exchange)
	return x
}

func newExchange(w http.ResponseWriter, req *http.Request, g *Gateway) *exchange {
	x := &exchange{client: w, control: *http.NewResponseController(w), gateway: g, req: req, began: time.Now()}
	if req.ContentLength != 0 {
		// Otherwise HTTP/1 throws the rest of the body away when the response starts.
		_ = x.control.EnableFullDuplex()
		x.body = &clientBody{src: req.Body, control: &x.control, timeout: g.cfg.ClientTimeout, ask: x.askForBody}
	}
	return x
}

// forward sends the request on. The proxy is the exchange's own, so that its hooks
// need no context to find their way back here.
func (x *exchange) forward() {
	x.proxy = httputil.ReverseProxy{
		Transport: x.route.transport,
		Rewrite:   x.rewrite,
		ModifyResponse: func(resp *http.Response) error {
			x.endInterim()
			return x.modifyResponse(resp)
		},
		ErrorHandler: func(w http.ResponseWriter, req *http.Request, err error) {
			x.endInterim()
			x.handleError(w, req, err)
		},
		BufferPool: &x.buffers,
		ErrorLog:   x.gateway.errorLog,
	}
	req := x.req
	if x.body != nil && req.ProtoMajor == 1 && req.Header["Expect"] == nil { // which is the endpoint's to answer
		x.body.readAhead(req.ContentLength)
		if err := x.body.err(); err != nil {
			x.handleError(x, req, err)
			return
		}
	}
	if !req.ProtoAtLeast(1, 1) && req.Header["Upgrade"] != nil { // HTTP/1.0 has no 101 either
		req = req.Clone(req.Context())
		req.Header.Del("Upgrade")
	}
	x.beginInterim()
	x.proxy.ServeHTTP(x, req)
	x.relaying = false
}

func (x *exchange) WriteHeader(status int) {
	if status < http.StatusOK {
		x.passInterim(status)
		return
	}
	x.status = status
	header := x.Header()
	if _, typed := header["Content-Type"]; !typed {
		header["Content-Type"] = nil // or net/http guesses one
	}
	if x.req.ProtoMajor == 1 && x.body != nil && !x.body.complete.Load() {
		header.Set("Connection", "close") // end may have to break off a read
		defer x.body.answeredEarly()
	}
	x.client.WriteHeader(status)
}

func (x *exchange) Write(p []byte) (written int, err error) {
	for err == nil && written < len(p) {
		var n int
		n, err = x.writePiece(p[written:min(written+piece, len(p))])
		written += n
	}
	return written, err
}

func (x *exchange) writePiece(p []byte) (int, error) {
	if x.sent+int64(len(p)) > surelyBuffered {
		x.expectReader()
		defer x.relax()
	}
	n, err := x.client.Write(p)
	x.sent += int64(n)
	return n, err
}

func (x *exchange) FlushError() error {
	x.expectReader()
	defer x.relax()
	return x.control.Flush()
}

// expectReader gives the client a while to take the next piece of the response.
func (x *exchange) expectReader() {
	_ = x.control.SetWriteDeadline(time.Now().Add(x.gateway.cfg.ClientTimeout))
}

// relax keeps a quiet stream open. In HTTP/2 a deadline ends one even when
// nothing is being written.
func (x *exchange) relax() {
	if x.req.ProtoMajor > 1 {
		_ = x.control.SetWriteDeadline(time.Time{})
	}
}

// Hijack ties the connection to the context, since the server forgets it.
func (x *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if x.body != nil && !x.body.complete.Load() { // the tunnel and the transport would both read the client
		return nil, nil, errors.New("the endpoint switched protocols before the end of the request body")
	}
	conn, buffered, err := x.control.Hijack()
	if err == nil {
		x.status = http.StatusSwitchingProtocols
		context.AfterFunc(x.req.Context(), func() { _ = conn.Close() })
	}
	return conn, buffered, err
}

// answer gives the gateway's own response, which tells nothing but its status.
func (x *exchange) answer(status int) {
	// A body that is left unread costs an HTTP/1 client its connection, and resets
	// an HTTP/2 stream, which some clients take for the answer.
	const worthReading = 64 << 10
	if n := x.req.ContentLength; n > 0 && n <= worthReading && x.body.err() == nil && x.req.Header.Get("Expect") == "" {
		_, _ = io.Copy(io.Discard, x.body)
	}
	http.Error(x, http.StatusText(status), status)
}

func (x *exchange) end() {
	x.endInterim() // a panic may have skipped it
	x.body.end()
	x.expectReader() // the server has yet to write what is buffered

	ctx, now := x.req.Context(), time.Now()
	broken := x.relaying && ctx.Err() == nil // or else it is the client that left
	if broken && x.err == nil {
		x.err = errBrokenResponse
	}
	if m := x.gateway.metrics; m != nil {
		r := result{status: x.status, broken: broken}
		if x.route != nil {
			r.route = x.route.Match.Name
		}
		m.record(ctx, r, now.Sub(x.began))
	}
	if log := x.gateway.cfg.AccessLog; log != nil && log.Enabled(ctx, slog.LevelInfo) {
		x.log(log.Handler(), now)
	}
}
