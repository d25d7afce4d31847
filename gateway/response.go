package gateway

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"net/http"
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
	if x.route.stripped != "" || x.route.PreserveHost {
		x.relocate(resp.Header)
	}

	// ReverseProxy would copy the header value by value, and parse its Content-Type
	// to tell a stream. That of any other response can be handed over.
	if !mayBeStream(resp) && len(x.Header()) == 0 {
		maps.Copy(x.Header(), resp.Header)
		resp.Header = nil
	}
	return nil
}

func mayBeStream(resp *http.Response) bool {
	const events = "text/event-stream"
	kind := resp.Header.Get("Content-Type")
	return resp.ContentLength < 0 || resp.StatusCode == http.StatusSwitchingProtocols ||
		len(kind) >= len(events) && strings.EqualFold(kind[:len(events)], events)
}

// discourageRetries tells a client that the gateway has done the retrying, so that the two
// do not multiply.
func discourageRetries(h http.Header, record rebound.Record) {
	if record.Exhausted() && h != nil {
		h.Set(retryafter.ShouldRetryHeader, "false")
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
