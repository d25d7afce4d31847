package fetch

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/reboundtest"
)

func TestMain(m *testing.M) { clitest.Main(m, NewCommand) }

var (
	stepOK      = reboundtest.Step{Body: "hello"}
	stepBusy    = reboundtest.Step{Status: http.StatusServiceUnavailable, Body: "busy"}
	stepHang    = reboundtest.Step{Delay: time.Hour}
	stepCut     = reboundtest.Step{Body: "hello", CutAfter: 2}
	stepStalled = reboundtest.Step{Body: "hello", CutAfter: 2, Stall: true}
)

func scripted(tb testing.TB, script ...reboundtest.Step) *reboundtest.Server {
	server := reboundtest.NewServer(script...)
	tb.Cleanup(server.Close)
	return server
}

// resumable returns step with a validator, which lets a download resume.
func resumable(step reboundtest.Step) reboundtest.Step {
	step.Header = http.Header{"ETag": {`"v1"`}}
	return step
}

func redirectTo(status int, location string) reboundtest.Step {
	return reboundtest.Step{Status: status, Header: http.Header{"Location": {location}}}
}

// quickFetch returns the arguments of a fetch that does not wait between attempts.
func quickFetch(args ...string) []string {
	return slices.Concat([]string{"fetch", "--retry-delay", "1ms"}, args)
}

func TestFetchRetriesByDefaultAndSaysWhy(t *testing.T) {
	t.Parallel()
	server := scripted(t, stepBusy, stepOK)
	got := clitest.Run(t, "fetch", server.URL)
	assert.Equal(t, 0, got.Code)
	assert.Equal(t, "hello", got.Stdout)
	assert.Regexp(t, `^rebound: attempt 1 failed: 503 Service Unavailable; retrying in [123]\d\dms\n$`, got.Stderr)
}

func TestFlagsReachTheLibrary(t *testing.T) {
	t.Parallel()
	type script = []reboundtest.Step
	asksFor := func(wait string) reboundtest.Step {
		return reboundtest.Step{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {wait}}}
	}
	for _, c := range []struct {
		flags          string
		script         script
		code, requests int
		stdout, stderr string
	}{
		{"", script{stepBusy}, 0, 5, "busy", "giving up after 5 attempts (503, 503, 503, 503, 503), no attempts left"},
		{"--retry 0", script{stepBusy}, 0, 1, "busy", ""},
		{"--retry 2 -f", script{stepBusy}, exit.Status, 3, "", "the server answered 503"},
		{"--retry-delay 0.03", script{stepBusy, stepOK}, 0, 2, "hello", "retrying in 30ms"},
		{"--backoff 0", script{stepBusy, stepOK}, 0, 2, "hello", "retrying in 0s"},
		{"--retry-delay 1h --retry-max-time 60", script{stepBusy}, 0, 1, "busy", "no retry time left"},
		{"--retry-delay 1h -m 60", script{stepBusy}, 0, 1, "busy", "no time left before the deadline"},
		{"--retry-status 404,5xx", script{{Status: 404}, {Status: 599}, stepOK}, 0, 3, "hello", "attempt 2 failed: 599; retrying"},
		{"--retry-status none", script{stepBusy}, 0, 1, "busy", ""},
		{"", script{asksFor("0.05"), stepOK}, 0, 2, "hello", "(the server asked for 50ms)"},
		{"--max-retry-after 1", script{asksFor("2")}, 0, 1, "", "it asked for 2s; --max-retry-after"},
		{"-d a", script{stepBusy}, 0, 1, "busy", "--idempotency-key if the server honours that header, or --allow-method POST"},
		{"-X PATCH", script{{Reset: true}}, exit.Receive, 1, "", "--allow-method PATCH"},
		{"-d a", script{{Status: 429}}, 0, 1, "", "--allow-not-applied"},
		{"-d a --allow-not-applied --allow-unsent", script{{Status: 429}, stepOK}, 0, 2, "hello", "retrying"},
		{"-d a --allow-unsent", script{stepBusy}, 0, 1, "busy", "not safe to repeat"},
		{"-d a --allow-method patch,post", script{stepBusy, stepOK}, 0, 2, "hello", "retrying"},
		{"-d a --idempotency-key", script{stepBusy, stepOK}, 0, 2, "hello", "retrying"},
		{"-d a -H Idempotency-Key:7", script{stepBusy, stepOK}, 0, 2, "hello", "retrying"},
		{"-d a -H Idempotency-Key;", script{stepBusy}, 0, 1, "busy", "not safe to repeat"},
		{"--attempt-timeout 1", script{stepHang, stepOK}, 0, 2, "hello", "timeout awaiting response headers"},
		{"", script{resumable(stepCut), resumable(stepOK)}, 0, 2, "hello", "download interrupted: the connection closed too early; resuming in 1ms"},
		{"", script{resumable(stepCut), stepOK}, exit.Partial, 2, "he", "the download broke after 2 B"},
		{"", script{stepCut, stepOK}, 0, 2, "hello", "resuming"},
		{"", script{stepCut, {Body: "jello"}}, exit.Partial, 2, "he", "the content has changed"},
		{"-d a", script{stepCut}, exit.Partial, 1, "he", "it is not resumed"},
		{"--no-resume", script{resumable(stepCut)}, exit.Partial, 1, "he", "the download broke after 2 B"},
		{"--read-timeout 1", script{resumable(stepStalled), resumable(stepOK)}, 0, 2, "hello", "resuming"},
		{"--read-timeout 1 --no-resume", script{stepStalled}, exit.Timeout, 1, "he", "timeout awaiting more"},
		{"--buffer-response 1MiB", script{stepCut, stepOK}, 0, 2, "hello", "retrying"},
		{"-s -f", script{stepBusy}, exit.Status, 5, "", ""},
	} {
		t.Run(c.flags, func(t *testing.T) {
			t.Parallel()
			server := scripted(t, c.script...)
			got := clitest.Run(t, quickFetch(append(strings.Fields(c.flags), server.URL)...)...)
			assert.Equal(t, c.code, got.Code)
			assert.Equal(t, c.stdout, got.Stdout)
			assert.Len(t, server.Requests(), c.requests)
			assert.Contains(t, got.Stderr, c.stderr)
			assert.Equal(t, c.stderr == "", got.Stderr == "", got.Stderr)
		})
	}
}

func TestAnExpiredLinkIsRenewedAndGetsNoCredentials(t *testing.T) {
	t.Parallel()
	for _, start := range []func(...reboundtest.Step) *reboundtest.Server{reboundtest.NewServer, reboundtest.NewHTTP2Server} {
		expired := reboundtest.Step{Status: http.StatusForbidden}
		store := start(resumable(stepCut), expired, expired, resumable(stepOK))
		t.Cleanup(store.Close)
		api := scripted(t, redirectTo(302, store.URL+"/file?n=1"), redirectTo(302, store.URL+"/file?n=2"))

		got := clitest.Run(t, quickFetch("-kL", "-H", "X-Api-Key: secret", api.URL)...)

		assert.Equal(t, "hello", got.Stdout, got.Stderr)
		require.Len(t, api.Requests(), 2)
		assert.Equal(t, "secret", api.Requests()[1].Header.Get("X-Api-Key"))
		for _, req := range store.Requests() {
			assert.Empty(t, req.Header.Get("X-Api-Key"))
		}
	}
}

func TestSilentWithShowErrorPrintsOnlyTheError(t *testing.T) {
	got := clitest.Run(t, quickFetch("-fsS", scripted(t, stepBusy).URL)...)
	assert.Equal(t, clitest.Result{Code: exit.Status, Stderr: "rebound: the server answered 503 Service Unavailable\n"}, got)
}

func TestAPostThatNeverConnectedIsRepeatedOnlyIfAllowed(t *testing.T) {
	closed := testenv.FreeAddr(t)
	got := clitest.Run(t, quickFetch("-d", "a", closed)...)
	assert.Equal(t, exit.Connect, got.Code)
	assert.Contains(t, got.Stderr, "--allow-unsent")
	assert.NotContains(t, got.Stderr, "retrying")
	assert.Contains(t, clitest.Run(t, quickFetch("-d", "a", "--allow-unsent", closed)...).Stderr, "giving up after 5 attempts")
}

func TestEveryKindOfBodyIsSentAgainWhole(t *testing.T) {
	t.Parallel()
	content := strings.Repeat("0123456789", 300_000)
	file := clitest.TempFile(t, "body", content)
	for name, flags := range map[string][]string{
		"a file": {"-T", file}, "a pipe": {"-T", "-"}, "data from a file": {"--data-binary", "@" + file},
		"data from a pipe": {"-d", "@-"}, "a pipe of a stated length": {"-T", "-", "-H", "Content-Length: 3000000"},
	} {
		for _, start := range []func(...reboundtest.Step) *reboundtest.Server{reboundtest.NewServer, reboundtest.NewHTTP2Server} {
			server := start(stepBusy, reboundtest.Step{Reset: true}, stepOK)
			defer server.Close()
			got := clitest.RunWith(t.Context(), io.MultiReader(strings.NewReader(content)), quickFetch(append(flags, "-k", "--idempotency-key", server.URL)...)...)
			assert.Equal(t, "hello", got.Stdout, name)
			requests := server.Requests()
			require.Len(t, requests, 3, name)
			assert.EqualValues(t, len(content), requests[2].Size, name)
			assert.Equal(t, requests[0].SHA256, requests[2].SHA256, name)
		}
	}
}

func TestAStreamOverTheBodyBufferIsSentOnce(t *testing.T) {
	server := scripted(t, stepBusy)
	stdin := io.MultiReader(strings.NewReader(strings.Repeat("x", 1<<20)))
	got := clitest.RunWith(t.Context(), stdin, quickFetch("-T", "-", "--body-buffer", "1KiB", server.URL)...)
	assert.Contains(t, got.Stderr, "--body-buffer")
	assert.Len(t, server.Requests(), 1)
}

func TestAStdinThatFailsExitsWith26(t *testing.T) {
	for _, flags := range []string{"-T -", "-T - -X POST", "-d @-"} {
		stdin := io.MultiReader(strings.NewReader("start"), iotest.ErrReader(errors.New("bad sector")))
		got := clitest.RunWith(t.Context(), stdin, quickFetch(append(strings.Fields(flags), scripted(t).URL)...)...)
		assert.Equal(t, exit.Read, got.Code, flags)
		assert.Contains(t, got.Stderr, "bad sector", flags)
	}
}

func TestMaxTimeHoldsWhileStdinBlocks(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"-T -", "-T - -X POST", "-T - --retry 0", "-d @-", "-H @-"} {
		stdin, feed := io.Pipe()
		t.Cleanup(func() { _ = feed.Close() })
		got := clitest.RunWith(t.Context(), stdin, quickFetch(append(strings.Fields(flags), "-m", "0.1", scripted(t).URL)...)...)
		assert.Equal(t, exit.Timeout, got.Code, flags)
		assert.Contains(t, got.Stderr, "the 100ms of --max-time", flags)
	}
}

func TestMaxTimeHoldsWhileStdoutBlocks(t *testing.T) {
	t.Parallel()
	unread, stdout := io.Pipe()
	t.Cleanup(func() { _ = unread.Close() })
	assert.Equal(t, exit.Timeout, clitest.RunOn(t.Context(), quickFetch("-m", ".3", scripted(t, stepOK).URL), nil, stdout, io.Discard))
}

func TestAClosedStdoutExitsWith23(t *testing.T) {
	reader, stdout := io.Pipe()
	require.NoError(t, reader.Close())
	assert.Equal(t, exit.Write, clitest.RunOn(t.Context(), quickFetch(scripted(t, stepOK).URL), nil, stdout, io.Discard))
}

func TestConnectTimeoutCoversTheHandshakeOfEachAttempt(t *testing.T) {
	t.Parallel()
	mute, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = mute.Close() })
	got := clitest.Run(t, quickFetch("--connect-timeout", "0.05", "--retry", "1", "https://"+mute.Addr().String())...)
	assert.Equal(t, exit.Timeout, got.Code)
	assert.Contains(t, got.Stderr, "2 attempts (timeout, timeout)")
}

func TestAnInterruptEndsTheWaitBetweenAttempts(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	server := scripted(t, reboundtest.Step{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		time.AfterFunc(50*time.Millisecond, interrupt)
		w.WriteHeader(http.StatusServiceUnavailable)
	})})
	assert.Equal(t, exit.Interrupted, clitest.RunWith(ctx, nil, "fetch", "--retry-delay", "1h", server.URL).Code)
}

func TestANameThatDoesNotResolveExitsWith6Or5ForAProxy(t *testing.T) {
	t.Parallel()
	for proxy, code := range map[string]int{"": exit.Resolve, "http://proxy.invalid": exit.ResolveProxy} {
		c := clitest.NewChild(t, quickFetch("http://host.invalid/")...)
		c.Env = append(c.Env, "HTTP_PROXY="+proxy, "http_proxy=", "NO_PROXY=", "no_proxy=")
		assert.Equal(t, code, c.Finish(t).Code)
	}
}

func TestTheLastAttemptGivesTheExitCode(t *testing.T) {
	hangUp := reboundtest.Step{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })}
	got := clitest.Run(t, quickFetch("--retry", "1", scripted(t, reboundtest.Step{Reset: true}, hangUp).URL)...)
	assert.Equal(t, exit.EmptyReply, got.Code)
	assert.Contains(t, got.Stderr, "closed the connection without an answer")
}

func TestARedirectTakesNoSecretToAnotherOrigin(t *testing.T) {
	other := scripted(t, stepBusy, stepOK)
	first := scripted(t, redirectTo(http.StatusTemporaryRedirect, other.URL+"/a b?c d"))
	got := clitest.Run(t, quickFetch("-L", "-X", "PUT", "-d", "body", "-u", "me:pw", "-H", "X-Api-Key: k", "-H", "Private-Token: t", "-H", "X-JFrog-Art-Api: k", first.URL)...)
	assert.Equal(t, "hello", got.Stdout)
	require.Len(t, other.Requests(), 2)
	for _, r := range other.Requests() {
		assert.Equal(t, "/a%20b?c+d", r.URI)
		assert.Equal(t, "body", string(r.Body))
		for _, name := range []string{"Authorization", "X-Api-Key", "Private-Token", "X-Jfrog-Art-Api", "Referer"} {
			assert.NotContains(t, r.Header, name)
		}
	}
}

func TestVerboseShowsEachAttemptAndNoSecret(t *testing.T) {
	t.Parallel()
	for _, start := range []func(...reboundtest.Step) *reboundtest.Server{reboundtest.NewServer, reboundtest.NewHTTP2Server} {
		server := start(reboundtest.Step{Reset: true}, redirectTo(http.StatusFound, "next?sig=hush"), reboundtest.Step{Header: http.Header{
			"Set-Cookie": {"id=hush"}, "Link": {`<https://me:hush@a.test/b?c=hush>; rel="next"`}, "X-Note": {"a\u009b2Jb\u202e"},
		}})
		defer server.Close()
		target, err := url.Parse(server.URL + "/path?token=hush")
		require.NoError(t, err)
		target.User = url.UserPassword("me", "hush")

		got := clitest.Run(t, quickFetch("-kLv", "-H", "Cookie: hush", "-H", "X-Api-Key: hush", "-H", "X-Plain: shown", target.String())...)
		assert.Equal(t, 0, got.Code)
		assert.NotContains(t, got.Stderr, "hush")
		assert.Equal(t, 2, strings.Count(got.Stderr, "> GET /path?***\n"))
		for _, line := range []string{"> authorization: ***", "> x-plain: shown", "< location: next?***",
			`< link: <https://***@a.test/b?***>; rel="next"`, `< x-note: a\u009b2jb\u202e`} {
			assert.Contains(t, strings.ToLower(got.Stderr), line+"\n")
		}
	}
}

func TestFlagsWinOverTheConfigFileAndItsRoutes(t *testing.T) {
	t.Parallel()
	file := clitest.TempFile(t, "rebound.yaml", `
defaults: {max_attempts: 2, backoff: {kind: constant, initial: 7ms}}
routes:
  - {match: {path_prefix: /routed}, max_attempts: 3}
`)
	for _, c := range []struct {
		flags, path string
		requests    int
	}{{"", "/", 2}, {"", "/routed", 3}, {"--retry 3", "/", 4}, {"--retry 3", "/routed", 4}} {
		server := scripted(t, stepBusy)
		got := clitest.Run(t, append(strings.Fields("fetch "+c.flags), "--config", file, server.URL+c.path)...)
		assert.Len(t, server.Requests(), c.requests, c)
		assert.Contains(t, got.Stderr, "retrying in 7ms", c)
	}
}

func TestAConfigFileBringsItsEndpoints(t *testing.T) {
	file := clitest.TempFile(t, "rebound.yaml", "routes: [{name: orders, endpoints: ['http://"+testenv.FreeAddr(t)+"', '"+scripted(t, stepOK).URL+"']}]")
	assert.Equal(t, "hello", clitest.Run(t, "fetch", "--config", file, "http://orders/7").Stdout)
}

func TestAnEmptyPostOverHTTP2HasItsLength(t *testing.T) {
	server := reboundtest.NewHTTP2Server()
	defer server.Close()
	got := clitest.RunWith(t.Context(), strings.NewReader(""), quickFetch("-k", "-X", "POST", server.URL)...)
	assert.Zero(t, got.Code, got.Stderr)
	assert.Equal(t, "0", server.Requests()[0].Header.Get("Content-Length"))
}
