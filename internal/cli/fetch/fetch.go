// Package fetch is "rebound fetch", which sends one request with curl's flags and
// exit codes, and with the library's retries and resume.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/cli/policy"
	"github.com/rebound/rebound/internal/cli/request"
)

// command holds the flags of "rebound fetch", and runs it once.
type command struct {
	request    request.Flags
	policy     policy.Flags
	connection connectionFlags

	output             string
	include, head      bool
	fail, failWithBody bool
	follow             bool
	maxRedirects       int
	maxTime            time.Duration

	silent, showError, verbose, noProgress bool

	gaveUp rebound.Record // of the latest request, and empty if that did not fail
}

// NewCommand returns "rebound fetch".
func NewCommand() *cobra.Command {
	var f command
	cmd := &cobra.Command{
		Use:   "fetch URL",
		Short: "Send a request as curl does, with retries and resume",
		Long: `Send a request, with curl's flags and exit codes.

A transient failure is retried, and a broken download goes on from where it
stopped. A POST or PATCH is sent once, unless a flag allows more.
Times are in seconds, as in 2.5, or have a unit, as in 500ms.`,
		Example: `  rebound fetch -fL -o big.iso https://example.com/big.iso
  rebound fetch --idempotency-key --json '{"item":7}' https://example.com/orders
  tar cz src | rebound fetch -T - https://example.com/backups/src.tgz`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("fetch takes one URL, and was given %d", len(args))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			err := f.run(cmd, args[0])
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
	f.request.Register(flags)
	flags.BoolVarP(&f.head, "head", "I", false, "send HEAD and write the headers")
	flags.BoolVarP(&f.follow, "location", "L", false, "follow redirects")
	flags.IntVar(&f.maxRedirects, "max-redirs", 50, "follow at most `n` redirects; -1 is no limit")
	flags.FuncP("output", "o", "write to `file`, which a failed download never replaces", cli.SetPath(&f.output))
	flags.BoolVarP(&f.include, "include", "i", false, "write the response headers before the body")
	flags.BoolVarP(&f.fail, "fail", "f", false, "on a status of 400 or above, write no body and exit with 22")
	flags.BoolVar(&f.failWithBody, "fail-with-body", false, "as --fail, but write the body")
	flags.BoolVarP(&f.silent, "silent", "s", false, "show no progress, retries or errors")
	flags.BoolVarP(&f.showError, "show-error", "S", false, "with -s, still show an error")
	flags.BoolVar(&f.noProgress, "no-progress-meter", false, "show no progress bar")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "show the headers of each attempt, with secrets masked")
	flags.FuncP("max-time", "m", "the most `time` for everything, retries included", cli.SetSeconds(&f.maxTime))
	f.policy.Register(flags)
	f.connection.register(flags)
}

func (f *command) run(cmd *cobra.Command, rawURL string) error {
	switch {
	case f.head && f.request.HasBody():
		return exit.Errorf(exit.Usage, "-I sends no body: leave out -T and the data")
	case f.head && f.request.Method == "":
		f.request.Method = http.MethodHead
	}

	// Neither a closed pipe nor a closed terminal may kill the process while it
	// has a temporary file. Under nohup, a hang-up stays ignored.
	ctx := cmd.Context()
	brokenPipe := make(chan os.Signal, 1)
	signal.Notify(brokenPipe, syscall.SIGPIPE)
	defer signal.Stop(brokenPipe)
	if !signal.Ignored(syscall.SIGHUP) {
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}
	if f.maxTime > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, f.maxTime)
		defer cancel()
	}

	err := f.fetch(ctx, cmd, rawURL)
	switch deadline, ok := ctx.Deadline(); {
	case err == nil:
		return nil
	case ok && !time.Now().Before(deadline): // a socket may notice before ctx does
		return exit.Errorf(exit.Timeout, "timed out: the %v of --max-time have passed", f.maxTime)
	case ctx.Err() != nil:
		return exit.Errorf(exit.Interrupted, "interrupted")
	}
	return err
}

func (f *command) fetch(ctx context.Context, cmd *cobra.Command, rawURL string) error {
	pool, err := f.connection.newPool()
	if err != nil {
		return err
	}
	defer pool.CloseIdleConnections()
	stderr := &console{w: cmd.ErrOrStderr(), quiet: f.silent && !f.verbose}
	defer stderr.close()
	progress := !f.silent && !f.noProgress && isTerminal(stderr.w)
	base := &wire{pool: pool, stderr: stderr, verbose: f.verbose, progress: progress}
	options, err := cli.Await(ctx, f.policy.TransportOptions)
	if err != nil {
		return err
	}
	// An error that was not retried is the base's own, and carries no record.
	keepRecord := rebound.Listener{OnGiveUp: func(_ context.Context, r rebound.Record) { f.gaveUp = r }}
	options = append(options, rebound.WithListener(stderr.listener()), rebound.WithListener(keepRecord))
	transport := rebound.NewTransport(base, options...)

	req, err := f.request.Build(rebound.Override(base.traced(ctx), f.policy.Overrides...), rawURL, cmd.InOrStdin())
	if err != nil {
		return err
	}
	if f.connection.compressed {
		req.Header.Del("Accept-Encoding") // net/http unzips only what it asked for itself
	}
	// Before anything is sent: the answer to a POST cannot be asked for again.
	out, err := openOutput(ctx, f.output, cmd.OutOrStdout())
	if err != nil {
		request.CloseBody(req)
		return err
	}
	defer out.discard()

	resp, err := cli.Await(ctx, func() (*http.Response, error) {
		resp, err := f.send(transport, req, out)
		if err != nil {
			return nil, err
		}
		defer resp.Body.Close()
		if f.fail && !f.failWithBody && resp.StatusCode >= http.StatusBadRequest {
			return nil, statusFailure(resp)
		}
		if progress && !out.terminal {
			resp.Body = stderr.track("downloading", resp.Body, resp.ContentLength)
		}
		return resp, copyBody(out, resp)
	})
	if err != nil {
		return err
	}
	return f.conclude(resp, out, stderr)
}

// send sends req, follows its redirects if asked to, and returns the last response.
func (f *command) send(transport http.RoundTripper, req *http.Request, out *output) (*http.Response, error) {
	chain := redirectChain{first: req, flags: &f.request}
	for redirects := 0; ; redirects++ {
		f.gaveUp = rebound.Record{}
		resp, err := transport.RoundTrip(req)
		if err != nil {
			return nil, sendFailure(err, f.gaveUp)
		}
		if f.include || f.head {
			err = out.writeHead(resp)
		}
		if err == nil && (!f.follow || !isRedirect(resp)) {
			return resp, nil
		}
		resp.Body.Close()
		if err != nil {
			return nil, err
		}
		if redirects == f.maxRedirects {
			return nil, exit.Errorf(exit.Redirects, "stopped after %d redirects; --max-redirs allows more", redirects)
		}
		if req, err = chain.next(req, resp); err != nil {
			return nil, err
		}
	}
}

func copyBody(out *output, resp *http.Response) error {
	// Eight times the size that io.Copy takes, for fewer system calls.
	n, err := io.CopyBuffer(out, resp.Body, make([]byte, 256<<10))
	if err == nil || is[*exit.Error](err) {
		return err
	}
	return downloadFailure(err, n)
}

// conclude decides what becomes of a response that has arrived whole. Only a
// success takes the place of a file: an error page is not the download.
func (f *command) conclude(resp *http.Response, out *output, stderr *console) error {
	status := resp.StatusCode
	gaveUp := f.gaveUp.Reason != "" // a fallback may say 200
	switch {
	case status == http.StatusNotModified && out.replaces:
		stderr.notef("%s is kept: the server answered %s", f.output, cli.StatusText(status))
		return nil
	case status == http.StatusNotModified && !f.include && !f.head:
		return nil // an empty file would pass for the content
	case status >= http.StatusMultipleChoices && out.replaces:
		return fmt.Errorf("%s is not replaced: %w", f.output, statusFailure(resp))
	case gaveUp && out.replaces:
		return exit.Errorf(exit.Status, "%s is not replaced: the request failed", f.output)
	}
	if err := out.commit(); err != nil {
		return err
	}
	if f.failWithBody && status >= http.StatusBadRequest {
		return statusFailure(resp)
	}
	return nil
}
