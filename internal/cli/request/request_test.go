package request

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/net/http/httpguts"

	"github.com/rebound/rebound/internal/cli/exit"
)

func FuzzAnAcceptedHeaderIsValid(f *testing.F) {
	for _, seed := range []string{"A: b", "A;", "A:", ":", ";", "A: b\r\nC: d", "a b: c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		h := http.Header{}
		if addHeader(h, line) != "" {
			assert.Empty(t, h)
		}
		for name, values := range h {
			assert.True(t, httpguts.ValidHeaderFieldName(name))
			assert.True(t, httpguts.ValidHeaderFieldValue(strings.Join(values, "")))
		}
	})
}

func FuzzAnAcceptedURLFitsARequestLine(f *testing.F) {
	for _, seed := range []string{"a.test", "HTTPS://a.test:1/b/../c?d#e", "http:/a", "[::1]:80/%2f|é", "me:pw@a.test"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		u, err := parseURL(text)
		if err != nil {
			assert.ErrorAs(t, err, new(*exit.Error))
			return
		}
		assert.NotEmpty(t, u.Hostname())
		assert.Regexp(t, `^/[^\x00-\x20]*$`, u.RequestURI())
	})
}
