//go:build unix

package queue

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/reboundtest"
)

func startWorker(t *testing.T, store string, args ...string) *clitest.Child {
	t.Helper()
	worker := clitest.NewChild(t, append([]string{"queue", "work", "--store", store}, args...)...)
	require.NoError(t, worker.Start())
	awaitLog(t, worker, "msg=started", 1)
	return worker
}

func awaitLog(t *testing.T, worker *clitest.Child, text string, times int) {
	t.Helper()
	require.Eventually(t, func() bool { return strings.Count(worker.StderrSoFar(), text) >= times }, clitest.Patience, 10*time.Millisecond, text)
}

func TestSIGHUPReloadsTheFileAndInterruptsNothing(t *testing.T) {
	t.Parallel()
	arrived, release := make(chan struct{}), make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/long" {
			w.WriteHeader(http.StatusGone)
			return
		}
		close(arrived)
		select {
		case <-release:
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(server.Close)
	store, file := newStorePath(t), clitest.TempFile(t, "rebound.yaml", "defaults: {}")
	worker := startWorker(t, store, "--config", file, "--backoff", "1h")
	runQueue(t, store, "add", server.URL+"/long")
	<-arrived

	for i, step := range []struct{ file, says string }{
		{"defaults: {status_codes: [410]}", "msg=reloaded"},
		{"defaults: {status_codes: [", "the old configuration stays"},
	} {
		require.NoError(t, os.WriteFile(file, []byte(step.file), 0o600))
		require.NoError(t, worker.Process.Signal(syscall.SIGHUP))
		awaitLog(t, worker, step.says, 1)
		runQueue(t, store, "add", server.URL)
		awaitLog(t, worker, `msg="will retry"`, i+1) // without the file, a 410 makes a dead letter
	}
	close(release)
	awaitLog(t, worker, "/long deliveries=1 status=200", 1)
	require.NoError(t, worker.Process.Signal(syscall.SIGTERM))
	assert.Zero(t, worker.Finish(t).Code)
}

func TestAWorkerWithNoFileOutlivesSIGHUPAndServesItsCounts(t *testing.T) {
	t.Parallel()
	store, server := newStorePath(t), reboundtest.NewServer(reboundtest.Step{Status: 503})
	defer server.Close()
	runQueue(t, store, "add", server.URL+"/?SECRET")
	worker := startWorker(t, store, "--admin", "0", "--backoff", "1h")
	require.NoError(t, worker.Process.Signal(syscall.SIGHUP))
	awaitLog(t, worker, "nothing to reload", 1)

	get := func(path string) string {
		resp, err := http.Get("http://" + regexp.MustCompile(`admin=(\S+)`).FindStringSubmatch(worker.StderrSoFar())[1] + path)
		require.NoError(t, err)
		defer resp.Body.Close()
		text, _ := io.ReadAll(resp.Body)
		return string(text)
	}
	assert.Equal(t, "ok\n", get("/healthz"))
	label, metrics := `{host="`+strings.TrimPrefix(server.URL, "http://")+`"} `, get("/metrics")
	for _, want := range []string{"pending" + label + "1\n", "dead" + label + "0\n", "oldest_age_seconds" + label} {
		assert.Contains(t, metrics, "rebound_queue_"+want)
	}
	assert.NotContains(t, metrics, "SECRET")
}

func TestManyReceiversCannotUseUpTheFilesOfAWorker(t *testing.T) {
	t.Parallel()
	const receivers = 300
	var lines strings.Builder
	for i := range receivers {
		server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if hangs := i >= receivers/2; hangs { // the rest leave an idle connection each
				<-r.Context().Done()
			}
		}))
		t.Cleanup(server.Close)
		fmt.Fprintf(&lines, `{"url": %q}`+"\n", server.URL)
	}
	store := newStorePath(t)
	require.Zero(t, addLines(t, store, lines.String()).Code)

	inner := clitest.NewChild(t, "queue", "work", "--store", store, "--until-empty", "--timeout", "0.3", "--max-deliveries", "1")
	worker := clitest.NewProcess(t, "sh", append([]string{"-c", `ulimit -n 128 && exec "$@"`, "sh"}, inner.Args...)...)
	worker.Env = inner.Env
	log := worker.Finish(t).Stderr
	assert.Equal(t, receivers, strings.Count(log, "deliveries=1"))
	assert.Zero(t, strings.Count(log, "too many open files"))
}

func TestOnlyAWorkerNeedsTheSecretsOfTheFile(t *testing.T) {
	t.Parallel()
	store := newStorePath(t)
	file := clitest.TempFile(t, "rebound.yaml", "routes: [{match: {host: 127.0.0.1}, headers: {X-Key: {env: NOT_SET_ANYWHERE}}}]")

	runQueue(t, store, "add", "--config", file, "http://127.0.0.1:1/")
	worked := clitest.Run(t, "queue", "--store", store, "work", "--config", file, "--until-empty")

	assert.NotZero(t, worked.Code)
	assert.Contains(t, worked.Stderr, "NOT_SET_ANYWHERE is not set")
}

func TestARoutesCredentialsAreAddedAtDeliveryAndKeptNowhere(t *testing.T) {
	t.Parallel()
	server := reboundtest.NewServer(reboundtest.Step{Reset: true}, reboundtest.Step{Status: 410})
	defer server.Close()
	stranger := reboundtest.NewServer()
	defer stranger.Close()
	store, token := newStorePath(t), clitest.TempFile(t, "token", "SECRET-1\n")
	file := clitest.TempFile(t, "rebound.yaml", "routes: [{match: {host: '"+strings.TrimPrefix(server.URL, "http://")+
		"'}, headers: {Authorization: {file: '"+token+"'}, X-Key: SECRET-0}}]")
	runQueue(t, store, "add", "--config", file, "--idempotency-key", "-d", "stored body", server.URL)
	runQueue(t, store, "add", "--config", file, stranger.URL)
	worker := startWorker(t, store, "--config", file, "--backoff", "1ms")
	awaitLog(t, worker, "dead letter", 1)
	awaitLog(t, worker, "msg=delivered", 1)

	require.NoError(t, os.WriteFile(token, []byte("SECRET-2\n"), 0o600))
	require.NoError(t, worker.Process.Signal(syscall.SIGHUP))
	awaitLog(t, worker, "msg=reloaded", 1)
	require.Eventually(t, func() bool { return runQueue(t, store, "retry", "--dead").Stdout != "" }, clitest.Patience, 10*time.Millisecond)
	awaitLog(t, worker, "dead letter", 2)

	var sent []string
	for _, r := range append(server.Requests(), stranger.Requests()...) {
		sent = append(sent, r.Header.Get("X-Key")+" "+r.Header.Get("Authorization"))
	}
	assert.Equal(t, []string{"SECRET-0 SECRET-1", "SECRET-0 SECRET-1", "SECRET-0 SECRET-2", " "}, sent)

	kept := runQueue(t, store, "list", "--json").Stdout
	require.NoError(t, worker.Process.Kill()) // which leaves the store's log as it is
	kept += worker.Finish(t).Stderr
	files, _ := filepath.Glob(store + "*")
	for _, name := range files {
		data, err := os.ReadFile(name)
		require.NoError(t, err)
		kept += string(data)
	}
	assert.Equal(t, []string{"stored body"}, slices.Compact(regexp.MustCompile("stored body|SECRET").FindAllString(kept, -1)))
}
