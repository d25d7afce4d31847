//go:build unix

package fetch

import (
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/reboundtest"
)

func statOf(tb testing.TB, path string) fs.FileInfo {
	tb.Helper()
	info, err := os.Lstat(path)
	require.NoError(tb, err)
	return info
}

func TestASignalLeavesTheOldFileAndNoOther(t *testing.T) {
	t.Parallel()
	for _, sig := range []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP} {
		if sig == syscall.SIGHUP && signal.Ignored(sig) {
			continue // the tests run under nohup, and so would the child
		}
		path, server := clitest.TempFile(t, "file", "old"), scripted(t, stepStalled)
		c := clitest.NewChild(t, "fetch", "-o", path, server.URL)
		require.NoError(t, c.Start())
		require.Eventually(t, func() bool { return len(server.Requests()) == 1 }, clitest.Patience, time.Millisecond)
		require.Len(t, filesIn(t, filepath.Dir(path)), 3)
		require.NoError(t, c.Process.Signal(sig))
		assert.Equal(t, clitest.Result{Code: exit.Interrupted, Stderr: "rebound: interrupted\n"}, c.Finish(t), sig)
		assert.Equal(t, map[string]string{"file": "old"}, filesIn(t, filepath.Dir(path)), sig)
	}
}

func TestAClosedStderrDoesNotEndADownload(t *testing.T) {
	path := clitest.TempFile(t, "file", "old")
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, reader.Close())
	c := clitest.NewChild(t, quickFetch("-o", path, scripted(t, stepBusy, stepOK).URL)...)
	c.Stderr = writer
	assert.Equal(t, 0, c.Finish(t).Code)
	assert.NoError(t, writer.Close())
	assert.Equal(t, map[string]string{"file": "hello"}, filesIn(t, filepath.Dir(path)))
}

func TestAReplacedFileKeepsItsModeAndANewOneFollowsTheUmask(t *testing.T) {
	server, path := scripted(t, stepOK), clitest.TempFile(t, "file", "old")
	require.NoError(t, os.Chmod(path, 0o757))
	assert.Equal(t, 0, clitest.Run(t, "fetch", "-o", path, server.URL).Code)
	assert.Equal(t, fs.FileMode(0o757), statOf(t, path).Mode())

	require.NoError(t, os.WriteFile(path+".usual", nil, 0o666))
	assert.Equal(t, 0, clitest.Run(t, "fetch", "-o", path+".new", server.URL).Code)
	assert.Equal(t, statOf(t, path+".usual").Mode(), statOf(t, path+".new").Mode())
}

func TestRootKeepsTheOwnerOfAFileAndOthersRespectReadOnly(t *testing.T) {
	server, path := scripted(t, stepOK), clitest.TempFile(t, "file", "old")
	require.NoError(t, os.Chmod(path, 0o444))
	if os.Geteuid() != 0 {
		assert.Equal(t, exit.Write, clitest.Run(t, "fetch", "-o", path, server.URL).Code)
		return
	}
	require.NoError(t, os.Chown(path, 1234, 5678))
	assert.Equal(t, 0, clitest.Run(t, "fetch", "-o", path, server.URL).Code)
	stat, _ := statOf(t, path).Sys().(*syscall.Stat_t)
	assert.Equal(t, []uint32{1234, 5678}, []uint32{stat.Uid, stat.Gid})
}

func TestALinkStaysALinkAndItsTargetIsWritten(t *testing.T) {
	dir := t.TempDir()
	link := filepath.Join(dir, "link")
	require.NoError(t, os.Symlink("middle", link))
	require.NoError(t, os.Symlink(filepath.Join(dir, "target"), filepath.Join(dir, "middle")))
	for _, c := range []struct {
		step reboundtest.Step
		want string
	}{{reboundtest.Step{Body: "made"}, "made"}, {stepCut, "made"}, {stepOK, "hello"}} {
		clitest.Run(t, "fetch", "-o", link, scripted(t, c.step).URL)
		assert.Equal(t, map[string]string{"link": c.want, "middle": c.want, "target": c.want}, filesIn(t, dir))
		assert.Equal(t, fs.ModeSymlink, statOf(t, link).Mode().Type())
	}
}

func TestAFIFOIsWrittenInPlace(t *testing.T) {
	t.Parallel()
	server, path := scripted(t, stepOK), filepath.Join(t.TempDir(), "fifo")
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	assert.Equal(t, exit.Timeout, clitest.NewChild(t, "fetch", "-m", "0.1", "-o", path, server.URL).Finish(t).Code, "with no reader")

	c := clitest.NewChild(t, "fetch", "-o", path, server.URL)
	require.NoError(t, c.Start())
	assert.Equal(t, map[string]string{"fifo": "hello"}, filesIn(t, filepath.Dir(path)))
	assert.Equal(t, 0, c.Finish(t).Code)
	assert.Equal(t, fs.ModeNamedPipe, statOf(t, path).Mode().Type())
}

func TestDevStdoutAddsToTheFileThatTheShellOpened(t *testing.T) {
	path := clitest.TempFile(t, "log", "before ")
	log, err := os.OpenFile(path, os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = log.Seek(0, io.SeekEnd)
	require.NoError(t, err)
	c := clitest.NewChild(t, "fetch", "-o", "/dev/stdout", "-w", " after", scripted(t, stepOK).URL)
	c.Stdout = log
	assert.Equal(t, 0, c.Finish(t).Code)
	assert.NoError(t, log.Close())
	assert.Equal(t, map[string]string{"log": "before hello after"}, filesIn(t, filepath.Dir(path)))
}

// onTerminal prepares the command with a terminal as its stdout and stderr.
func onTerminal(t *testing.T, args ...string) *clitest.Child {
	if runtime.GOOS != "linux" {
		t.Skip("needs the script program of util-linux")
	}
	inner := clitest.NewChild(t, args...)
	c := clitest.NewProcess(t, testenv.Program(t, "script"), "-qec", "'"+strings.Join(inner.Args, "' '")+"'", os.DevNull)
	c.Env = inner.Env
	return c
}

func TestALongDownloadShowsABarOnATerminal(t *testing.T) {
	t.Parallel()
	server := scripted(t, reboundtest.Step{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", "1000000")
		for r.Context().Err() == nil {
			_, _ = io.WriteString(w, "x")
			_ = http.NewResponseController(w).Flush()
			time.Sleep(10 * time.Millisecond)
		}
	})})
	c := onTerminal(t, "fetch", "--no-resume", "-o", os.DevNull, server.URL)
	require.NoError(t, c.Start())
	assert.Eventually(t, func() bool { return strings.Contains(c.StdoutSoFar(), "downloading   0%") }, clitest.Patience, time.Millisecond)
	server.Close()
	got := c.Finish(t)
	assert.Equal(t, exit.Partial, got.Code)
	assert.Regexp(t, ` \rrebound: the download broke`, got.Stdout, "the bar is erased first")
}

func TestBinaryReachesATerminalOnlyIfAskedFor(t *testing.T) {
	t.Parallel()
	server := scripted(t, reboundtest.Step{Body: "a\x00b"})
	got := onTerminal(t, "fetch", server.URL).Finish(t)
	assert.Equal(t, exit.Write, got.Code)
	assert.NotContains(t, got.Stdout, "\x00")
	assert.Equal(t, clitest.Result{Stdout: "a\x00b"}, onTerminal(t, "fetch", "-o", "-", server.URL).Finish(t))
}

func TestAServerCannotGiveOrdersToATerminal(t *testing.T) {
	t.Parallel()
	server := scripted(t, reboundtest.Step{Header: http.Header{"Content-Type": {"a\u009b2J"}}, Body: "é\x1b[2J\u009b\x9b\tz"})
	got := onTerminal(t, "fetch", "-D-", "-w", "%{content_type}%header{content-type}%{json}%{header_json}", server.URL).Finish(t)
	assert.Contains(t, got.Stdout, "é\ufffd[2J\ufffd\ufffd\tz")
	assert.Equal(t, 5, strings.Count(got.Stdout, `a\u009b2J`))
	assert.NotContains(t, got.Stdout, "\x9b")
}

func TestASignalKeepsThePartOfADownloadThatMayGoOn(t *testing.T) {
	t.Parallel()
	server, dir := scripted(t, stalling(tagged(contentA, `"a"`)), tagged(contentA, `"a"`)), t.TempDir()
	target, link := clitest.TempFile(t, "file", "old"), filepath.Join(dir, "link")
	require.NoError(t, os.Symlink(target, link))
	c := startStalled(t, target, "-C-", server.URL)
	awaitJournal(t, target)
	require.NoError(t, c.Process.Signal(syscall.SIGTERM))
	assert.Equal(t, exit.Interrupted, c.Finish(t).Code)
	for name := range filesIn(t, filepath.Dir(target)) {
		assert.Equal(t, fs.FileMode(0o600), statOf(t, filepath.Join(filepath.Dir(target), name)).Mode(), "as private as the file")
	}

	require.NoError(t, os.Chmod(target, 0o750))
	assert.Contains(t, clitest.Run(t, "fetch", "-C-", "-o", link, server.URL).Stderr, "resuming")
	assertOnly(t, target, contentA)
	assert.Equal(t, fs.FileMode(0o750), statOf(t, target).Mode())
}

func TestWhatOthersHavePutInThePlaceOfAPartIsNotWritten(t *testing.T) {
	plants := map[string]func(theirs, name string) error{"a symbolic link": os.Symlink, "a hard link": os.Link}
	for kind, plant := range plants {
		for _, suffix := range []string{partSuffix, lockSuffix} {
			server := scripted(t, cutShort(tagged(contentA, `"a"`)), tagged(contentA, `"a"`))
			path, theirs := leavePart(t, server.URL), clitest.TempFile(t, "theirs", contentA[:cutSize])
			name := strings.TrimSuffix(partsIn(filepath.Dir(path))[0], partSuffix) + suffix
			require.NoError(t, os.Remove(name))
			require.NoError(t, plant(theirs, name))

			assert.Zero(t, clitest.Run(t, "fetch", "-C-", "-o", path, server.URL).Code, kind)
			assert.Equal(t, digest(contentA), digest(filesIn(t, filepath.Dir(path))["file"]), kind)
			assertOnly(t, theirs, contentA[:cutSize])
		}
	}
}
