package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/config"
)

func TestFilesAsPeopleSaveThemGiveTheSameResult(t *testing.T) {
	const clean = "defaults:\n  max_attempts: 3\n  status_codes: [429, 502-504]\nroutes:\n  - name: a\n    match: {path_prefix: /café, methods: [POST]}\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	want := planFor(t, parse(t, clean), "POST", "http://h/caf%C3%A9")
	require.Equal(t, "a", want.Route)

	for name, text := range map[string]string{
		"BOM":       "\uFEFF" + clean,
		"CRLF":      strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":    utf16,
		"markers":   "# note\n---\n" + clean + "---\n",
		"spellings": strings.NewReplacer("[POST]", "post", "[429, 502-504]", "429, 502 - 504", "/café", "/caf%C3%A9/").Replace(clean),
		"anchors":   "x-n: &n 3\nx-d: &d {max_attempts: 9, status_codes: '429 502-504'}\n" + strings.Replace(clean, "max_attempts: 3\n  status_codes: [429, 502-504]", "<<: [*d]\n  max_attempts: *n", 1),
		"JSON": "{\n\t\"defaults\":{\"max_attempts\":3.0,\"status_codes\":[429,\"502-504\"]},\n" +
			"\t\"routes\":[{\"name\":\"a\",\"match\":{\"path_prefix\":\"\\/caf\\u00e9\",\"methods\":[\"POST\"]}}]\n}",
	} {
		t.Run(name, func(t *testing.T) {
			got := planFor(t, parse(t, text), "POST", "http://h/caf%C3%A9")
			assert.Equal(t, want.Route, got.Route)
			assert.Equal(t, want.Settings, got.Settings)
		})
	}
}

var mistakes = map[string]string{
	"defaults:\n  max_atempts: 3":                                 "2: defaults.max_atempts: unknown key; did you mean max_attempts?",
	"defaults:\n  maxAttempts: 3":                                 "did you mean max_attempts?",
	"defaults:\n  retries: 3":                                     "did you mean max_attempts? It counts the first attempt too.",
	"defaults: {max_attempts:3}":                                  "put a space after the colon",
	"max_attempts: 3":                                             "1: max_attempts: unknown key; it belongs directly under defaults or a route",
	"defaults: {endpoints: [http://a]}":                           "it belongs directly under a route",
	"routes: [{path_prefix: /a}]":                                 "it belongs under match",
	"defaults: {breaker: {colour: red}}":                          "the keys here are failure_rate, ",
	"defaults:\n  resume: on\n  resume: off":                      "3: defaults.resume: the key is already set on line 2",
	"defaults:\n\n  attempt_timeout: 2":                           "3: defaults.attempt_timeout: 2 has no unit; write 2ms or 2s",
	"defaults: {attempt_timeout: -1s}":                            "want a duration",
	"defaults: {attempt_timeout: 1 5s}":                           "want a duration",
	"defaults: {attempt_timeout: }":                               "not an empty value",
	"defaults: {max_attempts: 0}":                                 "want a whole number from 1 to 10000",
	"defaults: {max_attempts: 2.5}":                               "want a whole number",
	"defaults: {max_attempts: [2]}":                               "not a list",
	"defaults: {resume: maybe}":                                   "want true or false",
	"defaults:\n  status_codes:\n  - 429\n  - 5o3":                `4: defaults.status_codes: "5o3" is not a status code`,
	"defaults: {allow_methods: ['*']}":                            "want each HTTP method by its name",
	"defaults: {allow_methods: true}":                             "want each HTTP method by its name",
	"routes: [{match: {methods: GET|POST}}]":                      "want each HTTP method by its name",
	"routes: [{match: {host: 'a,b'}}]":                            "the host must be one name",
	"routes: [{match: {host: .example.com}}]":                     "the host must be one name",
	"routes: [{match: {path_prefix: '/a/{id}.json'}}]":            "a placeholder is a whole segment",
	"routes: [{match: {path_prefix: '/a/:id'}}]":                  "a placeholder is a whole segment",
	"routes: [{endpoints: 'http://a/${V}'}]":                      "environment variables are not expanded",
	"routes: [{endpoints: 'http://a,b'}]":                         "write each as a whole URL",
	"routes: [{endpoints: 'http://*.a'}]":                         "no spaces or wildcards",
	"routes: [{allow_when: 401}]":                                 "401 is not retried, so allowing it has no effect",
	"defaults: {fallback: {status: 204, body: x}}":                "a 204 has no body",
	"defaults: {fallback: {headers: {content-length: 2}}}":        "it follows from the body",
	"defaults: {allow_when: [always]}":                            "want not_applied, never_sent or a status code",
	"defaults: {buffered_response: '1,5 MB'}":                     "want a size",
	"defaults: {buffered_response: 2GiB}":                         "up to 1.0 GiB",
	"defaults: {backoff: 5ms}":                                    "want a block of keys",
	"defaults: {backoff: {kind: square}}":                         "want exponential, constant",
	"defaults: {backoff: {step: 1s}}":                             "write kind: linear",
	"defaults: {backoff: {factor: 0.5}}":                          "want a factor of at least 1",
	"defaults: {backoff: {initial: 1m}}":                          "max is 10s, which is less than initial (1m0s)",
	"defaults: {backoff: {kind: uniform}}":                        "set max",
	"defaults: {fallback: {headers: {a: \"x\\ny\"}}}":             "not a valid header",
	"defaults:\n  breaker:\n":                                     "want on, off or a block of keys",
	"defaults: {breaker: {failure_rate: 50}}":                     "a percentage such as 50%",
	"defaults: {breaker: {failure_rate: 0}}":                      "want a share above 0",
	"defaults: {breaker: {min_calls: 9, window: 5}}":              "defaults.breaker: min_calls is 9, which a window of 5 never holds",
	"defaults: {ratelimit: {per_second: .nan}}":                   "want a number above 0",
	"defaults: {ratelimit: {key_header: 'a b'}}":                  "want the name of a header",
	"defaults: {hedge: {delay: 0s}}":                              "want a duration above 0",
	"defaults: {failover: {balance: random}}":                     "want adaptive, round_robin or least_outstanding",
	"defaults: {failover: {health_check: on}}":                    "health_check: it needs a path",
	"defaults: {failover: {health_check: {path: healthz}}}":       `path must be a path such as "/healthz"`,
	"defaults: {failover: {health_check: {path: /, every: 1ms}}}": "every is 1ms, and must be at least 10ms",
	"routes: [{dns: {url: orders.svc}}]":                          "routes[0].dns: url must be a URL",
	"routes: [{dns: {url: 'http://a'}, srv: {url: 'http://b'}}]":  "keep one of the two",
	"routes: {name: a}":                                           "want a list",
	"routes: [{name: 'a b'}]":                                     "want a name of up to 63 letters",
	"routes: [{match: {host: 'https://a/'}}]":                     "routes[0].match.host: the host must be one name",
	"routes: [{match: {host: ''}}]":                               "want some text",
	"routes: [{match: {path_prefix: /a/**}}]":                     "the path prefix must be a plain path",
	"routes: [{match: {methods: []}}]":                            "can never match",
	"routes: [{endpoints: []}]":                                   "the list is empty",
	"routes: [{endpoints: ['localhost:80']}]":                     "an endpoint must be a URL such as",
	"routes: [{endpoints: [{weight: 2}]}]":                        "an endpoint must be a URL such as",
	"routes: [{endpoints: 'http://a, http://a'}]":                 "listed twice",
	"routes: [{srv: {url: 'http://_a._tcp.b:1'}}]":                "routes[0].srv: url must have no port",
	"routes: [{failover: {}}]":                                    "no endpoints to fail over to",
	"routes: [{strip_prefix: true}]":                              "it needs match.path_prefix",
	"routes: [{h2c: true, endpoints: 'https://a'}]":               "it needs http:// endpoints",
	"defaults:\n\tresume: on":                                     "on line 2, indent with spaces",
	"```yaml\ndefaults: {}\n```":                                  "on line 1, remove the ```",
	"defaults:\n  resume:\u00a0on\n  budget: off":                 "on line 2, replace a no-break space",
	"routes:\n- match: {path_prefix: /users/{id}/export}":         "on line 2, put the path in quotes",
	"defaults: {resume: on\nroutes: []":                           "not valid YAML",
	"defaults: {}\n---\nroutes: []":                               "2: a second document",
	"# caf\xe9\ndefaults: {}":                                     "save the file as UTF-8",
	"x-a: &a [*a]":                                                "passes the limit",

	"defaults: {max_attempts: 3, failover: {retries_next_server: 1}}": "the retry counts under failover make 2 attempts",
	"routes:\n- {name: a, match: {host: x}}\n- {name: A}":             "3: routes[1]: an earlier route is also called A",
	"defaults: {failover: {eject_for: 1m, max_eject_for: 1s}}":        "eject_for is 1m0s, which is more than the max_eject_for of 1s",
	"routes:\n- {name: all}\n- {name: b, match: {path_prefix: /b}}":   "3: routes[1]: route b can never match, because all comes first",
}

func TestMistakesAreReportedWithTheirPlaceAndMend(t *testing.T) {
	for text, want := range mistakes {
		_, err := config.Parse("my.yaml", []byte(text))
		if assert.ErrorContains(t, err, want, text) {
			assert.Regexp(t, `^my\.yaml:[^\n]*$`, err.Error(), "one mistake makes one line")
		}
	}
}

func TestEveryMistakeIsReportedInOnePassAndInOrder(t *testing.T) {
	_, err := config.Parse("f", []byte("routes: [{resume: 1}]\ndefaults:\n  max_attempts: x\n  \"\\e[2J\": 1"))
	require.Error(t, err)
	assert.Regexp(t, `^f:1: .*\nf:3: .*\nf:4: .*$`, err.Error())
	assert.NotContains(t, err.Error(), "\x1b")
}

func TestErrorsDoNotQuoteAnEndpointsPassword(t *testing.T) {
	long := "http://u:hunter2" + strings.Repeat("x", 80) + "@a"
	for _, route := range []string{
		"endpoints: 'htp://u:hunter2@a'", "endpoints: 'http://u:hunter2@a?q'", "endpoints: 'http://u:x, hunter2@a'",
		"endpoints: ['http://u:hunter2@a', 'http://u:hunter2@a']", "endpoints: [{'http://u:hunter2@a': 2}]",
		"endpoints: [{'" + long + "': 2}]", "srv: '" + long + "'", "match: 'http://a/?key=hunter2'",
	} {
		_, err := config.Parse("f", []byte("routes: [{"+route+"}]"))
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestARouteIsUnreachableOnlyIfEarlierOnesTakeAllItsRequests(t *testing.T) {
	for _, tc := range []struct {
		matches   []string
		reachable bool
	}{
		{[]string{"path_prefix: /api", "path_prefix: /api/v2"}, false},
		{[]string{"path_prefix: /api/v2", "path_prefix: /api"}, true},
		{[]string{"path_prefix: /api", "path_prefix: /api-old"}, true},
		{[]string{"path_prefix: /", "host: a"}, false},
		{[]string{"host: a", "path_prefix: /"}, true},
		{[]string{"host: A", "host: 'a:8080'"}, false},
		{[]string{"host: 'a:80'", "host: a"}, true},
		{[]string{"host: '*.a'", "host: '*.b.a'"}, false},
		{[]string{"host: '*.a'", "host: a"}, true},
		{[]string{"host: b.a", "host: '*.a'"}, true},
		{[]string{"methods: GET", "methods: [GET, PUT]"}, true},
		{[]string{"methods: GET", "methods: PUT", "methods: [GET, PUT]"}, false},
		{[]string{"methods: GET", ""}, true},
	} {
		_, err := config.Parse("f", []byte("routes: [{match: {"+strings.Join(tc.matches, "}}, {match: {")+"}}]"))
		if tc.reachable {
			assert.NoError(t, err, tc.matches)
		} else {
			assert.ErrorContains(t, err, "can never match", tc.matches)
		}
	}
}

func manyRoutes(n int) string {
	var text strings.Builder
	text.WriteString("routes:\n")
	for i := range n {
		fmt.Fprintf(&text, "- {match: {path_prefix: /r%d}, endpoints: ['http://a:1', 'http://b:1'], breaker: {}}\n", i)
	}
	return text.String()
}

func TestSizeAndExpansionAreLimited(t *testing.T) {
	var laughs strings.Builder
	laughs.WriteString("x-0: &a0 [x, x, x, x, x, x, x, x, x]\n")
	for i := 1; i < 12; i++ {
		fmt.Fprintf(&laughs, "x-%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	for text, want := range map[string]string{
		strings.Repeat("#", 1<<20+1): "larger than the limit of 1 MiB",
		laughs.String():              "passes the limit",
		manyRoutes(1001):             "more than the limit of 1000",
		"routes: [{match: {path_prefix: " + strings.Repeat("/a", 33) + "}}]":                    "at most 32 segments",
		"routes: [{endpoints: http://a/" + strings.Repeat("a", 2048) + "}]":                     "at most 2048 bytes",
		"defaults: {allow_methods: [" + strings.Repeat("POST,", 101) + "]}":                     "at most 100 methods",
		"x-a: &a " + strings.Repeat("a", 1<<19) + "\nx-b: [" + strings.Repeat("*a,", 100) + "]": "passes the limit",
	} {
		path := filepath.Join(t.TempDir(), "big.yaml")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		_, err := config.Load(path)
		assert.ErrorContains(t, err, want)
	}
	assert.Len(t, parse(t, manyRoutes(1000)).Routes(), 1000)
}

func TestLoadNamesAFileThatIsMissing(t *testing.T) {
	_, err := config.Load("absent.yaml")
	assert.ErrorIs(t, err, os.ErrNotExist)
	assert.ErrorContains(t, err, "absent.yaml")
}

func FuzzAFileThatLoadsHasValidOptions(f *testing.F) {
	example, err := os.ReadFile("example.yaml")
	require.NoError(f, err)
	f.Add(example)
	for text := range mistakes {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := config.Parse("f", data)
		if err != nil {
			require.True(t, strings.HasPrefix(err.Error(), "f:"), err)
			return
		}
		require.NoError(t, rebound.Check(file.Options()...))
		for _, r := range file.Routes() {
			require.NoError(t, rebound.Check(file.RouteOptions(&r)...))
		}
	})
}

func BenchmarkParse(b *testing.B) {
	for _, routes := range []int{10, 1000} {
		data := []byte(manyRoutes(routes))
		b.Run(fmt.Sprint(routes, "-routes"), func(b *testing.B) {
			for b.Loop() {
				_, err := config.Parse("f", data)
				require.NoError(b, err)
			}
		})
	}
}

func TestAnAliasCannotMultiplyEndpointsWithoutLimit(t *testing.T) {
	var list, routes strings.Builder
	for i := range 150 {
		fmt.Fprintf(&list, "http://h%d,", i)
		fmt.Fprintf(&routes, "- {match: {path_prefix: /%d}, endpoints: *e}\n", i)
	}
	_, err := config.Parse("f", []byte("x-e: &e '"+list.String()+"'\nroutes:\n"+routes.String()))
	assert.ErrorContains(t, err, "the routes together have at most 20000 endpoints")
}

func TestAnAliasCannotMultiplyStatusesWithoutLimit(t *testing.T) {
	var routes strings.Builder
	for i := range 100 {
		fmt.Fprintf(&routes, "- {match: {path_prefix: /%d}, status_codes: *s}\n", i)
	}
	_, err := config.Parse("f", []byte("x-s: &s '"+strings.Repeat("5xx,", 1000)+"'\nroutes:\n"+routes.String()))
	assert.ErrorContains(t, err, "the lists of statuses and methods pass the limit of 256 KiB")
}
