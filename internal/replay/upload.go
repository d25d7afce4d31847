package replay

import (
	"errors"
	"io"
	"net/http"
)

var errConsumed = errors.New("it read a body that an earlier hook had set, and did not replace it")

// An Upload is the body of one attempt. The zero Upload is that of a request with
// no body. The request that its methods take must be the attempt's own copy.
type Upload struct {
	body   *Body
	number int
	opened *reader // from body; nil if the caller's own is sent as it came
	given  *reader // in the request: opened, or around what a hook put there

	replacement *sectionSource // what a hook put there, if that can be read again
}

// Attach gives req a body from its first byte on, for the attempt with this number.
// A body that is for hooks is always watched, to see what they do with it.
func (b *Body) Attach(req *http.Request, number int, forHooks bool) (Upload, error) {
	if b == nil {
		return Upload{}, nil
	}
	u := Upload{body: b, number: number}
	if own, ok := b.source.(*getBodySource); ok && !forHooks && own.takeFirst() != nil {
		return u, nil // unwrapped, net/http writes it together with the headers
	}
	if err := u.reopen(req); err != nil {
		return u, err
	}
	if !forHooks {
		req.Body = u.opened.withShortcut()
	}
	return u, nil
}

func (u *Upload) reopen(req *http.Request) error {
	r, err := u.body.open(req.Context(), u.number)
	if err != nil {
		return err
	}
	if u.given != nil {
		u.given.successor.Store(r)
		u.given.discard()
	}
	u.opened, u.given, req.Body = r, r, r
	if r.trailer != nil {
		req.Trailer = r.trailer
	}
	return nil
}

// AfterHook makes sure that req has a whole body, whatever a hook did with the one
// it was given.
func (u *Upload) AfterHook(req *http.Request) error {
	switch given := u.given; {
	case given == nil:
	case !given.is(req.Body):
		req.GetBody = nil // it would bring back the body that was replaced
		if !Has(req) {
			given.discard()
			u.given = nil
			return nil
		}
		if survivesClose(req.Body) {
			u.replacement = newSectionSource(req.Body)
		} else {
			u.replacement = nil
		}
		u.given = &reader{owner: u.body, ctx: req.Context(), src: replacedBody{req.Body, given}}
		req.Body = u.given
	case !given.used(): // untouched, so still whole
	case given != u.opened:
		return errConsumed
	default:
		return u.reopen(req) // the hook read it, to hash it perhaps
	}
	return nil
}

// A replacedBody is what a hook put in place of a reader, which it may be reading from.
type replacedBody struct {
	io.ReadCloser
	original *reader
}

func (b replacedBody) Close() error {
	defer b.original.discard()
	return b.ReadCloser.Close()
}

// Abort closes the body of req, which will not be sent.
func (u *Upload) Abort(req *http.Request) {
	if !u.given.is(req.Body) {
		Close(req)
	}
	u.given.discard()
}

// Replaced reports whether a hook has put another body in the request.
func (u *Upload) Replaced() bool { return u.given != u.opened }

// MayResend reports whether the body may be sent again after a server has refused it
// unprocessed. A stream that was not to be repeated must be still unread.
func (u *Upload) MayResend() bool {
	return u.opened == nil || u.given != u.opened || u.body.resendable || !u.opened.touched.Load()
}

// CanRewind reports whether Rewind would succeed now.
func (u *Upload) CanRewind() bool {
	return u.given != nil && (u.given == u.opened && u.body.Replayable() || u.replacement != nil)
}

// Rewind gives req its body afresh, after a send that no server acted on. It reports
// whether it could.
func (u *Upload) Rewind(req *http.Request) bool {
	switch {
	case u.given == nil:
		return false
	case u.given == u.opened:
		return u.reopen(req) == nil
	case u.replacement == nil:
		return false
	}
	body, err := u.replacement.open(req.Context())
	req.Body = body
	return err == nil
}

// OwnError returns the error of the body itself, if that is what failed the attempt.
// net/http dresses it up as a network error.
func (u *Upload) OwnError() error {
	if u.opened == nil {
		return nil
	}
	if err := u.opened.err.Load(); err != nil {
		return *err
	}
	return nil
}

// Caused reports whether reading the body of req gives err too. It is for an attempt
// whose body was sent as it came, so that it cost nothing if it succeeded.
func (b *Body) Caused(err error, upload *Upload, req *http.Request) bool {
	if b == nil || upload.opened != nil {
		return false
	}
	own, ok := b.source.(*getBodySource)
	return ok && own.failsWith(req.Context(), err)
}

// SurvivesClose reports whether the body of req can still be read after a Close.
func SurvivesClose(req *http.Request) bool { return !Has(req) || survivesClose(req.Body) }
