package rebound

import (
	"fmt"
	"net/http"

	"github.com/rebound/rebound/internal/readahead"
	"github.com/rebound/rebound/internal/respbody"
)

// A Fallback gets the caller's request and the record of a call that has failed,
// and may supply a response or an error to stand in for the failure. If it
// returns neither, the failure stands.
//
// It runs whatever ended the call, an expired deadline too, except for the
// caller's own cancellation and an invalid option. The body of req is spent; that
// of r.Final.Response can be previewed, as in a [Strategy].
//
// A download that breaks after the call has returned gets no fallback.
type Fallback func(req *http.Request, r Record) (*http.Response, error)

// WithFallback sets the fallback. Nil removes one set at an earlier level.
func WithFallback(f Fallback) Option {
	return Option{name: "WithFallback", outermost: true, apply: func(p *policy) { p.fallback = f }}
}

// run returns the result of a failed call, whose own is failed and failure.
func (f Fallback) run(req *http.Request, record Record, keeper *readahead.Keeper, failure error) (*http.Response, error) {
	failed, shown := record.Final.Response, record
	if failed != nil {
		preview := keeper.Preview(failed) // held already, so it keeps its place
		defer preview.End()
		shown.Final.Response = &preview.Response
	}
	resp, err := f(req, shown)
	switch {
	case err != nil:
		if resp != nil && resp.Body != nil {
			_ = resp.Body.Close()
		}
		return nil, &Error{Record: record, err: fmt.Errorf("fallback: %w", err)}
	case resp == nil:
		return failed, failure
	}
	if _, ok := resp.Body.(*readahead.Preview); ok {
		// It is the failed response, changed perhaps, and gets its real body back.
		resp.Body = failed.Body
		*failed = *resp
		return failed, nil
	}
	respbody.Complete(resp)
	return resp, nil
}
