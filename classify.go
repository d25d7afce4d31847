package rebound

import (
	"compress/flate"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"reflect"
	"strings"
)

var errNoResult = errors.New("the base transport returned neither a response nor an error")

type untypedError struct {
	text        string
	outcome     Outcome
	unprocessed bool // the server promises that it did nothing
}

// untypedErrors are the errors that matter and can be told only by their text.
// A test provokes each one, so that a change of wording is noticed.
var untypedErrors = []untypedError{
	{text: "unsupported protocol scheme", outcome: OutcomeAborted},
	{text: "http: no Host in request URL", outcome: OutcomeAborted},
	{text: "http: nil Request.Header", outcome: OutcomeAborted},
	{text: "net/http: invalid method", outcome: OutcomeAborted},
	{text: "net/http: invalid header", outcome: OutcomeAborted},
	{text: "net/http: invalid trailer", outcome: OutcomeAborted},
	{text: "net/http: can't write control character", outcome: OutcomeAborted},
	{text: "http: ContentLength=", outcome: OutcomeAborted},
	{text: "http: Request.ContentLength=", outcome: OutcomeAborted},
	{text: "invalid Trailer key", outcome: OutcomeAborted},
	{text: "invalid Host header", outcome: OutcomeAborted},
	{text: "invalid Connection request header", outcome: OutcomeAborted},
	{text: "invalid Transfer-Encoding request header", outcome: OutcomeAborted},
	{text: "invalid Upgrade request header", outcome: OutcomeAborted},
	{text: "request body larger than specified content length", outcome: OutcomeAborted},
	{text: "request header list larger than peer's advertised limit", outcome: OutcomeAborted},
	{text: "oauth2: token expired and refresh token is not set", outcome: OutcomeAborted},
	{text: "net/http: server response headers exceeded", outcome: OutcomePermanent},
	{text: "Proxy Authentication Required", outcome: OutcomePermanent},
	{text: "REFUSED_STREAM; received from peer] after Request.Body", outcome: OutcomeTransient, unprocessed: true},
	{text: "graceful shutdown GOAWAY] after Request.Body", outcome: OutcomeTransient, unprocessed: true},
}

func lookUp(err error) untypedError {
	text := err.Error()
	for _, known := range untypedErrors {
		if strings.Contains(text, known.text) {
			return known
		}
	}
	return untypedError{outcome: OutcomeTransient}
}

// classify sorts an error of the base transport. All that is not known to be
// permanent is transient, so no system's own error numbers need listing.
func classify(err error, retried *statusSet) Outcome {
	switch {
	case is[*RefusedError](err):
		return OutcomeRefused
	case errors.Is(err, errNoResult):
		return OutcomeAborted
	case isTLSRejection(err), isUnknownHost(err), is[*net.AddrError](err), isCorruptGzip(err):
		return OutcomePermanent
	}
	if inner, ok := errors.AsType[*Error](err); ok && (inner.Record.Reason == ReasonPermanent || inner.Record.Reason == ReasonInvalid) {
		return OutcomeAborted
	}
	if resp := responseIn(err); resp != nil && !retried.has(resp.StatusCode) {
		return OutcomeAborted
	}
	return lookUp(err).outcome
}

// evident returns what kind of error err is and why a call would stop at it, as
// far as err alone shows.
func evident(err error) (Outcome, Reason) {
	switch outcome := classify(err, builtIn.statuses); {
	case outcome == OutcomeRefused:
		return outcome, ReasonRefused
	case outcome != OutcomeTransient:
		return outcome, ReasonPermanent
	case errors.Is(err, context.Canceled):
		return OutcomeAborted, ReasonCanceled
	case errors.Is(err, context.DeadlineExceeded):
		return OutcomeAborted, ReasonDeadline
	}
	return OutcomeTransient, ""
}

func causeOf(err error) string {
	op := innermostOp(err)
	switch {
	case errors.Is(err, context.Canceled):
		return "canceled"
	case is[*RefusedError](err):
		return "refused"
	case is[*net.DNSError](err):
		return "dns"
	case isTimeout(err):
		return "timeout"
	case isTLSRejection(err):
		return "tls"
	case op == "dial", op == "proxyconnect", op == "socks connect":
		return "connect"
	case op == "read", op == "write", errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF),
		errors.Is(err, net.ErrClosed), is[streamError](err):
		return "connection"
	}
	return "other"
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[interface {
		error
		Timeout() bool
	}](err)
	return ok && timeout.Timeout()
}

func isTLSRejection(err error) bool {
	return is[*tls.CertificateVerificationError](err) || is[tls.RecordHeaderError](err) ||
		is[x509.UnknownAuthorityError](err) || is[x509.HostnameError](err) || is[x509.CertificateInvalidError](err) ||
		errors.Is(err, http.ErrSchemeMismatch) || innermostOp(err) == "remote error" // an alert, whose own type is not exported
}

func isUnknownHost(err error) bool {
	dns, ok := errors.AsType[*net.DNSError](err)
	return ok && dns.IsNotFound
}

// isCorruptGzip matters to resume: the bytes already delivered may be wrong, and
// a clean second copy would hide that.
func isCorruptGzip(err error) bool {
	return errors.Is(err, gzip.ErrChecksum) || errors.Is(err, gzip.ErrHeader) || is[flate.CorruptInputError](err)
}

func innermostOp(err error) (op string) {
	for {
		opErr, ok := errors.AsType[*net.OpError](err)
		if !ok {
			return op
		}
		op, err = opErr.Op, opErr.Err
	}
}

// streamError has the shape of net/http's unexported HTTP/2 stream error, whose
// As method fills any struct with these fields.
type streamError struct {
	StreamID uint32
	Code     uint32
	Cause    error
}

func (streamError) Error() string { return "stream error" }

// responseIn returns the response that err was made from. A base that fetches a
// token, as golang.org/x/oauth2 does, reports a refusal as an error with a
// Response field, and a wrong password must not be tried five times.
func responseIn(err error) *http.Response {
	for ; err != nil; err = errors.Unwrap(err) {
		v := reflect.Indirect(reflect.ValueOf(err))
		if v.Kind() != reflect.Struct {
			continue
		}
		for _, f := range v.Fields() {
			if f.Type() == reflect.TypeFor[*http.Response]() && f.CanInterface() {
				resp, _ := reflect.TypeAssert[*http.Response](f)
				return resp
			}
		}
	}
	return nil
}
