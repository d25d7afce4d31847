package config

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/rebound/rebound/internal/access"
)

const (
	maxHeaders     = 100
	maxHeaderValue = 64 << 10
)

// whyReserved says why a route may not touch a header, or nothing if it may.
func whyReserved(name string) string {
	switch name {
	case "Host":
		return "it follows from the endpoint's URL; preserve_host passes on the client's"
	case "Content-Length", "Content-Encoding", "Transfer-Encoding", "Trailer", "Expect":
		return "it follows from the body"
	case "Connection", "Keep-Alive", "Proxy-Connection", "Upgrade", "Te":
		return "it belongs to the connection"
	case "Range", "If-Range", "Accept-Encoding":
		return "the caller would get other bytes than it asked for, and so would a resumed download"
	case "Idempotency-Key", "X-Idempotency-Key":
		return "each write needs its own, to be repeated safely; idempotency_keys makes them"
	case "Proxy-Authorization":
		return "over HTTPS it would reach the server, not the proxy; put the password in HTTPS_PROXY"
	}
	return ""
}

// requestHeaders returns inherited, with those that v names added or changed. Its problems
// quote no value, since any may be a secret.
func (v value) requestHeaders(inherited []access.Header) []access.Header {
	if v.node.Kind != yaml.MappingNode {
		v.failf("want a block of names and values, as in {X-Api-Key: {env: API_KEY}}")
		return nil
	}
	entries := v.entries()
	if len(inherited)+len(entries) > maxHeaders {
		v.failf("a route has at most %d headers", maxHeaders)
		return nil
	}
	var own []access.Header
	for _, e := range entries {
		h := access.Header{Name: http.CanonicalHeaderKey(e.name)}
		switch {
		case !httpguts.ValidHeaderFieldName(e.name):
			e.key = v.key // the name may have run into the value
			e.failf("not the name of a header; a name has no spaces, and a space follows its colon")
		case whyReserved(h.Name) != "":
			e.failf("a route cannot change this header: %s", whyReserved(h.Name))
		case hasHeader(own, h.Name):
			e.failf("the header is already set, in another spelling; keep one of the two")
		default:
			e.readHeader(&h)
			own = append(own, h)
		}
	}
	kept := slices.DeleteFunc(slices.Clone(inherited), func(h access.Header) bool { return hasHeader(own, h.Name) })
	return append(kept, own...)
}

func hasHeader(headers []access.Header, name string) bool {
	return slices.ContainsFunc(headers, func(h access.Header) bool { return h.Is(name) })
}

func (v value) readHeader(h *access.Header) {
	switch {
	case v.node.Kind == yaml.MappingNode:
		v.readSecretHeader(h)
	case v.node.Kind != yaml.ScalarNode:
		v.failf("want text, {env: NAME}, {file: PATH} or null; join several values with commas")
	case v.isNull() && v.node.Value == "": // what an unset variable leaves in a template
		v.failf("the value is missing; write one, or null to remove the header")
	case v.isNull():
		h.Remove = true
	default:
		h.Text = v.headerText()
	}
}

func (v value) headerText() string {
	text := strings.TrimSpace(v.node.Value)
	switch {
	case v.node.Kind != yaml.ScalarNode || v.isNull():
		v.want("text")
	case len(text) > maxHeaderValue || !httpguts.ValidHeaderFieldValue(text):
		v.failf("a value is one line of up to 64 KiB, with no control characters")
	case v.doc.hasVariable(text):
		v.failf(notExpanded + "write {env: NAME}, or {env: NAME, prefix: Bearer} for a token")
	}
	return text
}

// A valueSource is the variable or the file that holds the value of a header.
type valueSource struct{ env, file string }

var envName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func (v value) readSecretHeader(h *access.Header) {
	var from valueSource
	known := keys{
		"file":   set(&from.file, value.path),
		"prefix": set(&h.Text, value.headerText),
		"env": func(v value) {
			if from.env = v.name(); from.env != "" && !envName.MatchString(from.env) {
				v.failf("want the name of a variable with no $, as in {env: API_KEY}")
			}
		},
	}
	read := func() {
		for _, e := range v.entries() {
			if known[e.name] == nil {
				v.failf("want {env: NAME} or {file: PATH}, with a prefix if need be; put text that starts with { in quotes")
				return
			}
			known[e.name](e.value)
		}
	}
	if !v.cleanly(read) {
		return
	}
	if (from.env == "") == (from.file == "") {
		v.failf("give one of env and file")
		return
	}
	if h.Text != "" && !strings.HasSuffix(h.Text, "=") {
		h.Text += " "
	}
	if v.doc.values[from] == nil {
		v.doc.values[from] = needSecret(v, from.read)
	}
	h.Secret, h.From = v.doc.values[from], from.String()
}

func (s valueSource) String() string {
	if s.env != "" {
		return "$" + s.env
	}
	return s.file
}

func (s valueSource) read() (text string, err error) {
	if s.file != "" {
		if text, err = readText(s.file, maxHeaderValue); err != nil {
			return "", err
		}
	} else if text, err = lookUpEnv(s.env); err != nil {
		return "", err
	}
	switch text = strings.TrimSpace(text); {
	case text == "":
		return "", fmt.Errorf("%v is empty", s)
	case len(text) > maxHeaderValue || !httpguts.ValidHeaderFieldValue(text):
		return "", fmt.Errorf("%v must hold one line of up to 64 KiB, with no control characters", s)
	}
	return text, nil
}

func lookUpEnv(name string) (string, error) {
	text, ok := os.LookupEnv(name)
	if !ok {
		return "", fmt.Errorf("the environment variable %s is not set", name)
	}
	return text, nil
}
