package credential_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound/internal/credential"
)

func TestLeftOrigin(t *testing.T) {
	for hops, left := range map[string]bool{
		"https://a":                      false,
		"https://a/x https://A:443/y":    false,
		"http://a https://a":             false,
		"https://a http://a":             true,
		"https://a https://a:8443":       true,
		"https://a https://sub.a":        true,
		"https://a https://b https://a/": true,
	} {
		var req *http.Request
		for hop := range strings.FieldsSeq(hops) {
			next := new(http.Request)
			if next.URL, _ = url.Parse(hop); req != nil {
				next.Response = &http.Response{Request: req}
			}
			req = next
		}
		assert.Equal(t, left, credential.LeftOrigin(req), hops)
	}
}
