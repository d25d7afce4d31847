package fetch

import (
	"crypto/sha256"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/reboundtest"
)

// filesIn returns the content of each file under dir, by its name.
func filesIn(tb testing.TB, dir string) map[string]string {
	tb.Helper()
	files := map[string]string{}
	require.NoError(tb, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		files[name] = string(content)
		return err
	}))
	return files
}

func TestOnlyASuccessReplacesAFile(t *testing.T) {
	t.Parallel()
	fallback := clitest.TempFile(t, "rebound.yaml", "defaults: {fallback: {status: 200, body: stock}}")
	for name, c := range map[string]struct {
		step  reboundtest.Step
		flags []string
		code  int
		want  string
	}{
		"200":                    {stepOK, nil, 0, "hello"},
		"an empty 200":           {reboundtest.Step{}, nil, 0, ""},
		"304":                    {reboundtest.Step{Status: http.StatusNotModified}, nil, 0, "old"},
		"an unfollowed 302":      {redirectTo(http.StatusFound, "/"), nil, exit.Status, "old"},
		"endless redirects":      {redirectTo(http.StatusFound, "/"), []string{"-iL"}, exit.Redirects, "old"},
		"404":                    {reboundtest.Step{Status: http.StatusNotFound}, nil, exit.Status, "old"},
		"503":                    {stepBusy, nil, exit.Status, "old"},
		"503 with -f":            {stepBusy, []string{"-f"}, exit.Status, "old"},
		"503 with its body":      {stepBusy, []string{"--fail-with-body"}, exit.Status, "busy"},
		"503 with its status":    {stepBusy, []string{"-w", "%{stderr}%{http_code}"}, 0, "busy"},
		"503 with its time":      {stepBusy, []string{"-w", "%{stderr}%{time_total}"}, exit.Status, "old"},
		"304 with its status":    {reboundtest.Step{Status: http.StatusNotModified}, []string{"-w", "%{stderr}%{json}"}, 0, "old"},
		"a status that hides it": {stepBusy, []string{"--config", fallback, "-w", "%{stderr}%{http_code}"}, exit.Status, "old"},
		"a fallback's 200":       {stepBusy, []string{"--config", fallback}, exit.Status, "old"},
		"a reset":                {reboundtest.Step{Reset: true}, nil, exit.Receive, "old"},
		"a cut":                  {stepCut, nil, exit.Partial, "old"},
		"a cut at each try":      {resumable(stepCut), nil, exit.Partial, "old"},
		"a stall, until -m ":     {stepStalled, []string{"-m", "0.2"}, exit.Timeout, "old"},
	} {
		t.Run(name, func(t *testing.T) {
			path := clitest.TempFile(t, "file", "old")
			got := clitest.Run(t, quickFetch(append(c.flags, "-o", path, scripted(t, c.step).URL)...)...)
			assert.Equal(t, c.code, got.Code, got.Stderr)
			assert.Empty(t, got.Stdout)
			assert.Equal(t, map[string]string{"file": c.want}, filesIn(t, filepath.Dir(path)))
		})
	}
}

func TestANewFileHoldsAWholeResponseOrIsNotMade(t *testing.T) {
	for name, c := range map[string]struct {
		step  reboundtest.Step
		flags []string
		want  map[string]string
	}{
		"200":                     {stepOK, nil, map[string]string{"file": "hello"}},
		"an error page, as curl":  {stepBusy, nil, map[string]string{"file": "busy"}},
		"an error page, with -f":  {stepBusy, []string{"-f"}, map[string]string{}},
		"304, which has no body":  {reboundtest.Step{Status: http.StatusNotModified}, nil, map[string]string{}},
		"a body that is cut once": {stepCut, nil, map[string]string{}},
	} {
		dir := t.TempDir()
		clitest.Run(t, quickFetch(append(c.flags, "-o", filepath.Join(dir, "file"), scripted(t, c.step).URL)...)...)
		assert.Equal(t, c.want, filesIn(t, dir), name)
	}
}

func TestAFileCanBeUploadedAndReplacedByTheAnswer(t *testing.T) {
	name := strings.Repeat("n", 250) // too long to make a temporary name from
	path, server := clitest.TempFile(t, name, "old"), scripted(t, stepBusy, stepOK)
	assert.Equal(t, 0, clitest.Run(t, quickFetch("-T", path, "-o", path, server.URL)...).Code)
	assert.Equal(t, "old", string(server.Requests()[1].Body))
	assert.Equal(t, map[string]string{name: "hello"}, filesIn(t, filepath.Dir(path)))
}

func TestADownloadCutFiftyTimesArrivesWhole(t *testing.T) {
	t.Parallel()
	fetchWithFiftyCuts(t, 48<<20, "--retry-delay", "1ms")
}

func TestAGibibyteCutFiftyTimesArrivesWhole(t *testing.T) {
	testenv.Long(t)
	fetchWithFiftyCuts(t, 1<<30)
}

func TestADownloadOutlivesARestartOfNginx(t *testing.T) {
	t.Parallel()
	// Only the first request is slow, so it is sure to be under way at the kill.
	nginx := testenv.StartNginx(t, `map $http_range $rate { "" 16k; default 0; }`, "root .; limit_rate $rate;")
	source, dir := randomFile(t, nginx.Dir, 4<<20), t.TempDir()
	c := clitest.NewChild(t, "fetch", "--retry", "500", "--retry-delay", "0.1", "-o", filepath.Join(dir, "file"), nginx.Addr+"/"+filepath.Base(source))
	require.NoError(t, c.Start())
	require.Eventually(t, func() bool {
		return partSize(dir) > 0
	}, clitest.Patience, time.Millisecond)
	nginx.Kill()
	nginx.Start()

	got := c.Finish(t)
	require.Equal(t, 0, got.Code, got.Stderr)
	assert.Contains(t, got.Stderr, "resuming")
	assert.Equal(t, hashOfFile(t, source), hashOfFile(t, filepath.Join(dir, "file")))
}

func fetchWithFiftyCuts(t *testing.T, size int64, flags ...string) {
	const cuts = 50
	source := randomFile(t, t.TempDir(), size)
	var sent atomic.Int64
	step := resumable(reboundtest.Step{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeFile(countingWriter{w, &sent}, r, source)
	})})
	var script []reboundtest.Step
	dice := rand.New(rand.NewPCG(1, 2))
	for range cuts {
		cut := step
		cut.CutAfter = 1 + dice.Int64N(size/cuts)
		script = append(script, cut)
	}
	server := scripted(t, append(script, step)...)

	path, start := filepath.Join(t.TempDir(), "file"), time.Now()
	got := clitest.NewChild(t, append([]string{"fetch", "-o", path, server.URL}, flags...)...).Finish(t)
	took := time.Since(start)
	server.Close()

	require.Equal(t, 0, got.Code, got.Stderr)
	assert.Equal(t, hashOfFile(t, source), hashOfFile(t, path))
	assert.Equal(t, cuts, strings.Count(got.Stderr, "resuming"))
	extra := 100 * float64(sent.Load()-size) / float64(size)
	t.Logf("%d bytes in %d requests and %.1f s, with %.4f%% extra bytes", size, len(server.Requests()), took.Seconds(), extra)
	assert.Less(t, extra, 5.0)
}

// A countingWriter counts the bytes of a response body. The write that is cut
// counts whole, so the total errs on the high side.
type countingWriter struct {
	http.ResponseWriter
	sent *atomic.Int64
}

func (w countingWriter) Write(p []byte) (int, error) {
	w.sent.Add(int64(len(p)))
	return w.ResponseWriter.Write(p)
}

func randomFile(tb testing.TB, dir string, size int64) string {
	tb.Helper()
	file, err := os.CreateTemp(dir, "random")
	require.NoError(tb, err)
	_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), size)
	require.NoError(tb, err)
	require.NoError(tb, file.Close())
	return file.Name()
}

func hashOfFile(tb testing.TB, path string) []byte {
	tb.Helper()
	file, err := os.Open(path)
	require.NoError(tb, err)
	defer file.Close() //nolint:errcheck // It was only read.
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	require.NoError(tb, err)
	return hash.Sum(nil)
}

func TestABrokenBodyHasOneExitCodeWhetherItIsBufferedOrNot(t *testing.T) {
	for want, header := range map[int]http.Header{exit.Partial: {"Content-Length": {"99"}}, exit.Encoding: {"Content-Encoding": {"gzip"}}} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			maps.Copy(w.Header(), header)
			_, _ = w.Write([]byte("short, and not gzip"))
		}))
		t.Cleanup(server.Close)
		for _, size := range []string{"0", "1MiB"} {
			got := clitest.Run(t, "fetch", "--compressed", "--backoff=0", "--buffer-response", size, server.URL)
			assert.Equal(t, want, got.Code, got.Stderr)
		}
	}
}
