// Package cli runs the rebound command, and holds what all its subcommands share.
//
// Each subcommand is a package beneath this one. It does its work in RunE, on the
// context and the streams of its cobra.Command, and picks its exit code by
// returning an error from package exit.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/redact"
)

// Main runs the command line of the process, and exits. The context of a
// subcommand ends at SIGINT or SIGTERM.
func Main(subcommands ...*cobra.Command) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal kills, but not at once: timeout(1) sends each one twice.
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, stop) })
	os.Exit(Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr, subcommands...))
}

// Run runs one command line and returns its exit code.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer, subcommands ...*cobra.Command) int {
	root := &cobra.Command{
		Use:           "rebound",
		Short:         "HTTP requests that survive failures, and repeat only what is safe to repeat",
		Version:       Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(subcommands...)
	root.SetArgs(append([]string{}, args...)) // cobra takes nil to mean os.Args
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	started := false
	markStart(root, &started)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	printError(stderr, err)
	if failure, ok := errors.AsType[*exit.Error](err); ok {
		return failure.Code
	}
	if started {
		return exit.Failure
	}
	fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	return exit.Usage
}

// markStart tells a command's own errors from cobra's complaints about the
// command line, which have no type.
func markStart(cmd *cobra.Command, started *bool) {
	if work := cmd.RunE; work != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return work(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		markStart(sub, started)
	}
}

// printError prints each line of err, with no credentials, query or control
// characters in it.
func printError(w io.Writer, err error) {
	const prefix = "rebound: "
	for line := range strings.Lines(err.Error()) {
		if line = strings.TrimPrefix(strings.TrimSpace(line), prefix); line != "" {
			fmt.Fprintln(w, prefix+redact.Error(errors.New(line)))
		}
	}
}

// Version returns the version that the command was installed at, or "devel".
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version[1:]
	}
	return "devel"
}

// Await returns the result of work, or leaves it behind when ctx ends. It is for
// what no context interrupts: reading a terminal, opening a FIFO, filling a pipe.
func Await[T any](ctx context.Context, work func() (T, error)) (T, error) {
	var result, none T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// StatusText returns a status with its name, as in "404 Not Found".
func StatusText(code int) string {
	return strings.TrimSpace(fmt.Sprintf("%d %s", code, http.StatusText(code)))
}
