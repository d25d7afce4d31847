package ranges

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"

	"github.com/rebound/rebound/internal/readahead"
	"github.com/rebound/rebound/internal/respbody"
	"github.com/rebound/rebound/internal/spool"
)

// An Origin is where bodies come from. It has no state for any one of them.
type Origin interface {
	// NewRetrier comes at the first break in a body that may go on.
	NewRetrier() Retrier

	// Lost tells of a break in the answer to req after which nothing is tried.
	Lost(req *http.Request, broke error)
}

// A Retrier sends the requests for the rest of a [Body]. The errors that it returns are
// for the reader.
type Retrier interface {
	// RoundTrip sends a request that leads to a new link, as a call of its own.
	http.RoundTripper

	// Begin starts the retries afresh, and returns the limit on their memory. It comes at
	// the first break, and at each break that follows some progress.
	Begin(req *http.Request) spool.Limit

	// Retry takes broke for a failed attempt, and retries with req until it is answered.
	Retry(req *http.Request, broke error) (*http.Response, error)

	// Instead follows an answer that was of no use, and is closed. It sends req at once,
	// and retries until it is answered.
	Instead(req *http.Request, why error) (*http.Response, error)

	// GiveUp follows an answer that was of no use, when nothing is left to try.
	GiveUp(why error) error

	// Progress comes with the first new bytes after a break.
	Progress()
}

// A recovery is the state of a [Body] that has broken.
type recovery struct {
	retrier Retrier
	ctx     context.Context    // of the retries since the last progress
	cancel  context.CancelFunc // of ctx; guarded by Body.mu
	memory  spool.Limit
	target  *http.Request  // as the caller sent it, or with a new link
	ways    []way          // not refused since the last progress; the first is in use
	latest  *http.Response // of the piece

	stalled bool // there has been no progress since the last break
	renewed bool // nor since the link was renewed
}

// resume gets the next piece after a break, or returns why it cannot.
func (b *Body) resume(broke error) error {
	if !b.replacePiece(brokenBody{broke}) || !b.chooseWay() {
		return broke
	}
	r := b.recovery
	resp, err := r.retrier.Retry(b.request(), broke)
	for err == nil {
		from, refusal := b.rep.locate(resp, b.offset, r.ways[0])
		if refusal == nil {
			return b.continueWith(resp, from, broke)
		}
		respbody.Discard(resp)
		if why := b.dropWay(resp.StatusCode, refusal); why != nil {
			return r.retrier.GiveUp(&Error{broke, why})
		}
		resp, err = r.retrier.Instead(b.request(), &Error{broke, refusal})
	}
	return b.readersError(broke, err)
}

// An Error is a break, and why the answers that followed it were of no use.
type Error struct{ Broke, Why error }

func (e *Error) Error() string   { return fmt.Sprintf("%v; cannot resume: %v", e.Broke, e.Why) }
func (e *Error) Unwrap() []error { return []error{e.Broke, e.Why} }

// readersError chooses between a break and the error in which its retries ended. A short
// body with no validator that stays short gives io.ErrUnexpectedEOF bare, as it does with
// net/http, since callers compare it.
func (b *Body) readersError(broke, err error) error {
	if b.rep.validator == "" && broke == io.ErrUnexpectedEOF && b.recovery.ctx.Err() == nil { //nolint:errorlint // As above.
		return broke
	}
	return err
}

func (b *Body) request() *http.Request {
	r := b.recovery
	req := r.target.Clone(r.ctx)
	b.rep.ask(req.Header, b.offset, r.ways[0])
	return req
}

// chooseWay keeps a way that has made progress, and otherwise takes the next in turn. It
// reports whether b is still open.
func (b *Body) chooseWay() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return false
	}
	if b.recovery == nil {
		b.recovery = &recovery{retrier: b.origin.NewRetrier(), target: b.req, ways: b.rep.ways(), cancel: func() {}}
	}
	r := b.recovery
	if r.stalled {
		r.ways = append(r.ways[1:], r.ways[0])
		return true
	}
	ways := b.rep.ways()
	worked := slices.Index(ways, r.ways[0])
	r.ways = slices.Concat(ways[worked:], ways[:worked])
	r.stalled, r.renewed = true, false
	r.cancel()
	r.ctx, r.cancel = context.WithCancel(afterFinalResponse{b.req.Context()})
	r.memory = r.retrier.Begin(r.target.WithContext(r.ctx))
	return true
}

// afterFinalResponse keeps interim responses from a caller's trace, to which none can follow
// the response that it already has.
type afterFinalResponse struct{ context.Context }

func (c afterFinalResponse) Value(key any) any {
	value := c.Context.Value(key)
	if trace, ok := value.(*httptrace.ClientTrace); ok {
		trace = new(*trace)
		trace.Got1xxResponse = nil
		return trace
	}
	return value
}

// dropWay gives up the way that was refused. It returns an error if no other is left.
func (b *Body) dropWay(status int, refusal error) error {
	r := b.recovery
	refused := r.ways[0]
	if status == http.StatusOK || status/100 == 2 && b.rep.validator == "" {
		return refusal // this is all that the server has
	}
	// A signature that one Range breaks, another breaks too.
	signed := refused != asBefore && (status == http.StatusUnauthorized || status == http.StatusForbidden)
	r.ways = slices.DeleteFunc(r.ways, func(w way) bool { return w == refused || signed && w != asBefore })
	switch {
	case len(r.ways) > 0:
		return nil
	case r.renewed || len(redirectsTo(b.req)) == 0:
		return refusal
	}
	if err := b.renewLink(); err != nil {
		return fmt.Errorf("%w, and there is no new link: %w", refusal, err)
	}
	r.ways, r.renewed = b.rep.ways(), true
	return nil
}

var errLive = errors.New("the content has no length, and keeps coming")

// continueWith makes resp the piece, and reads it from where it starts to where the reader
// is. If it breaks on the way, the next Read finds that.
func (b *Body) continueWith(resp *http.Response, from int64, broke error) error {
	// Only its end shows that a body with no length is not a live stream, whose events
	// between two connections would be lost unnoticed. One that breaks again has not shown
	// it, and is not asked for a third time: it may be endless, and cut off by a write timeout.
	if b.rep.validator == "" && resp.ContentLength < 0 {
		keeper := readahead.Keeper{Memory: b.recovery.memory}
		held, err := keeper.Buffer(resp, maxHashed)
		if err != nil {
			return b.readersError(broke, b.recovery.retrier.GiveUp(err))
		}
		if !keeper.HasAll(held) {
			respbody.Discard(held)
			return b.recovery.retrier.GiveUp(&Error{broke, errLive})
		}
		keeper.HandOver()
		resp = held
	}
	delivered := b.delivered()
	if b.recovery.latest = resp; !b.replacePiece(resp.Body) {
		return http.ErrBodyReadAfterClose
	}

	var sum runningHash
	skipped := io.Discard
	if b.rep.validator == "" {
		skipped = &sum
	}
	_, err := io.CopyN(skipped, resp.Body, b.offset-from)
	ended := err == io.EOF //nolint:errorlint // Only a bare EOF is a clean end.
	switch {
	case b.rep.validator == "" && (ended || err == nil && sum.sum() != delivered):
		b.replacePiece(brokenBody{broke})
		return b.recovery.retrier.GiveUp(&Error{broke, errChanged})
	case ended:
		return b.breakAgain(io.ErrUnexpectedEOF)
	case err != nil:
		return b.breakAgain(err)
	}
	return nil
}

func (b *Body) breakAgain(err error) error {
	b.replacePiece(brokenBody{err})
	return nil
}
