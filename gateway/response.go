package gateway

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/neterr"
	"github.com/rebound/rebound/internal/retryafter"
)

// statusClientLeft is nginx's code for a client that hung up. Only the log has it.
const statusClientLeft = 499

func (x *exchange) modifyResponse(resp *http.Response) error {
	x.resp, x.relaying = resp, true
	x.buffers.Length = resp.ContentLength
	if resp.StatusCode >= http.StatusBadRequest {
		discourageRetries(resp.Header, rebound.RecordOf(resp, nil))
	}
	if x.route.stripped != "" {
		x.restorePrefix(resp.Header)
	}

	// ReverseProxy would copy the header value by value, and parse its Content-Type
	// to tell a stream. One that has a length is no stream, and can be handed over.
	if resp.ContentLength >= 0 && resp.StatusCode != http.StatusSwitchingProtocols && len(x.Header()) == 0 {
		maps.Copy(x.Header(), resp.Header)
		resp.Header = nil
	}
	return nil
}

// discourageRetries tells a client that the gateway has done the retrying, so that the two
// do not multiply.
func discourageRetries(h http.Header, record rebound.Record) {
	if record.Exhausted() && h != nil {
		h.Set(retryafter.ShouldRetryHeader, "false")
	}
}

// restorePrefix puts a stripped prefix back on the paths that a response points to.
// The failover guard has already made paths of the endpoint's own URLs. Those with a
// preserved host stay whole, since they may be there to change the scheme.
func (x *exchange) restorePrefix(h http.Header) {
	for _, name := range [...]string{"Location", "Content-Location"} {
		ref := h.Get(name)
		if strings.HasPrefix(ref, "/") && !strings.HasPrefix(ref, "//") {
			h.Set(name, x.route.stripped+ref)
		} else if u, err := url.Parse(ref); err == nil && x.route.PreserveHost && u.Host != "" && strings.EqualFold(u.Host, x.req.Host) {
			u.RawPath = x.route.stripped + u.EscapedPath()
			u.Path, _ = url.PathUnescape(u.RawPath)
			h.Set(name, u.String())
		}
	}
}

// handleError answers a request for which there is no response to pass on.
func (x *exchange) handleError(_ http.ResponseWriter, req *http.Request, err error) {
	if x.err = err; x.status != 0 {
		return // an upgrade broke, and the connection no longer speaks HTTP
	}
	record := rebound.RecordOf(nil, err)
	discourageRetries(x.Header(), record)
	last := cmp.Or(record.Final.Err, err) // err also holds those of earlier attempts
	refusal, refused := errors.AsType[*rebound.RefusedError](last)
	switch bodyErr := x.body.err(); {
	case errors.Is(bodyErr, os.ErrDeadlineExceeded):
		x.answer(http.StatusRequestTimeout)
	case errors.Is(req.Context().Err(), context.Canceled):
		x.status = statusClientLeft
		panic(http.ErrAbortHandler) // one that only shut its sending side must not get a 200
	case bodyErr != nil:
		x.answer(http.StatusBadRequest)
	case refused:
		seconds := max(math.Ceil(refusal.RetryAfter.Seconds()), 1)
		x.Header().Set("Retry-After", strconv.FormatFloat(seconds, 'f', 0, 64))
		if refusal.Stage == rebound.StageRateLimit || errors.Is(refusal, rebound.ErrThrottled) {
			x.answer(http.StatusTooManyRequests)
		} else {
			x.answer(http.StatusServiceUnavailable)
		}
	case neterr.Of(last) == neterr.Timeout, req.Context().Err() != nil:
		x.answer(http.StatusGatewayTimeout)
	default:
		x.answer(http.StatusBadGateway)
	}
}
