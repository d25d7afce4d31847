package fetch

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/reboundtest"
)

// shortStall stands for the minute.
const shortStall = 300 * time.Millisecond

func runImpatiently(t *testing.T, args ...string) clitest.Result {
	var stdout, stderr strings.Builder
	code := cli.Run(t.Context(), quickFetch(args...), nil, &stdout, &stderr, newCommand(shortStall))
	return clitest.Result{Code: code, Stdout: stdout.String(), Stderr: stderr.String()}
}

func TestASilentDownloadResumes(t *testing.T) {
	t.Parallel()
	for _, start := range []func(...reboundtest.Step) *reboundtest.Server{reboundtest.NewServer, reboundtest.NewHTTP2Server} {
		for _, script := range [][]reboundtest.Step{{resumable(stepStalled), stepHang, resumable(stepOK)}, {stepStalled, stepOK}} {
			server := start(script...)
			t.Cleanup(server.Close)
			got := runImpatiently(t, "-k", "-m", "30", server.URL)
			assert.Equal(t, "hello", got.Stdout, got.Stderr)
			assert.Contains(t, got.Stderr, "timeout awaiting more of the response body; resuming")
		}
	}
}

func TestSilenceIsWaitedOutWhereACutCouldNotBeResumed(t *testing.T) {
	t.Parallel()
	pausing := func(header ...string) reboundtest.Step {
		return reboundtest.Step{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			for i := 0; i < len(header); i += 2 {
				w.Header().Set(header[i], header[i+1])
			}
			fmt.Fprint(w, "he")
			_ = http.NewResponseController(w).Flush()
			time.Sleep(2 * shortStall)
			fmt.Fprint(w, "llo")
		})}
	}
	download := pausing("ETag", `"a"`, "Content-Length", "5")
	for name, c := range map[string]struct {
		step  reboundtest.Step
		flags []string
	}{
		"an event stream":    {pausing("Content-Type", "text/event-stream", "ETag", `"a"`), nil},
		"a log":              {pausing(), nil},
		"a long poll":        {reboundtest.Step{Delay: 2 * shortStall, Body: "hello"}, nil},
		"a POST":             {download, []string{"-d", "a"}},
		"no retries":         {download, []string{"--retry", "0"}},
		"no resume":          {download, []string{"--no-resume"}},
		"no limit":           {download, []string{"--read-timeout", "0"}},
		"a limit in a route": {download, []string{"--config", clitest.TempFile(t, "c.yaml", "routes: [{match: {path_prefix: /a}, read_timeout: 1h}]")}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			assert.Equal(t, clitest.Result{Stdout: "hello"}, runImpatiently(t, append(c.flags, scripted(t, c.step).URL+"/a")...))
		})
	}
}

func TestRetryAllErrorsRepeatsOnlyWhatIsSafeToRepeat(t *testing.T) {
	type script = []reboundtest.Step
	missing, changed := reboundtest.Step{Status: http.StatusNotFound}, reboundtest.Step{Body: "jello"}
	for _, c := range []struct {
		flags          string
		script         script
		code, requests int
		want           string
	}{
		{"-f", script{missing, stepOK}, 0, 2, "hello"},
		{"--fail-with-body", script{missing}, exit.Status, 5, ""},
		{"", script{missing, stepOK}, 0, 1, ""},
		{"-f -d a", script{missing, stepOK}, exit.Status, 1, ""},
		{"-f -d a", script{stepBusy, stepOK}, exit.Status, 1, ""},
		{"-d a", script{{Reset: true}, stepOK}, exit.Receive, 1, ""},
		{"-d a", script{stepCut, stepOK}, exit.Partial, 1, ""},
		{"-f -d a --idempotency-key", script{missing, stepOK}, 0, 2, "hello"},
		{"", script{stepCut, changed}, 0, 3, "jello"},
		{"-C- --sha256 " + digest("jello"), script{resumable(stepCut), changed}, 0, 3, "jello"},
		{"--no-resume --retry 2", script{stepCut}, exit.Partial, 3, ""},
		{"--retry 2", script{stepCut}, exit.Partial, 3, ""},
	} {
		server, dir := scripted(t, c.script...), t.TempDir()
		got := clitest.Run(t, quickFetch(append(strings.Fields(c.flags), "--retry-all-errors", "-o", filepath.Join(dir, "file"), server.URL)...)...)
		assert.Equal(t, c.code, got.Code, c.flags+"\n"+got.Stderr)
		assert.Len(t, server.Requests(), c.requests, c.flags+"\n"+got.Stderr)
		assert.Equal(t, c.want, filesIn(t, dir)["file"], c.flags)
	}
	got := clitest.Run(t, quickFetch("--retry-all-errors", scripted(t, stepCut, changed).URL)...)
	assert.Equal(t, "he", got.Stdout, "a pipe gets no second copy")
}
