// Package exit holds the command's exit codes, and the error that carries one.
package exit

import "fmt"

// The exit codes. Those from 1 to 99 that fetch uses have curl's meanings.
const (
	Failure           = 1 // of any subcommand, where no other code fits
	Scheme            = 1
	Usage             = 2
	URL               = 3
	ResolveProxy      = 5
	Resolve           = 6
	Connect           = 7
	BadReply          = 8
	Partial           = 18
	Status            = 22
	Write             = 23
	Read              = 26
	Timeout           = 28
	TLS               = 35
	Redirects         = 47
	Option            = 49
	EmptyReply        = 52
	Send              = 55
	Receive           = 56
	ClientCertificate = 58
	Certificate       = 60
	Encoding          = 61
	Rewind            = 65
	CertificateCAs    = 77
	Checksum          = 120
	Interrupted       = 130
)

// An Error ends the program with a code of its own.
type Error struct {
	Code int
	err  error
}

// Wrap gives err an exit code. With a nil err, nothing is printed.
func Wrap(code int, err error) error { return &Error{code, err} }

// Errorf returns an Error whose text is formatted as by fmt.Errorf.
func Errorf(code int, format string, args ...any) error {
	return Wrap(code, fmt.Errorf(format, args...))
}

func (e *Error) Error() string {
	if e.err == nil {
		return ""
	}
	return e.err.Error()
}

func (e *Error) Unwrap() error { return e.err }
