package config

import (
	"cmp"
	"io"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/rebound/rebound"
)

// A stockAnswer is a fallback that can be written as data.
type stockAnswer struct {
	status int
	header http.Header
	body   string
}

// read changes the parts of a that v names. It returns nil if v turns it off.
func (a *stockAnswer) read(v value) rebound.Fallback {
	on := v.feature(keys{
		"status":  func(v value) { a.status = v.integer(200, 599) },
		"headers": set(&a.header, value.header),
		"body":    set(&a.body, value.text),
	})
	if !on {
		return nil
	}
	if a.body != "" && (a.status == http.StatusNoContent || a.status == http.StatusNotModified) {
		v.failf("a %d has no body; write body: '', or another status", a.status)
	}
	return a.respond
}

// respond answers 503 unless told otherwise: a failure must not pass for a
// success by default.
func (a stockAnswer) respond(req *http.Request, _ rebound.Record) (*http.Response, error) {
	resp := &http.Response{
		StatusCode:    cmp.Or(a.status, http.StatusServiceUnavailable),
		Header:        a.header.Clone(),
		ContentLength: int64(len(a.body)),
	}
	if a.body != "" && req.Method != http.MethodHead {
		resp.Body = io.NopCloser(strings.NewReader(a.body))
	}
	return resp, nil
}

func (v value) header() http.Header {
	header := http.Header{}
	for _, e := range v.entries() {
		text := e.text()
		if !httpguts.ValidHeaderFieldName(e.name) || !httpguts.ValidHeaderFieldValue(text) {
			e.failf("not a valid header; a name has no spaces, and a value no line breaks")
		}
		if v.doc.hasVariable(text) {
			e.failf(notExpanded + "write the value")
		}
		if name := http.CanonicalHeaderKey(e.name); name == "Content-Length" || name == "Transfer-Encoding" {
			e.failf("it follows from the body; remove it")
		}
		header.Add(e.name, text)
	}
	return header
}
