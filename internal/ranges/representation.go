package ranges

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/rebound/rebound/internal/httpdate"
	"github.com/rebound/rebound/internal/readahead"
)

// A representation identifies the bytes of a download, so that pieces of it
// can be told from anything else (RFC 9110, sections 13.1.5 and 15.3.7.3).
type representation struct {
	validator string // a strong ETag, or a Last-Modified date
	encoding  string
	size      int64 // of the whole; -1 if unknown
	end       int64 // where the caller's part ends; -1 if unknown
	unzipped  bool  // by the base transport, so offsets mean nothing to the server
}

// describe makes r what resp is a part of, and returns where its body starts.
func (r *representation) describe(resp *http.Response, validator string) (from int64, ok bool) {
	if resp.ContentLength < 0 && readahead.IsLiveStream(resp) {
		return 0, false
	}
	r.validator, r.encoding, r.unzipped = validator, first(resp.Header["Content-Encoding"]), resp.Uncompressed
	from, r.end, r.size, ok = extentOf(resp)
	return from, ok
}

// strongValidator returns the ETag or date that names exactly these bytes, if any.
func strongValidator(h http.Header) string {
	if etags, ok := h["Etag"]; ok {
		if etag := first(etags); len(etag) >= 2 && etag[0] == '"' && etag[len(etag)-1] == '"' {
			return etag
		}
		return ""
	}
	validator := first(h["Last-Modified"])
	if validator == "" {
		return ""
	}
	// A file may change twice within the second that its date names.
	modified, ok := httpdate.Parse(validator)
	if date, dated := httpdate.Parse(first(h["Date"])); ok && dated && date.Sub(modified) >= time.Second {
		return validator
	}
	return ""
}

func first(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}

var contentRange = regexp.MustCompile(`^(?i:bytes)[ =]+(\d{1,18})-(\d{1,18})/(\d{1,18}|\*)$`)

// extentOf returns the offsets that the body of resp runs from and to, and the
// size of the whole. The last two are -1 if unknown.
func extentOf(resp *http.Response) (from, to, size int64, ok bool) {
	length := resp.ContentLength
	if length == 0 && resp.Body != http.NoBody && first(resp.Header["Content-Length"]) == "" {
		length = -1 // a mock that did not say
	}
	if resp.StatusCode != http.StatusPartialContent {
		return 0, length, length, resp.StatusCode == http.StatusOK
	}
	m := contentRange.FindStringSubmatch(strings.TrimSpace(first(resp.Header["Content-Range"])))
	if m == nil || resp.Uncompressed {
		return 0, 0, 0, false
	}
	from, _ = strconv.ParseInt(m[1], 10, 64)
	last, _ := strconv.ParseInt(m[2], 10, 64)
	size, err := strconv.ParseInt(m[3], 10, 64)
	if err != nil {
		size = -1
	}
	to = last + 1
	return from, to, size, from < to && (size < 0 || to <= size) && (length < 0 || length == to-from)
}

// ask sets the headers of a request for the bytes from offset on.
func (r *representation) ask(h http.Header, offset int64) {
	switch {
	case r.unzipped:
		return // only the whole can be unzipped again
	case r.end >= 0 && r.end != r.size:
		h.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, r.end-1))
	case r.end >= 0:
		h.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	default:
		// Nothing may be left, and an empty range is an error: ask for a byte again.
		h.Set("Range", fmt.Sprintf("bytes=%d-", max(offset-1, 0)))
	}
	h.Set("If-Range", r.validator)
}

// locate checks that resp is a piece of r which has the byte at offset, or ends
// the whole there, and returns where it starts.
func (r *representation) locate(resp *http.Response, offset int64) (from int64, err error) {
	from, to, size, ok := extentOf(resp)
	switch {
	case resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusPartialContent:
		return 0, fmt.Errorf("the server answered %d", resp.StatusCode)
	case strongValidator(resp.Header) != r.validator:
		return 0, errors.New("the content has changed")
	case first(resp.Header["Content-Encoding"]) != r.encoding || resp.Uncompressed != r.unzipped:
		return 0, errors.New("the encoding has changed")
	case size >= 0 && r.size >= 0 && size != r.size:
		return 0, errors.New("the length has changed")
	case !ok || from > offset || to >= 0 && to < offset:
		return 0, errors.New("the server sent another range than was asked for")
	case r.end < 0 && size < 0 && (to >= 0 || endsOnlyByClosing(resp)):
		return 0, errors.New("the server did not say where the content ends")
	}
	if size >= 0 {
		r.size = size
	}
	return from, nil
}

// endsOnlyByClosing reports whether a break in the body of resp, which has no
// length, would look like its end.
func endsOnlyByClosing(resp *http.Response) bool {
	return resp.ProtoMajor == 1 && len(resp.TransferEncoding) == 0 && !resp.Uncompressed
}
