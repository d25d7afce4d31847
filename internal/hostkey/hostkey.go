// Package hostkey says when two URLs name the same host, and keeps state for each
// host in bounded memory.
//
// A host is a name and a port. Letter case does not matter, and neither does
// whether the default port of the scheme is written out.
package hostkey

import (
	"cmp"
	"net/url"
	"strings"
)

// A Key is a host. Keys are equal exactly when their hosts are the same.
type Key struct {
	Name string // in lower case; an IPv6 address has no brackets
	Port string // never empty
}

// Of returns the host of u. It does not allocate, unless u has capital letters.
func Of(u *url.URL) Key {
	return Key{Name: strings.ToLower(u.Hostname()), Port: cmp.Or(u.Port(), DefaultPort(u.Scheme))}
}

// DefaultPort returns the port that a URL of this scheme has if it names none.
func DefaultPort(scheme string) string {
	if scheme == "https" {
		return "443"
	}
	return "80"
}

// SameOrigin reports whether a and b have the same scheme and host.
func SameOrigin(a, b *url.URL) bool {
	return a.Scheme == b.Scheme && (a.Host == b.Host || Of(a) == Of(b))
}

// Text returns the host of u as people write it: in lower case, and without the
// default port. It is for display. Only a [Key] tells port 80 from port 443.
func Text(u *url.URL) string {
	host := u.Host
	if port := u.Port(); port == DefaultPort(u.Scheme) {
		host = host[:len(host)-len(port)-1]
	}
	return strings.ToLower(host)
}
