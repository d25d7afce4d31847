// Package replay gives each attempt of a call its own reader of the request body.
//
// It never sets Request.GetBody. With that, net/http repeats requests by itself,
// without limit and whatever their method.
package replay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"

	"github.com/rebound/rebound/internal/spool"
)

// ErrSpent is in the error of an attempt for which there is no body to be had.
var ErrSpent = errors.New("the request body cannot be sent again")

var errAttemptOver = errors.New("rebound: read of a request body whose attempt is over")

// Has reports whether req has a body.
func Has(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// Close closes the body of req, if it has one.
func Close(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}

// Limits says how a body that can be read only once is recorded.
type Limits struct {
	InMemory int64       // of this body; the rest goes to a temporary file
	Memory   spool.Limit // of all bodies, in memory
	Total    spool.Limit // of all bodies, in memory and on disk

	// MayRepeat says that the request may be sent again, and ForHooks that a hook may
	// read the body first. With neither, there is no need to record it.
	MayRepeat, ForHooks bool
}

// Relayed marks a body that a proxy passes on. Its client could have sent it again
// if a server turned it away unprocessed, and so the proxy must be able to.
type Relayed interface {
	io.ReadCloser
	Relayed()
}

// maxBeforeRefusal is above what is sent of a body before the refusal of its stream
// can arrive, which HTTP/2's flow control limits.
const maxBeforeRefusal = 4 << 20

// A Body owns the caller's request body, and closes it once. A nil one stands for
// no body. It is safe for concurrent use, as hedged attempts need.
type Body struct {
	source     source
	resendable bool // after a server has refused it unprocessed

	// The maker of a stream may set trailers while a retry is being written. So each
	// attempt has a copy of the declared ones, which gets their values at its end.
	trailer, declared http.Header

	mu       sync.Mutex
	readers  []*reader // those that are open and depend on the source
	finished bool
}

// A source gives out readers that each start at the first byte of a body. They are
// independent, because net/http may still be reading an earlier one.
type source interface {
	open(ctx context.Context) (io.ReadCloser, error)
	replayable() bool
	// close ends all readers that depend on the source, and closes the caller's body.
	close()
}

// New takes over the body of req.
func New(req *http.Request, limits Limits) *Body {
	if !Has(req) {
		return nil
	}
	if req.GetBody != nil {
		return &Body{source: &getBodySource{first: req.Body, getBody: req.GetBody}, resendable: true}
	}
	if section := newSectionSource(req.Body); section != nil {
		return &Body{source: section, resendable: true}
	}
	_, relayed := req.Body.(Relayed)
	var most int64
	switch {
	case (limits.MayRepeat || limits.ForHooks) && req.ContentLength <= limits.Total.Max:
		most = limits.Total.Max
	case relayed:
		most = maxBeforeRefusal
	}
	return &Body{
		source: newRecording(req.Body, limits, most), resendable: limits.MayRepeat || relayed,
		trailer: req.Trailer, declared: req.Trailer.Clone(),
	}
}

// AfterFirst is for a request that has been sent once as it came, body and all.
func AfterFirst(req *http.Request) *Body {
	if !Has(req) {
		return nil
	}
	return &Body{source: &getBodySource{getBody: req.GetBody}, resendable: true}
}

// Replayable reports whether the whole body can be sent again.
func (b *Body) Replayable() bool { return b == nil || b.source.replayable() }

// Streaming reports whether the caller is still writing the body.
func (b *Body) Streaming() bool {
	if b == nil {
		return false
	}
	r, ok := b.source.(*recording)
	return ok && r.streaming()
}

// CutOffBefore makes the readers of attempts with a lower number fail.
func (b *Body) CutOffBefore(number int) {
	if b != nil {
		b.cutOff(func(r *reader) bool { return r.number < number })
	}
}

func (b *Body) cutOff(over func(*reader) bool) {
	b.mu.Lock()
	readers := slices.Clone(b.readers)
	b.mu.Unlock()
	for _, r := range readers {
		if over(r) {
			r.discard()
		}
	}
}

func (b *Body) open(ctx context.Context, number int) (*reader, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.finished {
		return nil, errAttemptOver
	}
	src, err := b.source.open(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrSpent, err)
	}
	r := &reader{owner: b, ctx: ctx, src: src, number: number, trailer: b.declared.Clone()}
	if _, independent := b.source.(*getBodySource); !independent {
		b.readers = append(b.readers, r)
	}
	return r, nil
}

// Finish ends the call. Only the upload whose response is returned may go on, and
// the caller's body is closed when that is done. resp is nil if none is returned.
func (b *Body) Finish(upload *Upload, resp *http.Response) {
	if b == nil {
		return
	}
	winner := upload.opened
	if resp == nil {
		winner = nil
	}
	b.mu.Lock()
	b.finished = true
	open, sending := len(b.readers), slices.Contains(b.readers, winner)
	b.mu.Unlock()
	if open == 0 {
		b.source.close()
		return
	}
	b.cutOff(func(r *reader) bool { return r != winner })
	if r, ok := b.source.(*recording); ok {
		r.stop()
	}
	switch {
	case !sending || resp.StatusCode == http.StatusSwitchingProtocols:
	case resp.Body == http.NoBody:
		winner.abandon()
	default:
		resp.Body = &earlyAnswer{resp.Body, winner}
	}
}

// done notes that r needs the source no longer.
func (b *Body) done(r *reader) {
	b.mu.Lock()
	i := slices.Index(b.readers, r)
	if i >= 0 {
		b.readers = slices.Delete(b.readers, i, i+1)
	}
	last := i >= 0 && b.finished && len(b.readers) == 0
	b.mu.Unlock()
	if last {
		b.source.close()
	}
}
