package ranges

import (
	"errors"
	"fmt"
	"net/http"
)

// A way is one way to ask for the rest of a body.
type way uint8

const (
	ifRange    way = iota // with Range and If-Range
	plainRange            // with a Range that has both ends, which older servers need, and no condition
	asBefore              // with the caller's own headers, which may be signed
)

// ways returns those that are safe for r, the cheapest first.
func (r *representation) ways() []way {
	switch {
	case r.validator == "", r.unzipped: // only the whole can be compared, or unzipped again
		return []way{asBefore}
	case !r.dated && !isQuoted(r.validator): // If-Range would take it for a date
		return []way{plainRange, asBefore}
	}
	return []way{ifRange, plainRange, asBefore}
}

// ask sets the headers of a request for the bytes from offset on.
func (r *representation) ask(h http.Header, offset int64, w way) {
	switch {
	case w == asBefore:
		return
	case r.end < 0:
		// Nothing may be left, and an empty range is an error: ask for a byte again.
		h.Set("Range", fmt.Sprintf("bytes=%d-", max(offset-1, 0)))
	case r.end != r.size || w == plainRange:
		h.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, r.end-1))
	default:
		h.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	if h.Del("If-Range"); w == ifRange {
		h.Set("If-Range", r.validator)
	}
}

var (
	errChanged  = errors.New("the content has changed")
	errEncoding = errors.New("the encoding has changed")
	errLength   = errors.New("the length has changed")
	errNoEnd    = errors.New("the server did not say where the content ends")
)

// locate checks that resp, which was asked for in the way w, is a piece of r which has the
// byte at offset, or ends the whole there. It returns where it starts.
func (r *representation) locate(resp *http.Response, offset int64, w way) (from int64, err error) {
	status := resp.StatusCode
	switch {
	case status/100 == 2 && r.validator == "":
		return r.start, r.checkCopy(resp)
	case status != http.StatusOK && status != http.StatusPartialContent:
		return 0, fmt.Errorf("the server answered %d", status)
	}
	from, to, size, ok := extentOf(resp)

	// A 206 in answer to If-Range should leave out Last-Modified and Content-Encoding, though
	// not the ETag (RFC 9110, section 15.3.7). But some servers encode a whole and not its
	// parts, under one validator. Their sizes differ.
	brief := w == ifRange && status == http.StatusPartialContent && size >= 0 && size == r.size
	l := labelsOf(resp.Header)
	switch {
	case !r.dated && l.etag != r.validator, r.dated && (l.etag != "" || l.modified != r.validator && (l.modified != "" || !brief)):
		return 0, errChanged
	case l.encoding != r.encoding && (l.encoding != 0 || !brief), resp.Uncompressed != r.unzipped:
		return 0, errEncoding
	case size >= 0 && r.size >= 0 && size != r.size:
		return 0, errLength
	case !ok || from > offset || to >= 0 && to < offset:
		return 0, errors.New("the server sent another range than was asked for")
	case r.end < 0 && size < 0 && (to >= 0 || endsOnlyByClosing(resp)):
		return 0, errNoEnd
	}
	if size >= 0 {
		r.size = size
	}
	if r.end < 0 {
		r.end = r.size
	}
	return from, nil
}

// checkCopy checks the header of a second copy. Its bytes are checked as they come.
func (r *representation) checkCopy(resp *http.Response) error {
	l := labelsOf(resp.Header)
	switch {
	case l.sum(resp, first(resp.Header["Content-Type"])) != r.labels:
		return errChanged
	case l.encoding != r.encoding || resp.Uncompressed != r.unzipped:
		return errEncoding
	case r.length >= 0 && lengthOf(resp) != r.length:
		return errLength
	case endsOnlyByClosing(resp):
		return errNoEnd
	}
	return nil
}
