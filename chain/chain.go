// Package chain keeps retries from multiplying along a chain of services.
//
// If three services in a row each make five attempts, one call becomes 125 requests to a
// fourth that is down. With [Handler] around the handler of each, only the service next to
// the failure retries, and the fourth gets five.
package chain

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"slices"

	"github.com/rebound/rebound/internal/defaults"
	"github.com/rebound/rebound/internal/retryafter"
	"github.com/rebound/rebound/internal/spent"
)

// Handler returns next, with "X-Should-Retry: false" added to a failure that follows a call
// which has spent its retries. rebound, and the SDKs of OpenAI and Anthropic, obey it.
//
// The call must be made through a rebound transport, with the context of the request or one
// derived from it. A failure is a 5xx, a 408 or a 429. The header is also added if the call
// was itself told not to retry. It is not added if the call was never retried, as a POST is
// not, so the service before this one can still ride out a short outage.
func Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		marking := &writer{ResponseWriter: w, calls: spent.Flag{Context: req.Context()}}
		inner := req.WithContext(&marking.calls)
		defer func() { req.MultipartForm = inner.MultipartForm }() // net/http removes the files of this one
		next.ServeHTTP(marking, inner)
	})
}

// A writer has the methods that handlers look for by type assertion, and passes them on.
type writer struct {
	http.ResponseWriter
	calls spent.Flag
}

func (w *writer) WriteHeader(status int) {
	if w.calls.Marked() && (status >= http.StatusInternalServerError || slices.Contains(defaults.Statuses(), status)) {
		w.Header().Set(retryafter.ShouldRetryHeader, "false")
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *writer) Flush() { _ = w.FlushError() }

func (w *writer) FlushError() error { return http.NewResponseController(w.ResponseWriter).Flush() }

func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

// CloseNotify is deprecated, but gin and others assert it.
func (w *writer) CloseNotify() <-chan bool {
	closed := make(chan bool, 1)
	context.AfterFunc(w.calls.Context, func() { closed <- true })
	return closed
}

func (w *writer) ReadFrom(r io.Reader) (int64, error) { return io.Copy(w.ResponseWriter, r) }
