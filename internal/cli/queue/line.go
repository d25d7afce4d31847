package queue

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/rebound/rebound/internal/cli/request"
)

// lineOptions go with a decoder that refuses a repeated name and invalid Unicode.
// encoding/json would pick one value, and change the body, without a word.
var lineOptions = json.JoinOptions(json.RejectUnknownMembers(true), json.MatchCaseInsensitiveNames(true))

// parseLine returns the request that a line of --from describes.
func parseLine(ctx context.Context, text []byte) (*http.Request, error) {
	var l struct {
		Method  string                    `json:"method"`
		URL     string                    `json:"url"`
		Headers map[string]jsontext.Value `json:"headers"`
		Body    jsontext.Value            `json:"body"`
	}
	if err := json.Unmarshal(text, &l, lineOptions); err != nil {
		return nil, explainJSON(err)
	}
	if l.URL = strings.TrimSpace(l.URL); !strings.Contains(l.URL, "://") {
		return nil, errors.New("want a url that starts with http:// or https://")
	}
	target, err := request.ResolveURL(&url.URL{}, l.URL)
	if err != nil {
		return nil, err
	}
	req := &http.Request{Method: http.MethodGet, URL: target, Header: http.Header{"User-Agent": {request.UserAgent}}}
	request.MoveCredentials(req)
	if len(l.Body) > 0 && l.Body.Kind() != 'n' {
		if l.Body.Kind() != '"' {
			req.Header.Set("Content-Type", "application/json")
		}
		body := textOf(l.Body)
		req.Method, req.Body, req.ContentLength = http.MethodPost, io.NopCloser(bytes.NewReader(body)), int64(len(body))
	}
	req.Method = cmp.Or(strings.ToUpper(strings.TrimSpace(l.Method)), req.Method)

	given, err := parseHeaders(l.Headers)
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, given)
	req.Host = given.Get("Host")
	req.Header.Del("Host")
	return req.WithContext(ctx), nil
}

// textOf returns what a valid string holds, and any other value as it is written.
func textOf(v jsontext.Value) []byte {
	if v.Kind() != '"' {
		return v
	}
	text, _ := jsontext.AppendUnquote(nil, v)
	return text
}

func parseHeaders(members map[string]jsontext.Value) (http.Header, error) {
	header := http.Header{}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		values := []jsontext.Value{members[name]}
		if members[name].Kind() == '[' {
			_ = json.Unmarshal(members[name], &values) // it has been found valid
		}
		for _, v := range values {
			if kind := v.Kind(); kind == '{' || kind == '[' || kind == 'n' {
				return nil, fmt.Errorf("the header %.40q must be a string or an array of strings", name)
			}
			header.Add(strings.TrimSpace(name), strings.Trim(string(textOf(v)), " \t"))
		}
	}
	return header, nil
}

// explainJSON quotes no value, since that may be a secret.
func explainJSON(err error) error {
	if e, ok := errors.AsType[*json.SemanticError](err); ok {
		switch name := e.JSONPointer.LastToken(); {
		case errors.Is(err, json.ErrUnknownName):
			return fmt.Errorf("unknown key %.40q; want method, url, headers and body", name)
		case name == "":
			return errors.New("want one JSON object on each line")
		case strings.EqualFold(name, "headers"):
			return errors.New(`headers must be an object, as in {"Name": "value"}`)
		default:
			return fmt.Errorf("%.40s must be a string", name)
		}
	}
	e, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case !ok:
		return err
	case errors.Is(err, jsontext.ErrDuplicateName):
		return fmt.Errorf("the key %.40q is given twice", e.JSONPointer.LastToken())
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the JSON ends early; want one whole object on each line")
	}
	return fmt.Errorf("invalid JSON at byte %d: %w", e.ByteOffset+1, e.Err)
}
