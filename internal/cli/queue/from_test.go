package queue

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/queue"
	"github.com/rebound/rebound/reboundtest"
)

const goodLine = `{"url": "http://a.test/"}` + "\n"

func addLines(t *testing.T, store, input string, args ...string) clitest.Result {
	return clitest.RunWith(t.Context(), strings.NewReader(input), append([]string{"queue", "add", "--store", store, "--from", "-"}, args...)...)
}

func idsOf(items []queue.Item) []string {
	ids := []string{}
	for _, item := range items {
		ids = append(ids, item.ID)
	}
	return ids
}

func TestEachLineArrivesAsItWasDescribed(t *testing.T) {
	t.Parallel()
	const lines = `{"url": "URL/get", "body": null}

{"URL": "URL/json", "body": {"n": 12345678901234567890, "é": [1.0]}}
{"method": "put", "url": "URL/text", "headers": {"content-type": "text/plain", "X": ["a", 2], "Host": "b.test"}, "body": "é\n\u0000"}`
	for name, encode := range map[string]func(string) string{
		"plain":        func(s string) string { return s },
		"BOM and CRLF": func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\r\n") },
		"joined files": func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\n\ufeff") },
		"UTF-16": func(s string) string {
			s, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
			return s
		},
	} {
		store, server := newStorePath(t), reboundtest.NewServer()
		got := addLines(t, store, encode(strings.ReplaceAll(lines, "URL/", server.URL+"/")), "--idempotency-key")
		require.Zero(t, got.Code, got.Stderr)
		runQueue(t, store, "work", "--until-empty", "--concurrency", "1")
		server.Close()

		var arrived []string
		for _, r := range server.Requests() {
			arrived = append(arrived, fmt.Sprintf("%s %s %s %s %t %s",
				r.Method, r.URI, r.Header["Content-Type"], r.Header["X"], r.Header.Get("Idempotency-Key") != "", r.Body))
		}
		assert.Equal(t, []string{
			"GET /get [] [] false ",
			`POST /json [application/json] [] true {"n": 12345678901234567890, "é": [1.0]}`,
			"PUT /text [text/plain] [a 2] false é\n\x00",
		}, arrived, name)
	}
}

func TestABigFileIsStoredInOrder(t *testing.T) {
	t.Parallel()
	var input strings.Builder
	for i := range 3 * maxBatch {
		fmt.Fprintf(&input, `{"url": "http://a.test/%d"}`+"\n", i)
	}
	store := newStorePath(t)
	ids := strings.Fields(runQueue(t, store, "add", "--from", clitest.TempFile(t, "in.jsonl", input.String())).Stdout)
	items := listQueue(t, store)
	require.Len(t, ids, 3*maxBatch)
	require.Equal(t, ids, idsOf(items))
	for i, item := range items {
		require.Equal(t, fmt.Sprint("http://a.test/", i), item.URL)
	}
}

func TestABadLineIsNamedAndNothingAfterItIsStored(t *testing.T) {
	t.Parallel()
	for bad, says := range map[string]string{
		`{"url": "http://a.test/?SECRET"`:                            "ends early",
		`{"url": "http://a.test/"} SECRET`:                           "invalid JSON at byte 27",
		`["SECRET"]`:                                                 "one JSON object",
		`null`:                                                       "want a url",
		`{"url": "a.test/?SECRET"}`:                                  "want a url",
		`{"url": "ftp://me:SECRET@a.test"}`:                          "unsupported protocol",
		`{"url": "http://me:SECRET%zz@a.test"}`:                      "malformed URL",
		`{"url": 7}`:                                                 "url must be a string",
		`{"url": "http://a.test", "data": "SECRET"}`:                 `unknown key "data"`,
		`{"url": "http://a.test", "URL": "http://b.test"}`:           "given twice",
		`{"url": "http://a.test", "headers": ["A: SECRET"]}`:         "headers must be an object",
		`{"url": "http://a.test", "headers": {"A": null}}`:           "must be a string",
		`{"url": "http://a.test", "headers": {"A": "SECRET\nB: c"}}`: "invalid value",
		`{"url": "http://a.test", "method": "A B"}`:                  "not an HTTP method",
		`{"url": "http://a.test/?SECRET", "body": "SECRET"}`:         "--allow-method POST",
		`{"url": "http://a.test", "body": "\ud800"}`:                 "surrogate",
		`{"url": "http://a.test", "body": "caf` + "\xe9" + `"}`:      "invalid UTF-8",

		`{"method": "PUT", "url": "http://a.test", "body": "` + strings.Repeat("x", queue.MaxBody+1) + `"}`: "over 8 MiB",
	} {
		store := newStorePath(t)
		got := addLines(t, store, goodLine+"\n"+goodLine+bad+"\n"+goodLine)
		assert.Equal(t, exit.Usage, got.Code, says)
		assert.Regexp(t, "^rebound: line 4: (?s:.*)"+says, got.Stderr)
		assert.NotContains(t, got.Stderr, "SECRET")
		assert.Len(t, strings.Fields(got.Stdout), 2, says)
		assert.Equal(t, strings.Fields(got.Stdout), idsOf(listQueue(t, store)))
	}
}

func TestALineOverTheLimitIsRefusedWithoutDelay(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), clitest.Patience)
	defer cancel()
	input := strings.NewReader(goodLine + strings.Repeat("x", maxLine+1))
	got := clitest.RunWith(ctx, input, "queue", "add", "--store", newStorePath(t), "--from", "-")
	assert.Equal(t, exit.Usage, got.Code)
	assert.Contains(t, got.Stderr, "line 2: it is over 64 MiB")
}

func TestAProgramReadsAnIDForEachLineThatItWrites(t *testing.T) {
	t.Parallel()
	store := newStorePath(t)
	stdin, input := io.Pipe()
	output, stdout := io.Pipe()
	defer func() { assert.NoError(t, input.Close()) }()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var stderr strings.Builder
	code := make(chan int)
	go func() {
		code <- clitest.RunOn(ctx, []string{"queue", "add", "--store", store, "--from", "-"}, stdin, stdout, &stderr)
	}()

	ids := bufio.NewScanner(output)
	for range 3 {
		_, err := io.WriteString(input, goodLine)
		require.NoError(t, err)
		require.True(t, ids.Scan())
		assert.Len(t, listQueue(t, store, ids.Text()), 1)
	}
	interrupt()
	assert.Equal(t, exit.Interrupted, <-code)
	assert.Contains(t, stderr.String(), "line 4: interrupted")
}

// encoding/json is the second opinion on what a line holds.
func FuzzParseLine(f *testing.F) {
	f.Add([]byte(goodLine), "é\x00\"")
	f.Add([]byte(`{"method":"put","url":"https://u:p@a.test/a b?c","headers":{"A":["b",1],"Host":"c"},"body":{"a":[null]}}`), "")
	f.Fuzz(func(t *testing.T, text []byte, body string) {
		if req, err := parseLine(t.Context(), text); err == nil {
			require.True(t, json.Valid(text))
			require.Contains(t, []string{"http", "https"}, req.URL.Scheme)
			require.Nil(t, req.URL.User)
		}
		if !utf8.ValidString(body) {
			return
		}
		text, _ = json.Marshal(map[string]string{"url": "http://a.test", "body": body})
		req, err := parseLine(t.Context(), text)
		require.NoError(t, err)
		got, _ := io.ReadAll(req.Body)
		require.Equal(t, body, string(got))
		require.Equal(t, http.MethodPost, req.Method)
	})
}
