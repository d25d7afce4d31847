// Package neterr says what an error from a base transport, or from the body of
// its response, means. It has the only table of error texts.
package neterr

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
	"slices"
)

// A Kind is a family of errors that call for the same response.
type Kind uint8

// The kinds of error. All that is not known is Other, and worth another try, so
// no system's own error numbers need listing.
const (
	Other Kind = iota

	Canceled  // a context was cancelled, which need not be the caller's
	Withdrawn // the caller used Request.Cancel or Transport.CancelRequest
	Timeout
	Invalid // the request cannot be sent as it is, to any server

	UnknownName  // DNS says that there is no such name
	LookupFailed // DNS did not say
	BadAddress
	Connect      // no connection could be made, directly or through a proxy
	ProxyRefusal // a proxy will not make the connection
	Certificate  // the server's certificate is not trusted
	Negotiation  // the server refused ours, has no TLS in common with us, or has none

	HungUp   // the server closed the connection, and had not begun to answer
	Broken   // the connection or the stream broke
	BadReply // the answer is not HTTP/1

	// Garbled says that some answer on an HTTP/2 connection could not be read, which
	// ends all requests on it. Headers far over the limit do that.
	Garbled
	HugeHeaders // the headers of this very answer are over the limit
	CorruptGzip
)

// ErrBroken gives the kind Broken to an error that wraps it.
var ErrBroken = errors.New("the stream broke")

// Of returns the kind of err, which is not nil.
func Of(err error) Kind {
	if kind := ofType(err); kind != Other {
		return kind
	}
	if known, ok := lookUp(err); ok {
		return known.Kind
	}
	switch op := innermostOp(err).Op; {
	case op == "dial", op == "proxyconnect", op == "socks connect":
		return Connect
	case errors.Is(err, io.EOF):
		return HungUp
	case op == "read", op == "write", op == "remote error", op == "local error", errors.Is(err, io.ErrUnexpectedEOF),
		errors.Is(err, net.ErrClosed), has[streamError](err), has[tls.RecordHeaderError](err):
		return Broken
	case isBadReply(err):
		return BadReply
	}
	return Other
}

func ofType(err error) Kind {
	if errors.Is(err, context.Canceled) {
		return Canceled
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		if dns.IsNotFound {
			return UnknownName
		}
		return LookupFailed
	}
	if status, ok := errors.AsType[proxyError](err); ok {
		return ofProxyStatus(int(status))
	}
	switch {
	case errors.Is(err, ErrBroken):
		return Broken
	case IsTimeout(err):
		return Timeout
	case has[*net.AddrError](err):
		return BadAddress
	case has[*tls.CertificateVerificationError](err), has[x509.UnknownAuthorityError](err),
		has[x509.HostnameError](err), has[x509.CertificateInvalidError](err):
		return Certificate
	case isNotTLS(err), isLastingAlert(err):
		return Negotiation
	case errors.Is(err, gzip.ErrChecksum), errors.Is(err, gzip.ErrHeader), has[flate.CorruptInputError](err):
		return CorruptGzip
	}
	return Other
}

// Permanent reports whether the same server would give an error of this kind again.
// For CorruptGzip it is the bytes already delivered that may be wrong, and a clean
// second copy would hide that.
func (k Kind) Permanent() bool {
	switch k {
	case UnknownName, BadAddress, ProxyRefusal, Certificate, Negotiation, HugeHeaders, CorruptGzip:
		return true
	}
	return false
}

// BeforeRequest reports whether an error of this kind comes before a server has
// accepted the request. It speaks only of net/http's last try. Invalid is not among these,
// since a body that is longer than it says is found only as it is sent.
func (k Kind) BeforeRequest() bool {
	switch k {
	case UnknownName, LookupFailed, BadAddress, Connect, ProxyRefusal, Certificate, Negotiation:
		return true
	}
	return false
}

// Label returns one of a few words, fit for a metric.
func (k Kind) Label() string {
	switch k {
	case Canceled, Withdrawn:
		return "canceled"
	case Timeout:
		return "timeout"
	case UnknownName, LookupFailed:
		return "dns"
	case Certificate, Negotiation:
		return "tls"
	case BadAddress, Connect, ProxyRefusal:
		return "connect"
	case HungUp, Broken, Garbled:
		return "connection"
	}
	return "other"
}

// IsTimeout reports whether err is a timeout of any kind, that of a lookup too.
func IsTimeout(err error) bool {
	timeout, ok := errors.AsType[interface {
		error
		Timeout() bool
	}](err)
	return ok && timeout.Timeout()
}

// isNotTLS tells a server that does not speak TLS from a damaged record later on.
// Only for the first does crypto/tls hand over the connection.
func isNotTLS(err error) bool {
	record, ok := errors.AsType[tls.RecordHeaderError](err)
	return ok && record.Conn != nil || errors.Is(err, http.ErrSchemeMismatch)
}

// lastingAlerts are about certificates or negotiation (RFC 8446, section 6.2). The
// others report a damaged record or the peer's own trouble.
var lastingAlerts = []tls.AlertError{
	40, 70, 71, 86, 100, 109, 110, 112, 115, 120, 121, // no version, cipher, extension, name or protocol in common
	42, 43, 44, 45, 46, 48, 49, 111, 113, 114, 116, // a certificate is bad, missing or gives no access
}

// isLastingAlert compares texts, since the type of a received alert is not exported.
func isLastingAlert(err error) bool {
	op := innermostOp(err)
	return op.Op == "remote error" && op.Err != nil &&
		slices.ContainsFunc(lastingAlerts, func(a tls.AlertError) bool { return a.Error() == op.Err.Error() })
}

func innermostOp(err error) (op net.OpError) {
	for {
		inner, ok := errors.AsType[*net.OpError](err)
		if !ok {
			return op
		}
		op, err = *inner, inner.Err
	}
}

func has[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// streamError has the shape of net/http's unexported HTTP/2 stream error, whose
// As method fills any struct with these fields.
type streamError struct {
	StreamID uint32
	Code     uint32
	Cause    error
}

func (streamError) Error() string { return "stream error" }

var plainError = reflect.TypeOf(io.EOF)

// Sentinel returns the error at the bottom of err if it is a plain value that means
// nothing here, as one of a user's own dialer or connection is. Otherwise it returns nil.
func Sentinel(err error) error {
	for inner := err; inner != nil; inner = errors.Unwrap(inner) {
		if reflect.TypeOf(inner) == plainError && Of(inner) == Other {
			return inner
		}
	}
	return nil
}
