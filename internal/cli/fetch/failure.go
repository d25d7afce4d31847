package fetch

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"

	"github.com/dustin/go-humanize"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/neterr"
	"github.com/rebound/rebound/internal/ranges"
)

// sendFailure gives curl's exit code to a call that got no response. record is
// what the transport gave up with, and is empty if it refused an option.
func sendFailure(err error, record rebound.Record) error {
	err = lastError(err)
	code := sendExitCode(err)
	switch {
	case record.Final.Err == nil:
		code = exit.Usage
	case record.Final.Outcome == rebound.OutcomeAborted && code != exit.Timeout:
		code = exit.Read // the fault is the upload's, whatever its error looks like
	}
	return exit.Wrap(code, inPlainWords(err))
}

// lastError leaves out the errors of earlier attempts, which err may also hold.
func lastError(err error) error {
	if retried, ok := errors.AsType[*rebound.Error](err); ok {
		return cmp.Or(retried.Record.Final.Err, err)
	}
	return err
}

func sendExitCode(err error) int {
	switch kind, op := neterr.Of(err), failedOperation(err); {
	case is[*rebound.RefusedError](err):
		return exit.Connect
	case is[bodyError](err):
		return bodyExitCode(err)
	case kind == neterr.UnknownName, kind == neterr.LookupFailed:
		if op == "proxyconnect" {
			return exit.ResolveProxy
		}
		return exit.Resolve
	case kind == neterr.Timeout:
		return exit.Timeout
	case kind == neterr.Certificate:
		return exit.Certificate
	case errors.Is(err, errHandshake):
		return exit.TLS
	case kind == neterr.Connect, kind == neterr.BadAddress, kind == neterr.ProxyRefusal:
		return exit.Connect
	case is[*fs.PathError](err):
		return exit.Read
	case kind == neterr.HungUp:
		return exit.EmptyReply
	case kind == neterr.BadReply, kind == neterr.HugeHeaders:
		return exit.BadReply
	case op == "write", op == "readfrom":
		return exit.Send
	}
	return exit.Receive
}

// downloadFailure gives curl's exit code to a body that broke after n bytes.
func downloadFailure(err error, n int64) error {
	last := lastError(err)
	code, hint := bodyExitCode(last), ""
	if !is[*rebound.Error](err) && code != exit.Encoding {
		hint = "\nit is not resumed: that takes retries, and a GET whose answer is not a live stream " +
			"and, past 64 MiB, has a strong ETag or Last-Modified"
	}
	return brokenDownload{exit.Errorf(code, "the download broke after %s: %w%s", humanize.IBytes(uint64(n)), inPlainWords(last), hint)}
}

type brokenDownload struct{ error }

func (e brokenDownload) Unwrap() error { return e.error }

func bodyExitCode(err error) int {
	switch kind := neterr.Of(err); {
	case kind == neterr.Timeout:
		return exit.Timeout
	case kind == neterr.CorruptGzip:
		return exit.Encoding
	case failedOperation(err) == "read":
		return exit.Receive
	}
	return exit.Partial
}

// failedOperation returns the Op of the [net.OpError] in err, if there is one. curl
// has a code for each direction, and one for the name of a proxy.
func failedOperation(err error) string {
	if opErr, ok := errors.AsType[*net.OpError](err); ok {
		return opErr.Op
	}
	return ""
}

// inPlainWords explains the errors whose text is "EOF" or little more.
func inPlainWords(err error) error {
	if unresumed, ok := errors.AsType[*ranges.Error](err); ok {
		return &ranges.Error{Broke: inPlainWords(unresumed.Broke), Why: unresumed.Why}
	}
	switch {
	case errors.Is(err, errHandshake):
		return err
	case neterr.Of(err) == neterr.HungUp:
		return errors.New("the server closed the connection without an answer")
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the connection closed too early")
	}
	return err
}

func statusFailure(resp *http.Response) error {
	if resp.StatusCode < http.StatusMultipleChoices { // a fallback's
		return exit.Errorf(exit.Status, "the request failed")
	}
	return exit.Errorf(exit.Status, "the server answered %s", cli.StatusText(resp.StatusCode))
}

func exitCode(err error) int {
	if failure, ok := errors.AsType[*exit.Error](err); ok {
		return failure.Code
	}
	if err != nil {
		return exit.Failure
	}
	return 0
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
