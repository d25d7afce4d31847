package ranges

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"

	"github.com/rebound/rebound/internal/hostkey"
)

// A Mark is what a later process needs to ask for the rest of a download. It holds no
// secret, so it can be stored.
type Mark struct {
	Validator string `json:"validator"`
	Dated     bool   `json:"dated"`
	Encoding  string `json:"encoding"`
	Size      int64  `json:"size"`   // -1 if unknown
	Source    string `json:"source"` // a digest of where the redirects led
}

// MarkOf returns the mark of resp, the answer to req. It reports false unless that is a
// whole whose rest can be asked for by its offset.
func MarkOf(req *http.Request, resp *http.Response) (Mark, bool) {
	var r representation
	bare := new(*resp)
	bare.Body = nil // describe passes over a body that is being resumed already
	if !r.describe(req, bare) || resp.StatusCode != http.StatusOK || r.validator == "" || r.unzipped {
		return Mark{}, false
	}
	return Mark{r.validator, r.dated, first(resp.Header["Content-Encoding"]), r.size, sourceOf(req, r.dated)}, true
}

// sourceOf leaves out the query, which in a signed link is new each time. As in
// [Body.renewLink], a date is not trusted that far.
func sourceOf(req *http.Request, dated bool) string {
	source := []string{req.URL.Scheme, hostkey.Text(req.URL), req.URL.Path}
	if dated {
		source = append(source, req.URL.RawQuery)
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", source)))
}

// way asks so that the answer has its validator, and can itself be resumed. An answer to
// If-Range may leave a date out.
func (m Mark) way() way {
	if !m.Dated && isQuoted(m.Validator) {
		return ifRange
	}
	return plainRange
}

func (m Mark) representation() *representation {
	return &representation{validator: m.Validator, dated: m.Dated, encoding: encodingHash(m.Encoding), size: m.Size, end: m.Size}
}

// Ask sets the headers of a request for the bytes from offset on, of which there must be some.
func (m Mark) Ask(h http.Header, offset int64) { m.representation().ask(h, offset, m.way()) }

// Locate checks that resp, the answer to req, runs from offset or earlier to the end of
// what m stands for. It returns where it starts.
func (m Mark) Locate(req *http.Request, resp *http.Response, offset int64) (from int64, err error) {
	r := m.representation()
	if from, err = r.locate(resp, offset, m.way()); err != nil {
		return 0, err
	}
	if sourceOf(req, m.Dated) != m.Source {
		return 0, errOtherFile
	}
	if _, to, _, _ := extentOf(resp); to != r.end {
		return 0, errors.New("the server sent only some of the rest")
	}
	return from, nil
}

// IsDownload reports whether the body of resp, the answer to req, is content that already
// exists and could go on after a break. Silence in any other may be a wait for news.
func IsDownload(req *http.Request, resp *http.Response) bool {
	var r representation
	return r.describe(req, resp) && (r.validator != "" || r.length > 0)
}
