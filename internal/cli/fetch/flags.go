package fetch

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/cli/policy"
	"github.com/rebound/rebound/internal/cli/request"
)

// command holds the flags of "rebound fetch", and runs it once.
type command struct {
	urls       []string
	request    request.Flags
	policy     policy.Flags
	connection connectionFlags

	output, headerFile     string
	remoteName, createDirs bool
	continues              bool
	checksum               checksum
	writeOut               string
	showsStatus            bool // by writeOut
	include, head          bool
	fail, failWithBody     bool

	follow         bool
	maxRedirects   int
	maxTime        time.Duration
	retryAllErrors bool
	stallLimit     time.Duration

	silent, showError, verbose, noProgress, forceProgress bool
}

// NewCommand returns "rebound fetch".
func NewCommand() *cobra.Command { return newCommand(stallLimit) }

func newCommand(stallLimit time.Duration) *cobra.Command {
	f := command{stallLimit: stallLimit}
	cmd := &cobra.Command{
		Use:   "fetch URL",
		Short: "Send a request as curl does, with retries and resume",
		Long: `Send a request, with curl's flags and exit codes.

A transient failure is retried. A download that breaks, or is silent for a minute,
goes on from where it stopped, if it can; --read-timeout sets a limit for any body,
and 0 sets none. A POST or PATCH is sent once, unless a flag allows more.

Times are in seconds, as in 2.5, or have a unit, as in 500ms. Sizes are in bytes,
or have a unit, as in 16MiB. Data is held in memory, up to 1 GiB; -T, and a single
--data-binary @file, may have any size. -H @file reads up to 1 MiB.

` + writeOutHelp(),
		Example: `  rebound fetch -fLO -C - https://example.com/big.iso
  rebound fetch -s -o /dev/null -w '%{http_code}\n' https://example.com/healthz
  rebound fetch --idempotency-key --json '{"item":7}' https://example.com/orders
  tar cz src | rebound fetch -T - https://example.com/backups/src.tgz`,
		Args: func(_ *cobra.Command, args []string) error {
			if f.urls = append(f.urls, args...); len(f.urls) != 1 {
				return fmt.Errorf("fetch takes one URL, and was given %d", len(f.urls))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := f.run(cmd)
			if failure, ok := errors.AsType[*exit.Error](err); ok && failure.Code != exit.Usage && f.silent && !f.showError {
				return exit.Wrap(failure.Code, nil)
			}
			return err
		},
	}
	cmd.Flags().SortFlags = false
	f.register(cmd.Flags())
	return cmd
}

func (f *command) register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.urls, "url", nil, "the `URL`, in place of the argument")
	f.request.Register(flags)
	flags.BoolVarP(&f.head, "head", "I", false, "send HEAD and write the headers")
	flags.BoolVarP(&f.follow, "location", "L", false, "follow redirects")
	flags.IntVar(&f.maxRedirects, "max-redirs", 50, "follow at most `n` redirects; -1 is no limit")

	flags.FuncP("output", "o", "write to `file`, which a broken download never replaces", cli.SetPath(&f.output))
	flags.BoolVarP(&f.remoteName, "remote-name", "O", false, "as -o, with the last part of the URL's path as the name")
	flags.BoolVar(&f.createDirs, "create-dirs", false, "make the directories that -o and -D need")
	flags.FuncP("continue-at", "C", "keep an unfinished download, and go on from one that was kept; the `offset` must be -", f.setContinues)
	flags.Func("sha256", "write nothing, and exit with 120, unless the body has this `digest`", f.checksum.set)
	flags.BoolVarP(&f.include, "include", "i", false, "write the response headers before the body")
	flags.FuncP("dump-header", "D", "write the response headers to `file`; - is stdout", cli.SetPath(&f.headerFile))
	flags.StringVarP(&f.writeOut, "write-out", "w", "", "print this `format` at the end, even after a failure; @file or @- reads it")
	flags.BoolVarP(&f.fail, "fail", "f", false, "on a status of 400 or above, write no body and exit with 22")
	flags.BoolVar(&f.failWithBody, "fail-with-body", false, "as --fail, but write the body, even over a file")
	flags.BoolP("no-buffer", "N", false, "accepted as in curl: output is never buffered")

	flags.BoolVarP(&f.silent, "silent", "s", false, "show no progress, retries or errors")
	flags.BoolVarP(&f.showError, "show-error", "S", false, "with -s, still show an error")
	flags.BoolVarP(&f.forceProgress, "progress-bar", "#", false, "show the progress bar even if stderr is not a terminal")
	flags.BoolVar(&f.noProgress, "no-progress-meter", false, "show no progress bar")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "show the headers of each attempt, with secrets masked")

	flags.FuncP("max-time", "m", "the most `time` for everything, retries included", cli.SetSeconds(&f.maxTime))
	f.policy.Register(flags)
	flags.BoolVar(&f.retryAllErrors, "retry-all-errors", false, "retry any error, and with -f any failing status, if the request is safe to repeat")
	f.connection.register(flags)
}

func (f *command) setContinues(text string) error {
	if f.continues = text == "-"; !f.continues {
		return errors.New("want -, which finds the offset itself; for a range, use -H 'Range: bytes=N-'")
	}
	return nil
}

// reconcile refuses flags that contradict each other, and fills in what they imply.
func (f *command) reconcile() error {
	switch {
	case f.head && f.request.HasBody():
		return exit.Errorf(exit.Usage, "-I sends no body: leave out -T and the data")
	case f.remoteName && f.output != "":
		return exit.Errorf(exit.Usage, "there is one output: give -o or -O, not both")
	case f.checksum.given() && (f.writesHead() || f.failWithBody):
		return exit.Errorf(exit.Usage, "--sha256 writes only the body that matches: use -D in place of -i or -I, and leave out --fail-with-body")
	case f.head && f.request.Method == "":
		f.request.Method = http.MethodHead
	}
	f.fail = f.fail && !f.failWithBody || f.checksum.given()
	if f.remoteName {
		var err error
		f.output, err = remoteName(f.urls[0])
		return err
	}
	return nil
}

func (f *command) writesHead() bool { return f.include || f.head }

// remoteName returns the name for -O as it was typed. It is not decoded, so it cannot lead
// to another directory, and no server has a say in it.
func remoteName(rawURL string) (string, error) {
	path := strings.TrimSpace(rawURL)
	if end := strings.IndexAny(path, "?#"); end >= 0 {
		path = path[:end]
	}
	_, path, _ = strings.Cut(strings.Replace(path, "://", "", 1), "/")
	name := path[strings.LastIndexAny(path, `/\`)+1:]
	switch {
	case strings.Trim(name, ".") == "":
		return "", exit.Errorf(exit.Write, "-O: the URL's path does not end in a name; give one with -o")
	case name == stdoutName:
		return "./" + name, nil
	}
	return name, nil
}
