// Package request builds an http.Request from curl's flags, for fetch, explain and
// queue add.
package request

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/net/http/httpguts"

	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/exit"
)

// UserAgent is sent with a request that names none.
var UserAgent = "rebound/" + cli.Version()

// Flags are the flags that describe a request, with curl's meanings.
type Flags struct {
	Method  string   // "" lets the body choose
	Headers []string // the arguments of -H

	data      []dataPart
	inQuery   bool
	upload    string
	user      string
	userAgent string
}

// Register adds the flags to a command.
func (f *Flags) Register(flags *pflag.FlagSet) {
	flags.StringVarP(&f.Method, "request", "X", "", "the `method` (default GET; POST with data, PUT with -T)")
	flags.StringArrayVarP(&f.Headers, "header", "H", nil, "a `header`: 'Name: value', 'Name:' for none, 'Name;' for an empty one, or @file")
	flags.FuncP("data", "d", "form `data` to send; @file or @- is read without its line breaks", f.addData(dataText))
	flags.Func("data-binary", "`data` to send; @file or @- is read as it is", f.addData(dataBinary))
	flags.Func("data-raw", "`data` to send, in which @ means nothing", f.addData(dataRaw))
	flags.Func("data-urlencode", "form `data` to percent-encode: text, name=text, @file or name@file", f.addData(dataEncoded))
	flags.Func("json", "JSON `data` to send and to accept; @file or @- is read as it is", f.addData(dataJSON))
	flags.BoolVarP(&f.inQuery, "get", "G", false, "add the data to the URL's query, and send a GET")
	flags.FuncP("upload-file", "T", "a `file` to upload as it is read; - is stdin", cli.SetPath(&f.upload))
	flags.StringVarP(&f.user, "user", "u", "", "`user:password` for basic authentication")
	flags.StringVarP(&f.userAgent, "user-agent", "A", UserAgent, "the `name` to send as User-Agent")
}

// Build returns the request that the flags describe, or an *exit.Error. It gives
// up when ctx ends, even while stdin blocks.
//
// Credentials in the URL are moved to the Authorization header. The caller must
// close the body, if there is one. GetBody is set unless that is a stream.
func (f *Flags) Build(ctx context.Context, rawURL string, stdin io.Reader) (*http.Request, error) {
	return cli.Await(ctx, func() (*http.Request, error) {
		req, err := f.newRequest(ctx, rawURL)
		if err != nil {
			return nil, err
		}
		in := &inputs{stdin: stdin}
		given, err := f.readHeaders(in)
		if err != nil {
			return nil, err
		}
		if err := f.setBody(req, in); err != nil {
			return nil, err
		}
		if err := setHeaders(req, given); err != nil {
			CloseBody(req)
			return nil, err
		}
		return req, nil
	})
}

// newRequest returns the request with its default headers, and no body yet.
func (f *Flags) newRequest(ctx context.Context, rawURL string) (*http.Request, error) {
	target, err := parseURL(rawURL)
	if err != nil {
		return nil, err
	}
	method := http.MethodGet
	header := http.Header{"Accept": {"*/*"}, "User-Agent": {f.userAgent}}
	switch {
	case f.upload != "" && f.HasData():
		return nil, exit.Errorf(exit.Usage, "a request has one body: give -T or data, not both")
	case f.upload != "":
		method = http.MethodPut
		nameUpload(target, f.upload)
	case f.HasData():
		method = http.MethodPost
		header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	if f.sendsJSON() {
		header.Set("Content-Type", "application/json")
		header.Set("Accept", "application/json")
	}
	method = cmp.Or(f.Method, method)
	if !httpguts.ValidHeaderFieldName(method) { // both are tokens
		return nil, exit.Errorf(exit.Usage, "-X: %q is not a method", method)
	}
	if !httpguts.ValidHeaderFieldValue(f.userAgent) {
		return nil, exit.Errorf(exit.Usage, "-A: the name has a control character in it")
	}

	req := (&http.Request{Method: method, URL: target, Header: header}).WithContext(ctx)
	MoveCredentials(req)
	if f.user != "" {
		name, password, ok := strings.Cut(f.user, ":")
		if !ok {
			return nil, exit.Errorf(exit.Usage, "-u needs user:password, or user: for an empty password")
		}
		req.SetBasicAuth(name, password)
	}
	return req, nil
}

// MoveCredentials turns the userinfo of the URL into a header.
func MoveCredentials(req *http.Request) {
	if user := req.URL.User; user != nil {
		password, _ := user.Password()
		req.SetBasicAuth(user.Username(), password)
		req.URL.User = nil
	}
}

// readHeaders returns the headers of -H. One that is to be left out has no values.
func (f *Flags) readHeaders(in *inputs) (http.Header, error) {
	given := http.Header{}
	for i, arg := range f.Headers {
		path, isFile := strings.CutPrefix(arg, "@")
		if !isFile {
			if problem := addHeader(given, arg); problem != "" {
				return nil, exit.Errorf(exit.Usage, "-H number %d: %s", i+1, problem)
			}
			continue
		}
		text, err := in.readText(path)
		if err != nil {
			return nil, err
		}
		for n, line := range strings.Split(text, "\n") {
			if problem := addHeader(given, line); problem != "" {
				return nil, exit.Errorf(exit.Usage, "-H %s, line %d: %s", arg, n+1, problem)
			}
		}
	}
	return given, nil
}

// addHeader adds one line to h, or says what is wrong with it. It never quotes
// the line, which may hold a secret.
func addHeader(h http.Header, line string) (problem string) {
	const space = " \t\r\n"
	if line = strings.Trim(line, space); line == "" {
		return ""
	}
	name, value, hasColon := strings.Cut(line, ":")
	empty := false
	if !hasColon {
		name, empty = strings.CutSuffix(line, ";")
	}
	name, value = http.CanonicalHeaderKey(strings.Trim(name, space)), strings.Trim(value, space)
	switch {
	case !hasColon && !empty, !httpguts.ValidHeaderFieldName(name):
		return "a header is written 'Name: value'"
	case !httpguts.ValidHeaderFieldValue(value):
		return "the value of " + name + " has a control character in it"
	case value != "" || empty:
		h.Add(name, value)
	case h[name] == nil:
		h[name] = nil
	}
	return ""
}

// setHeaders puts the given headers in place of the defaults. net/http takes
// some of them only from fields of the request.
func setHeaders(req *http.Request, given http.Header) error {
	for name, values := range given {
		value := given.Get(name)
		switch {
		case name == "Host":
			if value == "" || !httpguts.ValidHostHeader(value) {
				return exit.Errorf(exit.Usage, "-H: Host must name a host")
			}
			req.Host = value
		case name == "Content-Length" && value != "":
			if err := declareLength(req, value); err != nil {
				return err
			}
		case name == "Transfer-Encoding" && value != "":
			if !strings.EqualFold(value, "chunked") {
				return exit.Errorf(exit.Usage, "-H: the only Transfer-Encoding is chunked")
			}
			req.TransferEncoding = []string{"chunked"}
		case name == "User-Agent":
			req.Header.Set(name, value) // only an empty one keeps net/http from adding its own
		case len(values) == 0:
			req.Header.Del(name)
		default:
			req.Header[name] = values
		}
	}
	return nil
}

// declareLength gives a stream its length. Any other body has one already, and
// sending another would cut it short or leave the server waiting.
func declareLength(req *http.Request, value string) error {
	length, err := strconv.ParseInt(value, 10, 64)
	switch {
	case err != nil || length < 0:
		return exit.Errorf(exit.Usage, "-H: Content-Length must be a number of bytes")
	case req.ContentLength >= 0 && length != req.ContentLength:
		return exit.Errorf(exit.Usage, "-H: Content-Length is %d, but the body has %d bytes", length, req.ContentLength)
	case length == 0 && req.Body != nil: // net/http takes 0 for unknown, and would send it all
		if _, err := io.ReadFull(req.Body, make([]byte, 1)); !errors.Is(err, io.EOF) {
			return exit.Errorf(exit.Read, "-H: Content-Length is 0, but the body does not end there")
		}
		CloseBody(req)
		req.Body = nil
	}
	req.ContentLength = length
	return nil
}
