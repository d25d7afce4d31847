package failover

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/rebound/rebound/internal/access"
	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/tlsname"
)

var errDotSegment = errors.New(`the path has a ".." segment, which could leave the base path of the endpoint`)

// An address is a base URL. It never changes.
type address struct {
	scheme string
	host   string // as hostkey.Text spells it
	name   string // for the Host header and TLS, if that is not host
	path   string // escaped, with no trailing slash
	user   *url.Userinfo
}

// parseAddress never quotes text in its errors, as it may hold a password.
func parseAddress(text string) (*address, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, errors.New(`must be a URL such as "http://10.0.0.1:8080" or "https://eu.example.com/v1"`)
	}
	if u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("must have no query or fragment")
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return nil, errors.New("must have a port from 1 to 65535")
	}
	return &address{scheme: u.Scheme, host: hostkey.Text(u), path: strings.TrimRight(u.EscapedPath(), "/"), user: u.User}, nil
}

// String leaves out the credentials.
func (a *address) String() string { return a.scheme + "://" + a.host + a.path }

func (a *address) sameOrigin(u *url.URL) bool {
	host := hostkey.Text(u)
	return u.Scheme == a.scheme && (host == a.host || a.name != "" && host == a.name)
}

// contains reports whether u is at or under a.
func (a *address) contains(u *url.URL) bool {
	if !a.sameOrigin(u) {
		return false
	}
	if a.path == "" {
		return true
	}
	rest, ok := strings.CutPrefix(escapedPath(u), a.path)
	return ok && (rest == "" || rest[0] == '/')
}

// escapedPath returns the path as it is sent. Some SDKs put it in Opaque, with or
// without the host, to control its escaping.
func escapedPath(u *url.URL) string {
	if u.Opaque == "" {
		return u.EscapedPath()
	}
	if rest, ok := strings.CutPrefix(u.Opaque, "//"); ok {
		_, path, _ := strings.Cut(rest, "/")
		return "/" + path
	}
	return u.Opaque
}

// rebase moves u, which is under from, to the same place under a.
func (a *address) rebase(u *url.URL, from *address) {
	if a.path != from.path || u.Opaque != "" {
		rest := strings.TrimPrefix(escapedPath(u), from.path)
		if rest != "" && rest[0] != '/' {
			rest = "/" + rest
		}
		u.RawPath = a.path + rest
		u.Path, _ = url.PathUnescape(u.RawPath) // only an opaque path can be malformed, and it is not sent from here
		if u.Opaque != "" {
			u.Opaque = u.RawPath
		}
		if strings.HasPrefix(u.Opaque, "//") { // it would name a host
			u.Opaque = "//" + a.host + u.Opaque
		}
	}
	u.Scheme, u.Host, u.User = a.scheme, a.host, nil
}

// direct returns a copy of req, which is under from, that is addressed to a.
func (a *address) direct(req *http.Request, from *address) (*http.Request, error) {
	out := &struct { // one allocation for all
		req    http.Request
		url    url.URL
		chosen access.Chosen
	}{url: *req.URL}
	out.chosen = access.Chosen{Context: req.Context(), URL: &out.url}
	out.req = *req.WithContext(&out.chosen)
	out.req.URL = &out.url
	a.rebase(&out.url, from)
	if a.path != from.path && hasDotDot(out.url.Path) {
		return nil, errDotSegment
	}
	switch req.Host { // any other is the caller's choice
	case req.URL.Host:
		out.req.Host = cmp.Or(a.name, a.host)
	case "":
		out.req.Host = a.name
	}
	if a.name != "" && a.scheme == "https" {
		name := url.URL{Host: a.name}
		out.req = *out.req.WithContext(tlsname.With(&out.chosen, a.host, name.Hostname()))
	}
	if a.user != nil && req.Header != nil && req.Header.Get("Authorization") == "" {
		password, _ := a.user.Password()
		out.req.Header = req.Header.Clone()
		out.req.SetBasicAuth(a.user.Username(), password)
	}
	return &out.req, nil
}

// hasDotDot also knows the spellings that IIS and Tomcat accept: `..\` and "..;".
func hasDotDot(path string) bool {
	return strings.Contains(path, "..") &&
		slices.Contains(strings.FieldsFunc(path, func(r rune) bool { return r == '/' || r == '\\' || r == ';' }), "..")
}

// relocate puts the locations in the response to sent into the terms of a caller
// who wrote a URL under from. http.Client resolves them against that URL, and
// keeps cookies and credentials only for its host.
func (a *address) relocate(header http.Header, sent *url.URL, from *address) {
	for _, name := range [...]string{"Location", "Content-Location"} {
		values := header[name]
		if len(values) == 0 {
			continue
		}
		ref, err := url.Parse(values[0])
		if err != nil {
			continue
		}
		switch target := sent.ResolveReference(ref); {
		case ref.Scheme == "" && ref.Host == "" && a.path == from.path: // right as it is
		case a.contains(target):
			from.rebase(target, a)
			header.Set(name, pathReference(target))
		case !ref.IsAbs() && a.sameOrigin(target):
			target.Host = cmp.Or(a.name, target.Host)
			header.Set(name, target.String()) // outside the service, so only the endpoint has it
		}
	}
}

// pathReference returns u without its scheme and host.
func pathReference(u *url.URL) string {
	ref := u.RequestURI()
	if strings.HasPrefix(ref, "//") {
		ref = "/." + ref // or it would name a host
	}
	if u.Fragment != "" {
		ref += "#" + u.EscapedFragment()
	}
	return ref
}
