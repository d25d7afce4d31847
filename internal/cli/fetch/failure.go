package fetch

import (
	"compress/flate"
	"compress/gzip"
	"crypto/tls"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/exit"
)

// sendFailure gives curl's exit code to a call that got no response. Only the
// last attempt counts: the error also holds those before it.
func sendFailure(err error) error {
	last := rebound.RecordOf(nil, err).Final
	if last.Err == nil {
		return exit.Wrap(exit.Usage, err) // an invalid option
	}
	return exit.Wrap(sendExitCode(last), inPlainWords(last.Err))
}

func sendExitCode(a rebound.Attempt) int {
	op := ""
	if opErr, ok := errors.AsType[*net.OpError](a.Err); ok {
		op = opErr.Op
	}
	switch cause := a.Cause(); {
	case is[bodyError](a.Err):
		return bodyExitCode(a)
	case cause == "dns" && op == "proxyconnect":
		return exit.ResolveProxy
	case cause == "dns":
		return exit.Resolve
	case cause == "timeout":
		return exit.Timeout
	case is[*tls.CertificateVerificationError](a.Err):
		return exit.Certificate
	case errors.Is(a.Err, errHandshake):
		return exit.TLS
	case cause == "connect", cause == "refused":
		return exit.Connect
	case is[*fs.PathError](a.Err), a.Outcome == rebound.OutcomeAborted:
		return exit.Read
	case errors.Is(a.Err, io.EOF), strings.Contains(a.Err.Error(), "server closed idle connection"):
		return exit.EmptyReply
	case op == "write", op == "readfrom":
		return exit.Send
	case cause == "other" && strings.Contains(a.Err.Error(), "HTTP/1.x transport connection broken"):
		return exit.BadReply
	}
	return exit.Receive
}

// downloadFailure gives curl's exit code to a body that broke after n bytes.
func downloadFailure(err error, n int64) error {
	record := rebound.RecordOf(nil, err)
	last, code, hint := record.Final, bodyExitCode(record.Final), ""
	if len(record.Attempts) == 1 && !is[*rebound.Error](err) && code != exit.Encoding {
		hint = "\nit is not resumed: that takes retries, and a GET whose answer has a strong ETag or Last-Modified; " +
			"without one, --buffer-response retries it from the start"
	}
	return exit.Errorf(code, "the download broke after %s: %w%s", humanize.IBytes(uint64(n)), inPlainWords(last.Err), hint)
}

func bodyExitCode(a rebound.Attempt) int {
	switch opErr, _ := errors.AsType[*net.OpError](a.Err); {
	case a.Cause() == "timeout":
		return exit.Timeout
	case errors.Is(a.Err, gzip.ErrHeader), errors.Is(a.Err, gzip.ErrChecksum), is[flate.CorruptInputError](a.Err):
		return exit.Encoding
	case opErr != nil && opErr.Op == "read":
		return exit.Receive
	}
	return exit.Partial
}

// inPlainWords explains the errors whose whole text is "EOF" or little more.
func inPlainWords(err error) error {
	switch err.Error() {
	case io.EOF.Error():
		return errors.New("the server closed the connection without an answer")
	case io.ErrUnexpectedEOF.Error():
		return errors.New("the connection closed too early")
	}
	return err
}

func statusFailure(resp *http.Response) error {
	return exit.Errorf(exit.Status, "the server answered %s", cli.StatusText(resp.StatusCode))
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
