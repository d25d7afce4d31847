package request

import (
	"errors"
	"net/url"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/rebound/rebound/internal/cli/exit"
)

var (
	hasScheme = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9+.-]*:/`)
	notInPath = regexp.MustCompile(`[^\w\-.~!$&'()*+,;=:@\[\]/%]+`)
)

// parseURL reads a URL as it is typed: one with no scheme is an http URL.
func parseURL(text string) (*url.URL, error) {
	if text = strings.TrimSpace(text); strings.Contains(text, " ") {
		return nil, exit.Errorf(exit.URL, "malformed URL: write a space as %%20")
	}
	if !hasScheme.MatchString(text) {
		text = "http://" + text
	}
	return ResolveURL(&url.URL{}, text)
}

// ResolveURL returns the http or https URL that ref names when it is read at
// base, without dot segments.
func ResolveURL(base *url.URL, ref string) (*url.URL, error) {
	u, err := url.Parse(ref)
	if err != nil && strings.Contains(ref, "@") {
		// The parser's own words may quote a piece of the password.
		return nil, exit.Errorf(exit.URL, "malformed URL: if it holds a password, percent-encode that or use -u")
	}
	if err != nil {
		return nil, exit.Errorf(exit.URL, "malformed URL: %w", errors.Unwrap(err))
	}
	// One character that needs escaping makes net/url escape the path afresh,
	// which would turn %2F into a slash.
	u.RawPath = notInPath.ReplaceAllStringFunc(u.RawPath, url.PathEscape)
	u.RawQuery = strings.ReplaceAll(u.RawQuery, " ", "+")
	u = base.ResolveReference(u)

	_, err = strconv.ParseUint(u.Port(), 10, 16)
	switch {
	case u.Scheme != "http" && u.Scheme != "https":
		return nil, exit.Errorf(exit.Scheme, "unsupported protocol %q: only http and https are spoken", u.Scheme)
	case u.Hostname() == "":
		return nil, exit.Errorf(exit.URL, "malformed URL: it names no host")
	case u.Port() != "" && err != nil:
		return nil, exit.Errorf(exit.URL, "malformed URL: the port is above 65535")
	}
	return u, nil
}

// addQuery adds the data of -G to the query of u.
func addQuery(u *url.URL, data string) error {
	data, _, _ = strings.Cut(data, "#") // as in a URL, and as curl does
	if strings.ContainsFunc(data, func(r rune) bool { return r == ' ' || unicode.IsControl(r) }) {
		return exit.Errorf(exit.URL, "-G: a query cannot hold a space or a control character; use --data-urlencode")
	}
	if data != "" && u.RawQuery != "" && !strings.HasSuffix(u.RawQuery, "&") {
		u.RawQuery += "&"
	}
	u.RawQuery += data
	return nil
}

// nameUpload adds the name of an uploaded file to a URL that ends in a directory.
func nameUpload(u *url.URL, file string) {
	dir := u.EscapedPath()
	if file == stdinName || dir != "" && !strings.HasSuffix(dir, "/") {
		return
	}
	name := filepath.Base(file)
	u.Path = strings.TrimSuffix(u.Path, "/") + "/" + name
	u.RawPath = strings.TrimSuffix(dir, "/") + "/" + strings.ReplaceAll(url.QueryEscape(name), "+", "%20")
}
