package flow

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSuspectsAreWhatTheFailuresHaveInCommon(t *testing.T) {
	request := func(line string, id int) *http.Request {
		method, target, _ := strings.Cut(strings.ReplaceAll(line, "#", strconv.Itoa(id)), " ")
		return httptest.NewRequestWithContext(t.Context(), method, target, nil)
	}
	for name, c := range map[string]struct{ failing, suspects, strangers []string }{
		"one URL":        {[]string{"GET /poll"}, []string{"GET /poll"}, []string{"POST /poll", "GET /poll?a=1", "GET /items"}},
		"ids in a path":  {[]string{"GET /users/#/report"}, []string{"GET /users/#/report"}, []string{"GET /users/#/name", "GET /users/#"}},
		"ids in a query": {[]string{"GET /api/search?q=#"}, []string{"GET /api/search?q=#"}, []string{"GET /api/items?q=#"}},
		"two kinds":      {[]string{"GET /api/search?q=#", "POST /api/graphql"}, []string{"GET /api/search?q=#", "POST /api/graphql"}, []string{"POST /api/orders", "GET /api/items"}},
		"all kinds":      {[]string{"GET /kind#/#"}, []string{"GET /any/thing"}, nil},
		"a stray": {
			[]string{"GET /a/#", "GET /a/#", "GET /a/#", "GET /a/#", "GET /a/#", "GET /a/#", "GET /a/#", "GET /a/#", "GET /a/#", "GET /b/#"},
			[]string{"GET /a/#"}, []string{"GET /b/#", "GET /c/#"},
		},
	} {
		var s suspects
		for i := range suspectsKept {
			s.add(request(c.failing[i%len(c.failing)], i))
		}
		for _, line := range c.suspects {
			assert.False(t, s.exclude(request(line, 1000)), "%s: %s", name, line)
		}
		for _, line := range c.strangers {
			assert.True(t, s.exclude(request(line, 1000)), "%s: %s", name, line)
		}
	}
}
