// Package clitest runs a subcommand for its tests, in the process of the test or in
// one of its own.
package clitest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/testenv"
)

// asCommand, in the environment, makes the test binary act as the command.
const asCommand = "REBOUND_TEST_AS_COMMAND"

// Patience bounds every wait for something that should happen at once.
const Patience = 30 * time.Second

// underTest makes the subcommand afresh for each run, since it holds its flags.
var underTest func() *cobra.Command

// Main is the TestMain of a subcommand's package.
func Main(m *testing.M, newCommand func() *cobra.Command) {
	underTest = newCommand
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("tests look no name up")
	}}
	if os.Getenv(asCommand) != "" {
		cli.Main(newCommand())
	}
	os.Exit(m.Run())
}

// A Result is what a command line left behind.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// Run runs a command line in this process, with an empty stdin.
func Run(tb testing.TB, args ...string) Result {
	tb.Helper()
	return RunWith(tb.Context(), strings.NewReader(""), args...)
}

// RunWith is Run with a stdin, and a context that stands for SIGINT.
func RunWith(ctx context.Context, stdin io.Reader, args ...string) Result {
	var stdout, stderr syncBuffer
	code := RunOn(ctx, args, stdin, &stdout, &stderr)
	return Result{code, stdout.String(), stderr.String()}
}

// RunOn is RunWith on the caller's own streams. It returns the exit code.
func RunOn(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	return cli.Run(ctx, args, stdin, stdout, stderr, underTest())
}

// A Child is a real process, whose output can be read while it runs.
type Child struct {
	*exec.Cmd
	stdout, stderr syncBuffer
}

// NewChild prepares the command as a process of its own, which ends with the
// test. Set its Stdin, Dir or Env, then call Start and Finish, or only Finish.
func NewChild(tb testing.TB, args ...string) *Child {
	tb.Helper()
	self, err := os.Executable()
	require.NoError(tb, err)
	c := NewProcess(tb, self, args...)
	c.Env = append(os.Environ(), asCommand+"=1", "GORACE=atexit_sleep_ms=0")
	return c
}

// NewProcess is NewChild for any program.
func NewProcess(tb testing.TB, program string, args ...string) *Child {
	c := &Child{Cmd: exec.CommandContext(tb.Context(), program, args...)}
	c.Stdout, c.Stderr = &c.stdout, &c.stderr
	tb.Cleanup(func() { _ = c.Wait() })
	return c
}

// StdoutSoFar returns what c has written to stdout.
func (c *Child) StdoutSoFar() string { return c.stdout.String() }

// StderrSoFar returns what c has written to stderr.
func (c *Child) StderrSoFar() string { return c.stderr.String() }

// Finish starts c if need be, and returns when it has ended.
func (c *Child) Finish(tb testing.TB) Result {
	tb.Helper()
	if c.Process == nil {
		require.NoError(tb, c.Start())
	}
	_ = c.Wait() // the exit code tells
	return Result{c.ProcessState.ExitCode(), c.StdoutSoFar(), c.StderrSoFar()}
}

// A syncBuffer can be read while it is written.
type syncBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

// TempFile writes a file in a directory of its own, and returns its path.
func TempFile(tb testing.TB, name, content string) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), name)
	require.NoError(tb, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// Build compiles the real command, which is smaller than a test binary, and returns its path.
func Build(tb testing.TB) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "rebound")
	built := NewProcess(tb, testenv.Program(tb, "go"), "build", "-o", path, "github.com/rebound/rebound/cmd/rebound").Finish(tb)
	require.Zero(tb, built.Code, built.Stderr)
	return path
}
