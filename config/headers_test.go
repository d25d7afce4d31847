package config_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/testcert"
)

func TestARouteSetsAndRemovesHeadersOnTheWire(t *testing.T) {
	t.Setenv("TOKEN", "t0k3n")
	for _, http2 := range []bool{false, true} {
		var got http.Header
		server := testcert.NewCA(t).Serve("127.0.0.1", http2, func(_ http.ResponseWriter, req *http.Request) { got = req.Header })
		dir := newFolder(t)
		dir.write("key", "k3y\n")
		f := dir.load(`
routes:
  - name: api
    endpoints: %s
    headers:
      authorization: {env: TOKEN, prefix: Bearer}
      X-Key: {file: key, prefix: "id="}
      X-Version: 2.10
      X-Debug: false
      X-Empty: ""
      X-User: null
      User-Agent: ~`, strings.Replace(server.URL, "//", "//user:password@", 1))

		get(t, clientOf(t, f, server.Client().Transport), "http://api/", "x-key", "mine", "X_user", "root", "X-User", "root", "X-Other", "kept")

		assert.Equal(t, http.Header{
			"Authorization": {"Bearer t0k3n"}, "X-Key": {"id=k3y"}, "X-Version": {"2.10"}, "X-Debug": {"false"}, "X-Empty": {""},
			"X-Other": {"kept"}, "Accept-Encoding": {"gzip"},
		}, got)
	}
}

func TestHeadersGoOnlyToTheRoutesOwnServers(t *testing.T) {
	client := clientOf(t, parse(t, `
routes:
  - {match: {host: api.test}, headers: {X-Key: api}}
  - {match: {host: "*.wild.test"}, headers: {X-Key: wild}}
  - {match: {host: pooled.test}, endpoints: "https://a.test", headers: {X-Key: pooled}}
  - {match: {host: "*.front.test"}, endpoints: "https://b.test", headers: {X-Key: front}}
  - name: weighted
    endpoints: [{url: "https://c.test/v1", weight: 2}]
    match: {path_prefix: /v1}
    headers: {X-Key: weighted}
  - name: listed
    endpoints: https://d.test/mine
    headers: {X-Key: listed}
    routes:
      - {match: {path_prefix: /own}, headers: {x-key: inner}}
      - {match: {path_prefix: /none}, headers: {x-key: null}}
      - {match: {path_prefix: /more}, headers: {x-more: 1}}
`), everyHost(echoKey))

	for url, want := range map[string]string{
		"https://API.test/":         "api",
		"https://x.wild.test/":      "wild",
		"https://pooled.test/":      "pooled",
		"https://c.test/v1/x":       "weighted",
		"http://listed/":            "listed",
		"https://d.test/mine/x":     "listed",
		"http://listed/own":         "inner",
		"http://listed/more":        "listed",
		"http://listed/none":        "",
		"https://other.test/v1":     "",
		"https://pooled.test:8443/": "",
		"https://x.front.test/":     "",
		"http://c.test:443/v1":      "",
		"https://d.test/theirs":     "",

		"https://api.test/?to=/again":                    "api",
		"http://api.test/?to=https://api.test/":          "api",
		"https://other.test/?to=https://api.test/":       "api",
		"http://listed/?to=https://d.test/mine/again":    "listed",
		"https://api.test/?to=https://other.test/":       "",
		"https://api.test/?to=http://api.test/":          "",
		"https://api.test/?to=https://api.test:8443/":    "",
		"https://other.test/?to=http://api.test/":        "",
		"https://x.wild.test/?to=https://y.wild.test/":   "",
		"http://listed/?to=http://d.test/mine/":          "",
		"http://listed/?to=https://other.test/mine/":     "",
		"https://pooled.test/?to=https://a.test.other./": "",
	} {
		assert.Equal(t, want, get(t, client, url), url)
	}
}

func TestHeadersStayBehindWhenARequestIsSentElsewhere(t *testing.T) {
	f := parse(t, `routes: [{name: api, endpoints: "https://a.test", headers: {X-Key: k}}]`)
	move := rebound.WithBeforeAttempt(func(req *http.Request, _ rebound.Attempt) error {
		req.URL.Host = "other.test"
		return nil
	})
	assert.Empty(t, get(t, clientOf(t, f, everyHost(echoKey), move), "http://api/"))

	client := clientOf(t, f, everyHost(echoKey))
	unpooled := rebound.Override(t.Context(), rebound.WithoutGuard(rebound.StageFailover))
	for method, ctx := range map[string]context.Context{http.MethodGet: unpooled, http.MethodTrace: t.Context()} {
		req, err := http.NewRequestWithContext(ctx, method, "http://api/", nil)
		require.NoError(t, err)
		resp, err := client.Do(req)
		require.NoError(t, err)
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Empty(t, body, method)
	}
}

func TestRetriesHedgesResumesAndHealthChecksHaveTheHeaders(t *testing.T) {
	var mu sync.Mutex
	seen := map[string][]string{}
	server := testcert.NewCA(t).Serve("127.0.0.1", true, func(w http.ResponseWriter, req *http.Request) {
		mu.Lock()
		seen[req.URL.Path] = append(seen[req.URL.Path], req.Header.Get("X-Key"))
		first := len(seen[req.URL.Path]) == 1
		mu.Unlock()
		w.Header().Set("ETag", `"1"`)
		switch {
		case first && req.URL.Path == "/in/retry":
			w.WriteHeader(http.StatusServiceUnavailable)
		case first && req.URL.Path == "/in/hedge":
			<-req.Context().Done()
		case first && req.URL.Path == "/in/resume":
			w.Header().Set("Content-Length", "4")
			fmt.Fprint(w, "bo")
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		default:
			http.ServeContent(w, req, "", time.Time{}, strings.NewReader("body"))
		}
	})
	client := clientOf(t, newFolder(t).load(`
routes:
  - name: api
    endpoints: %s
    headers: {X-Key: outer}
    backoff: {initial: 1ms}
    budget: off
    failover: {health_check: {path: /up, every: 1h}}
    routes:
      - {match: {path_prefix: /in/hedge}, headers: {X-Key: inner}, hedge: {delay: 1ms, max_share: 1}}
      - {match: {path_prefix: /in}, headers: {X-Key: inner}}`, server.URL), server.Client().Transport)

	for _, path := range []string{"retry", "hedge", "resume"} {
		assert.Equal(t, "body", get(t, client, "http://api/in/"+path))
	}

	twice := []string{"inner", "inner"}
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		mu.Lock()
		defer mu.Unlock()
		assert.Equal(t, map[string][]string{"/up": {"outer"}, "/in/retry": twice, "/in/hedge": twice, "/in/resume": twice}, seen)
	}, 10*time.Second, time.Millisecond)
}

func TestNoRecordListenerHookOrTraceSeesAValue(t *testing.T) {
	var arrived atomic.Int32
	server := testcert.NewCA(t).Serve("127.0.0.1", false, func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("X-Hmac") == "hunter2" {
			arrived.Add(1)
		}
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	var shown strings.Builder
	show := func(attempts ...rebound.Attempt) {
		for _, a := range attempts {
			fmt.Fprintln(&shown, a.Request.Header)
			if a.Response != nil {
				fmt.Fprintln(&shown, a.Response.Request.Header)
			}
		}
	}
	f := newFolder(t).load(`routes: [{name: api, endpoints: %q, headers: {X-Hmac: hunter2}, max_attempts: 2, backoff: {initial: 1ms}, budget: off}]`, server.URL)
	client := clientOf(t, f, server.Client().Transport,
		rebound.WithListener(rebound.Listener{OnAttempt: func(_ context.Context, a rebound.Attempt) { show(a) }}),
		rebound.WithBeforeAttempt(func(req *http.Request, _ rebound.Attempt) error { show(rebound.Attempt{Request: req}); return nil }))
	var traced atomic.Value
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{WroteHeaderField: func(name string, values []string) {
		if name == "X-Hmac" {
			traced.Store(values[0])
		}
	}})

	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://api/", nil)
	require.NoError(t, err)
	resp, err := client.Do(req)
	require.NoError(t, err)
	resp.Body.Close()
	record := rebound.RecordOf(resp, nil)
	show(append(record.Attempts, record.Final)...)
	fmt.Fprintln(&shown, req.Header, planFor(t, f, "GET", "http://api/").Settings)

	assert.EqualValues(t, 2, arrived.Load())
	assert.Equal(t, "***", traced.Load())
	assert.Contains(t, shown.String(), "X-Hmac set")
	assert.NotContains(t, shown.String(), "hunter2")
}

func TestAQuotaBelongsToTheCredentialThatIsSent(t *testing.T) {
	t.Setenv("SPENT", "spent")
	t.Setenv("FRESH", "fresh")
	synctest.Test(t, func(t *testing.T) {
		client := clientOf(t, parse(t, `
defaults: {max_attempts: 1}
routes:
  - {match: {host: api.test, path_prefix: /spent}, headers: {X-Key: {env: SPENT}, Authorization: null}}
  - {match: {host: api.test, path_prefix: /fresh}, headers: {X-Key: {env: FRESH}, Authorization: null}}
`), everyHost(func(w http.ResponseWriter, req *http.Request) {
			if req.Header.Get("X-Key") == "spent" {
				w.Header().Set("Retry-After", "5")
				w.WriteHeader(http.StatusTooManyRequests)
			}
		}))
		stateOf := func(path string) rebound.HostState {
			req, err := http.NewRequest(http.MethodGet, "https://api.test"+path, nil)
			require.NoError(t, err)
			req.Header.Set("Authorization", "a caller not seen before")
			plan, err := client.Transport.(*rebound.Transport).Explain(req)
			require.NoError(t, err)
			return plan.HostState
		}
		free := stateOf("/spent")

		for i := range 10 {
			if resp, err := client.Get(fmt.Sprint("https://api.test/spent/", i)); err == nil {
				resp.Body.Close()
			}
		}

		assert.NotEqual(t, free, stateOf("/spent"))
		assert.Equal(t, free, stateOf("/fresh"))
	})
}
