// Package routematch says which requests a route takes, and when it can take none.
package routematch

import (
	"cmp"
	"net"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/rebound/rebound/internal/field"
	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/method"
)

// A Rule has the fields of rebound.Route, so that one converts to the other.
type Rule struct {
	Name       string
	Host       string
	PathPrefix string
	Methods    []string
}

// Check returns what is wrong with r.
func (r Rule) Check() error {
	name := strings.TrimPrefix(r.Host, "*.")
	if u, err := url.Parse("//" + name); err != nil || u.Host != name || strings.ContainsAny(name, "*,;") || strings.HasPrefix(name, ".") {
		return field.Errorf("Host", `must be one name, such as "example.com", "example.com:8443" or "*.example.com"`)
	}
	prefix := strings.TrimSuffix(r.PathPrefix, "/")
	if prefix != "" && (prefix[0] != '/' || prefix != path.Clean(prefix) || strings.ContainsAny(prefix, "?*") || strings.Contains(prefix, "...}")) {
		return field.Errorf("PathPrefix", `must be a plain path such as "/orders" or "/orders/{id}/export", with no query, wildcard or dot segment`)
	}
	return method.Check(r.Methods)
}

// Matches reports whether req, of a client or of a server, meets r.
func (r Rule) Matches(req *http.Request) bool {
	return (len(r.Methods) == 0 || method.Listed(r.Methods, req.Method)) &&
		r.matchesHost(req) && (r.PathPrefix == "" || r.matchesPath(path.Clean(req.URL.Path)))
}

func (r Rule) hostname() string { return nameIn(r.Host) }

func hostnameOf(req *http.Request) string { return nameIn(cmp.Or(req.URL.Host, req.Host)) }

func nameIn(host string) string { return strings.TrimSuffix((&url.URL{Host: host}).Hostname(), ".") }

func (r Rule) matchesHost(req *http.Request) bool {
	if r.Host == "" || r.Host == req.URL.Host {
		return true
	}
	want, got := url.URL{Host: r.Host}, url.URL{Scheme: req.URL.Scheme, Host: cmp.Or(req.URL.Host, req.Host)}
	if req.TLS != nil { // a server's request has no scheme
		got.Scheme = "https"
	}
	if port := want.Port(); port != "" && port != cmp.Or(got.Port(), hostkey.DefaultPort(got.Scheme)) {
		return false
	}
	pattern, name := r.hostname(), hostnameOf(req)
	if domain, ok := strings.CutPrefix(pattern, "*"); ok {
		return len(name) > len(domain) && strings.EqualFold(name[len(name)-len(domain):], domain)
	}
	return strings.EqualFold(name, pattern)
}

func (r Rule) matchesPath(cleaned string) bool {
	prefix := strings.TrimSuffix(r.PathPrefix, "/")
	if prefix == "" {
		return true
	}
	if !strings.Contains(prefix, "{") {
		rest, ok := strings.CutPrefix(cleaned, prefix)
		return ok && (rest == "" || rest[0] == '/')
	}
	rest, rooted := strings.CutPrefix(cleaned, "/")
	for want := range strings.SplitSeq(prefix[1:], "/") {
		var segment string
		if segment, rest, _ = strings.Cut(rest, "/"); segment != want && (segment == "" || !IsPlaceholder(want)) {
			return false
		}
	}
	return rooted
}

// IsPlaceholder reports whether a segment of a prefix, such as {id}, stands for any segment.
func IsPlaceholder(segment string) bool {
	return len(segment) > 2 && segment[0] == '{' && segment[len(segment)-1] == '}'
}

// Covers reports whether r matches every request that other does.
func (r Rule) Covers(other Rule) bool {
	var e Earlier
	e.Add(r)
	_, covered := e.Add(other)
	return covered
}

// Excludes reports whether no request can match both r and other.
func (r Rule) Excludes(other Rule) bool {
	listed := func(m string) bool { return method.Listed(other.Methods, m) }
	if len(r.Methods) > 0 && len(other.Methods) > 0 && !slices.ContainsFunc(r.Methods, listed) {
		return true
	}
	if r.Host != "" && other.Host != "" && !r.takesNameOf(other) && !other.takesNameOf(r) {
		return true
	}
	a, b := r.segments(), other.segments()
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] && !IsPlaceholder(a[i]) && !IsPlaceholder(b[i]) {
			return true
		}
	}
	return false
}

func (r Rule) segments() []string { return strings.Split(strings.TrimSuffix(r.PathPrefix, "/"), "/") }

// takesNameOf reports whether r matches the host of other, at some port that both allow.
func (r Rule) takesNameOf(other Rule) bool {
	own, u := url.URL{Host: r.Host}, url.URL{Host: other.Host}
	u.Host = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), own.Port()))
	return r.matchesHost(&http.Request{URL: &u})
}

// Earlier is the rules that come before another. Its zero value has none.
type Earlier struct{ rules Table[Rule] }

// Add puts r after the others. If those take every request that r matches, it returns one of them.
func (e *Earlier) Add(r Rule) (taker Rule, shadowed bool) {
	// The probe is the least particular request that r matches: where r leaves the host,
	// port, method or a segment open, it has one that no rule can name.
	probe := &http.Request{Method: "*", URL: &url.URL{Host: r.Host, Path: path.Clean("/" + r.PathPrefix)}}
	if probe.URL.Port() == "" {
		probe.URL.Host += ":0"
	}
	nodes := e.rules.nodesFor(probe, probe.URL.Path, nil)
	if len(r.Methods) == 0 {
		taker, shadowed = e.rules.firstIn(nodes, probe, probe.URL.Path)
	}
	for _, probe.Method = range r.Methods {
		if taker, shadowed = e.rules.firstIn(nodes, probe, probe.URL.Path); !shadowed {
			break
		}
	}
	e.rules.Add(r, r)
	return taker, shadowed
}
