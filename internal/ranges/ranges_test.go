package ranges_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/ranges"
	"github.com/rebound/rebound/internal/spool"
)

// A server is a retrier that answers each request for the rest from its content.
type server struct {
	content, etag string

	ranges.Retrier // the rest is not called
	ranges.Origin
}

func (s *server) NewRetrier() ranges.Retrier    { return s }
func (*server) Begin(*http.Request) spool.Limit { return spool.Limit{} }
func (*server) Progress()                       {}
func (*server) GiveUp(why error) error          { return why }

func (s *server) Retry(req *http.Request, _ error) (*http.Response, error) { return s.answer(req), nil }

// answer breaks off after three bytes.
func (s *server) answer(req *http.Request) *http.Response {
	w := httptest.NewRecorder()
	w.Header().Set("ETag", s.etag)
	http.ServeContent(w, req, "", time.Time{}, strings.NewReader(s.content))
	resp := w.Result()
	resp.Body = io.NopCloser(io.MultiReader(io.LimitReader(resp.Body, 3), iotest.ErrReader(io.ErrUnexpectedEOF)))
	return resp
}

func TestABodyGivesTheExactBytesOrAnError(t *testing.T) {
	for etag, want := range map[string]string{`"v1"`: "0123456789", `"v2"`: "012"} {
		s := &server{content: "0123456789", etag: `"v1"`}
		req := httptest.NewRequestWithContext(t.Context(), "GET", "/", nil)
		resp := s.answer(req)
		require.True(t, ranges.Wrap(req, resp, s))
		s.etag = etag

		got, err := io.ReadAll(resp.Body)

		assert.Equal(t, want, string(got))
		assert.Equal(t, want == s.content, err == nil)
	}
}
