package respbody

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/rebound/rebound/internal/neterr"
	"github.com/rebound/rebound/internal/replay"
	"github.com/rebound/rebound/internal/timing"
)

// An Ending is how a body came to its end.
type Ending struct {
	Response *http.Response
	Err      error         // nil for a clean end
	Lasted   time.Duration // since the headers
	Reading  time.Duration // the part of that spent in Read, waiting for the server
}

// OnBreak calls broke once if the body of resp, the answer to sent, ends in what failure
// takes for one. A nil failure takes every error for one. An end that is the caller's
// doing is none: ctx has ended, the body is closed, or the upload is at fault. The reader
// gets what it would have got anyway.
func OnBreak(ctx context.Context, sent *http.Request, resp *http.Response, failure func(Ending) error, broke func(error)) {
	if resp.Body != http.NoBody && resp.StatusCode != http.StatusSwitchingProtocols {
		resp.Body = &breakable{body: resp.Body, ctx: ctx, sent: sent, resp: resp, failure: failure, broke: broke, began: timing.Now()}
	}
}

type breakable struct {
	body    io.ReadCloser
	ctx     context.Context
	sent    *http.Request
	resp    *http.Response
	failure func(Ending) error
	broke   func(error)

	began, reading time.Duration
	over           atomic.Bool
}

func (b *breakable) Read(p []byte) (int, error) {
	before := timing.Now()
	n, err := b.body.Read(p)
	now := timing.Now()
	b.reading += now - before
	if err != nil && !b.over.Swap(true) {
		b.end(err, now)
	}
	return n, err
}

func (b *breakable) end(err error, now time.Duration) {
	if err == io.EOF { //nolint:errorlint // Only a bare EOF is a clean end.
		err = nil
	} else if CallerCaused(b.ctx, b.sent, err) {
		return
	}
	if b.failure != nil {
		err = b.failure(Ending{Response: b.resp, Err: err, Lasted: now - b.began, Reading: b.reading})
	}
	if err != nil {
		b.broke(err)
	}
}

// CallerCaused reports whether err, from the body of the answer to sent, is the caller's doing.
func CallerCaused(ctx context.Context, sent *http.Request, err error) bool {
	kind := neterr.Of(err)
	return ctx.Err() != nil || timing.Expired(ctx) || kind == neterr.Canceled || kind == neterr.Withdrawn ||
		replay.Failed(sent) || kind == neterr.Timeout && replay.Unfinished(sent)
}

func (b *breakable) Close() error {
	b.over.Store(true)
	return b.body.Close()
}
