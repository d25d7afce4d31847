// Package fetch is "rebound fetch", which sends one request with curl's flags and
// exit codes, and with the library's retries and resume.
package fetch

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/cli/request"
)

func (f *command) run(cmd *cobra.Command) error {
	if err := f.reconcile(); err != nil {
		return err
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
	stdin, std := cmd.InOrStdin(), streams{cmd.OutOrStdout(), cmd.ErrOrStderr()}
	if f.writeOut == "" {
		return f.blameContext(ctx, f.fetch(ctx, stdin, std, nil))
	}

	format, err := cli.Await(ctx, func() (format, error) { return loadFormat(f.writeOut, stdin) })
	if err != nil {
		return f.blameContext(ctx, err)
	}
	f.showsStatus = format.showsStatus()
	if f.writeOut == "@-" {
		stdin = nil
	}
	m := newMeter(f.urls[0], f.output)
	err = f.blameContext(ctx, f.fetch(ctx, stdin, std, m))
	if code := exitCode(err); code == exit.Usage || code == exit.Interrupted {
		return err
	}
	return cmp.Or(err, format.print(m.finish(err), std))
}

// blameContext puts the end of ctx in the place of an error that it has caused.
func (f *command) blameContext(ctx context.Context, err error) error {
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

// fetch sets a transfer up, and runs it. m is nil without -w, and stdin if that has read it.
func (f *command) fetch(ctx context.Context, stdin io.Reader, std streams, m *meter) error {
	pool, err := f.connection.newPool()
	if err != nil {
		return err
	}
	defer pool.CloseIdleConnections()
	stderr := &console{w: std.stderr, quiet: f.silent && !f.verbose}
	defer stderr.close()
	t := &transfer{command: f, wire: &wire{
		pool: pool, tls: &f.connection.tls, stderr: stderr, meter: m, stalls: stallWatch{limit: f.stallLimit},
		showsHeaders: f.verbose, progress: !f.silent && !f.noProgress && (f.forceProgress || isTerminal(stderr.w)),
	}}

	options, err := cli.Await(ctx, f.policy.TransportOptions)
	if err != nil {
		return err
	}
	// An error that was not retried is the base's own, and carries no record.
	keepRecord := rebound.Listener{OnGiveUp: func(_ context.Context, r rebound.Record) { t.gaveUp = r }}
	options = append(options, rebound.WithListener(stderr.listener()), rebound.WithListener(keepRecord), rebound.WithListener(m.listener()))
	t.transport = rebound.NewTransport(t.wire, options...)
	overrides := f.policy.Overrides
	if f.retryAllErrors {
		overrides = append(overrides, rebound.WithStrategy(f.retryAnyError))
	}

	req, err := f.request.Build(rebound.Override(t.traced(ctx), overrides...), f.urls[0], stdin)
	if err != nil {
		return err
	}
	if f.connection.compressed {
		req.Header.Del("Accept-Encoding") // net/http unzips only what it asked for itself
	}
	// Before anything is sent: the answer to a POST cannot be asked for again.
	if err := t.openOutputs(ctx, req, std); err != nil {
		request.CloseBody(req)
		return err
	}
	defer t.headers.close()
	defer t.out.close()

	resp, err := cli.Await(ctx, func() (*http.Response, error) { return t.download(req) })
	if err = cmp.Or(err, t.headers.commit()); err == nil {
		err = t.conclude(resp)
	}
	if kept := t.out.part.kept(); kept > 0 {
		stderr.notef("%s of %s is kept; run the command again to go on", humanize.IBytes(uint64(kept)), f.output)
	}
	return err
}

func (t *transfer) openOutputs(ctx context.Context, req *http.Request, std streams) (err error) {
	if t.createDirs {
		if err := createDirs(t.output, t.headerFile); err != nil {
			return err
		}
	}
	if t.headers, err = openHeaderFile(ctx, t.headerFile, std); err != nil {
		return err
	}
	resume := t.continues && isPlainGet(req) && !t.writesHead() && req.Header.Get("Range") == ""
	if t.out, err = openOutput(ctx, t.output, std, resume); err != nil {
		t.headers.close()
	}
	return err
}
