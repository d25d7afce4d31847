package respbody

import (
	"context"
	"net/http"
)

// A Lease is something that an attempt holds until its response is over.
type Lease struct {
	watched
	unwatch func() bool
	earlier *Lease
}

// NewLease calls release once: as [OnDone] would, when ctx ends, or at [Lease.End].
// earlier is another lease of the same response, or nil.
//
// Cancelling a request frees its connection, so code that never closes the body works
// with net/http. It must not leak a lease either.
func NewLease(ctx context.Context, resp *http.Response, release func(), earlier *Lease) *Lease {
	if resp == nil || resp.Body == http.NoBody {
		release()
		return earlier
	}
	l := &Lease{watched: watched{body: resp.Body, done: release}, earlier: earlier}
	if resp.StatusCode == http.StatusSwitchingProtocols { // it outlives its context
		OnDone(resp, l.end)
		return l
	}
	if resp.Body = l; ctx.Done() != nil {
		l.unwatch = context.AfterFunc(ctx, l.end)
	}
	return l
}

func (l *Lease) Read(p []byte) (int, error) {
	n, err := l.body.Read(p)
	if err != nil {
		l.release()
	}
	return n, err
}

// Close closes the response body.
func (l *Lease) Close() error {
	defer l.release()
	return l.body.Close()
}

// End releases l and the earlier leases, and leaves the body open. l may be nil.
func (l *Lease) End() {
	for ; l != nil; l = l.earlier {
		l.release()
	}
}

func (l *Lease) release() {
	if l.unwatch != nil {
		l.unwatch()
	}
	l.end()
}
