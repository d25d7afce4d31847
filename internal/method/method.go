// Package method says what HTTP's methods promise. Methods are case-sensitive, and
// one that the IANA registry does not list promises nothing.
package method

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// Safe reports whether m only reads.
func Safe(m string) bool {
	switch m {
	case "", "GET", "HEAD", "OPTIONS", "TRACE", "QUERY", "PRI", "PROPFIND", "REPORT", "SEARCH":
		return true
	}
	return false
}

// Idempotent reports whether m leaves a server in the same state if it is sent twice.
func Idempotent(m string) bool {
	return Safe(m) || m == "PUT" || m == "DELETE" || isWebDAVWrite(m)
}

func isWebDAVWrite(m string) bool {
	switch m {
	case "ACL", "BASELINE-CONTROL", "BIND", "CHECKIN", "CHECKOUT", "COPY", "LABEL", "LINK", "MERGE",
		"MKACTIVITY", "MKCALENDAR", "MKCOL", "MKREDIRECTREF", "MKWORKSPACE", "MOVE", "ORDERPATCH",
		"PROPPATCH", "REBIND", "UNBIND", "UNCHECKOUT", "UNLINK", "UNLOCK", "UPDATE",
		"UPDATEREDIRECTREF", "VERSION-CONTROL":
		return true
	}
	return false
}

// RefusesRepeat reports whether a server that has applied a request may answer the
// same request with this status, because it has applied it. The same state is
// promised, but not the same answer (RFC 9110, section 9.2.2).
//
// The 404 of a DELETE is not among these. It says that the thing is gone, which is
// true, and is what the caller asked for.
func RefusesRepeat(m string, status int) bool {
	switch status {
	case http.StatusConflict, http.StatusPreconditionFailed: // the version has moved on, or it exists now
		return !Safe(m)
	case http.StatusLocked:
		return m == "LOCK"
	case http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusGone:
		return isWebDAVWrite(m) // a MOVE's source is gone, or a MKCOL's collection exists
	}
	return false
}

// Listed reports whether m is in a list that a user wrote, in any letter case.
func Listed(list []string, m string) bool {
	m = cmp.Or(m, http.MethodGet)
	return slices.ContainsFunc(list, func(listed string) bool { return strings.EqualFold(listed, m) })
}

// Check returns an error for the first item of list that cannot be a method.
func Check(list []string) error {
	for _, m := range list {
		if _, err := http.NewRequest(m, "", nil); err != nil || m == "" || m == "*" {
			return fmt.Errorf("%q is not an HTTP method", m)
		}
	}
	return nil
}
