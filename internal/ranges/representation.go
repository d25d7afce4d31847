package ranges

import (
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
// It has its own copy of what it needs, since the caller may change the response.
type representation struct {
	validator string // a strong ETag or Last-Modified date; empty if there is none
	size      int64  // of the whole; -1 if unknown
	start     int64  // where the caller's part starts
	end       int64  // where it ends; -1 if unknown, or if there is no validator
	length    int64  // of the first response's body; -1 if unknown

	labels   uint64 // their sum, if hashed
	encoding uint32 // its hash
	hashed   bool   // a second copy could be compared with what has been delivered
	dated    bool   // the validator is a date
	unzipped bool   // by the base transport, so offsets mean nothing to the server
}

// describe makes r what resp, the answer to req, is a part of. It reports whether its body
// could go on after a break.
func (r *representation) describe(req *http.Request, resp *http.Response) (ok bool) {
	if !isPlainGet(req) || resp.StatusCode/100 != 2 || resp.Body == http.NoBody || lengthOf(resp) == 0 {
		return false
	}
	if _, nested := resp.Body.(*Body); nested {
		return false
	}
	if r.start, r.end, r.size, ok = extentOf(resp); !ok {
		return false
	}
	l := labelsOf(resp.Header)
	switch {
	case resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusPartialContent: // has no ranges
	case isStrong(l.etag):
		r.validator = l.etag
	case l.etag == "" && isStrongDate(l.modified, resp.Header):
		r.validator, r.dated = l.modified, true
	}
	r.length, r.encoding, r.unzipped = lengthOf(resp), l.encoding, resp.Uncompressed
	if r.length > 0 && r.validator != "" && req.Response == nil {
		return true
	}
	contentType := first(resp.Header["Content-Type"])
	if (r.length < 0 || r.validator == "") && readahead.IsLiveType(contentType, r.length) {
		return false
	}

	// After a redirect, a new link may lead to where the validator means nothing.
	if r.validator == "" || req.Response != nil {
		r.hashed, r.labels = r.length <= maxHashed && !endsOnlyByClosing(resp), l.sum(resp, contentType)
	}
	if r.validator == "" {
		r.dropValidator()
		return r.hashed
	}
	return true
}

func isPlainGet(req *http.Request) bool {
	return (req.Method == http.MethodGet || req.Method == "") && req.Header != nil && (req.Body == nil || req.Body == http.NoBody)
}

// dropValidator leaves only whole copies, each of which ends where it ends.
func (r *representation) dropValidator() { r.validator, r.dated, r.end = "", false, -1 }

// labels is what a response says about its version and its form.
type labels struct {
	etag, modified string
	encoding       uint32 // hashed
}

func labelsOf(h http.Header) labels {
	return labels{first(h["Etag"]), first(h["Last-Modified"]), encodingHash(first(h["Content-Encoding"]))}
}

func encodingHash(encoding string) uint32 { return uint32(hashOf(encoding)) } //nolint:gosec // Half of a hash is a hash.

// sum stands for what the caller has read in the header of resp, which must hold for a
// second copy too.
func (l *labels) sum(resp *http.Response, contentType string) uint64 {
	sum := uint64(resp.StatusCode) //nolint:gosec // Any value will do.
	add := func(value string) { sum = sum*31 + hashOf(value) }
	add(l.etag)
	add(l.modified)
	add(contentType)
	for _, link := range resp.Header["Link"] {
		add(link)
	}
	if resp.StatusCode == http.StatusPartialContent {
		add(first(resp.Header["Content-Range"]))
	}
	return sum
}

// isStrong accepts a digest or a counter with no quotes too, as Azure and Swift send
// them, but not a word that a server may give to everything.
func isStrong(etag string) bool {
	if isQuoted(etag) {
		return true
	}
	return len(etag) >= 16 && strings.Trim(strings.TrimPrefix(etag, "0x"), "0123456789abcdefABCDEF-") == ""
}

func isQuoted(etag string) bool { return len(etag) > 2 && etag[0] == '"' && etag[len(etag)-1] == '"' }

// isStrongDate allows for a file that changes twice within the second that its date names.
func isStrongDate(lastModified string, h http.Header) bool {
	if lastModified == "" {
		return false
	}
	modified, ok := httpdate.Parse(lastModified)
	date, dated := httpdate.Parse(first(h["Date"]))
	return ok && dated && date.Sub(modified) >= time.Second
}

func first(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}

func lengthOf(resp *http.Response) int64 {
	if resp.ContentLength == 0 && resp.ProtoMajor < 2 && resp.Body != http.NoBody && first(resp.Header["Content-Length"]) == "" {
		return -1 // a mock that did not say
	}
	return resp.ContentLength
}

var contentRange = regexp.MustCompile(`^(?i:bytes)[ =]+(\d{1,18})-(\d{1,18})/(\d{1,18}|\*)$`)

// extentOf returns the offsets that the body of resp runs from and to, and the
// size of the whole. The last two are -1 if unknown.
func extentOf(resp *http.Response) (from, to, size int64, ok bool) {
	length := lengthOf(resp)
	if resp.StatusCode != http.StatusPartialContent {
		return 0, length, length, true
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

// endsOnlyByClosing reports whether a break in the body of resp would look like its end.
func endsOnlyByClosing(resp *http.Response) bool {
	return resp.ContentLength < 0 && resp.ProtoMajor == 1 && len(resp.TransferEncoding) == 0 && !resp.Uncompressed
}
