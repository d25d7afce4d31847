package access

import (
	"context"
	"maps"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
)

// A Header is one that a route sets or removes.
type Header struct {
	Name   string // in canonical form
	Remove bool

	// The value is Text, and after it what Secret returns at the time, unless that is nil.
	Text   string
	Secret func() (string, error)
	From   string // the variable or file of Secret
}

// String never shows the value, since Text may be a secret too.
func (h Header) String() string {
	switch {
	case h.Remove:
		return h.Name + " removed"
	case h.Secret != nil:
		return h.Name + " from " + h.From
	}
	return h.Name + " set"
}

// Is reports whether a server could take name for h. Those in the CGI tradition read an
// underscore as a dash.
func (h Header) Is(name string) bool {
	return len(name) == len(h.Name) && strings.EqualFold(strings.ReplaceAll(name, "_", "-"), strings.ReplaceAll(h.Name, "_", "-"))
}

func (r *Route) names(name string) bool {
	return slices.ContainsFunc(r.Headers, func(h Header) bool { return h.Is(name) })
}

func (r *Route) withHeaders(req *http.Request) (*http.Request, error) {
	header := make(http.Header, len(req.Header)+len(r.Headers))
	for name, values := range req.Header {
		if !r.names(name) {
			header[name] = values
		}
	}
	for _, h := range r.Headers {
		switch {
		case req.Method == http.MethodTrace: // its answer repeats the headers to whoever asked
		case h.Secret != nil:
			secret, err := h.Secret()
			if err != nil {
				return nil, err
			}
			header[h.Name] = []string{h.Text + secret}
		case !h.Remove:
			header[h.Name] = []string{h.Text}
		case h.Name == "User-Agent":
			header[h.Name] = []string{""} // or net/http sends its own
		}
	}
	out := req.WithContext(r.masking(req.Context()))
	out.Header = header
	for name := range req.Trailer {
		if r.names(name) { // some servers merge trailers into the headers
			out.Trailer = maps.Clone(out.Trailer)
			delete(out.Trailer, name)
		}
	}
	return out, nil
}

// Charged returns req with the credentials that its host will see, for flow control to keep
// quotas apart by. It is never sent.
func (r *Route) Charged(req *http.Request) *http.Request {
	if r == nil || len(r.Headers) == 0 {
		return req
	}
	out, err := r.withHeaders(req)
	if err != nil {
		return req // the attempt will report it
	}
	const known = "Api-Key" // flow control cannot know every name for one
	for _, h := range r.Headers {
		if h.Secret != nil {
			out.Header[known] = slices.Concat(out.Header[known], out.Header[h.Name])
		}
	}
	return out
}

// masking keeps the route's values from a trace in ctx, which may print each header as it is written.
func (r *Route) masking(ctx context.Context) context.Context {
	trace := httptrace.ContextClientTrace(ctx)
	if trace == nil || trace.WroteHeaderField == nil {
		return ctx
	}
	masked := *trace
	masked.WroteHeaderField = func(name string, values []string) {
		if r.names(name) {
			values = []string{"***"}
		}
		trace.WroteHeaderField(name, values)
	}
	return &retraced{ctx, &masked}
}

// retraced has another trace in place of its parent's. WithClientTrace would call both.
type retraced struct {
	context.Context
	trace *httptrace.ClientTrace
}

func (c *retraced) Value(key any) any {
	value := c.Context.Value(key)
	if _, ok := value.(*httptrace.ClientTrace); ok {
		return c.trace
	}
	return value
}
