package neterr

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"github.com/rebound/rebound/internal/defaults"
)

// ResponseIn returns the response that err was made from, or nil. A base that
// fetches a token, as golang.org/x/oauth2 does, reports a refusal as an error with
// a Response field, and a wrong password must not be tried five times.
func ResponseIn(err error) *http.Response {
	for ; err != nil; err = errors.Unwrap(err) {
		v := reflect.Indirect(reflect.ValueOf(err))
		if v.Kind() != reflect.Struct {
			continue
		}
		for _, f := range v.Fields() {
			if f.Type() == reflect.TypeFor[*http.Response]() && f.CanInterface() {
				resp, _ := reflect.TypeAssert[*http.Response](f)
				return resp
			}
		}
	}
	return nil
}

// A proxyError is the status with which a proxy answered CONNECT.
type proxyError int

func (e proxyError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("the proxy answered %d %s", int(e), http.StatusText(int(e))))
}

// KeepProxyStatus is for [http.Transport.OnProxyConnectResponse]. Without it, the
// error holds only the words that the proxy put after the status.
func KeepProxyStatus(_ context.Context, _ *url.URL, _ *http.Request, resp *http.Response) error {
	if resp.StatusCode == http.StatusOK {
		return nil
	}
	return proxyError(resp.StatusCode)
}

var statusOfPhrase = func() map[string]int {
	statuses := map[string]int{}
	for status := 300; status < 600; status++ {
		if phrase := http.StatusText(status); phrase != "" {
			statuses[strings.ToLower(phrase)] = status
		}
	}
	return statuses
}()

func ofProxyStatus(status int) Kind {
	if slices.Contains(defaults.Statuses(), status) {
		return Connect
	}
	return ProxyRefusal
}

// phraseOf returns the text of err, if it could be the words after a status.
// net/http's own errors have a colon, or are the end of a stream.
func phraseOf(err error) (string, bool) {
	if reflect.TypeOf(err) != plainError || strings.Contains(err.Error(), ":") ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return "", false
	}
	return err.Error(), true
}

// OfSend is [Of] for an error that a base gave to req in place of a response. pool is the
// base's, or nil if that is unknown. It also knows a proxy's refusal of which only the words
// are left. Words that are not a status's own count as a refusal that lasts, since a wrong
// password must not be tried again.
func OfSend(err error, pool *http.Transport, req *http.Request) Kind {
	kind := Of(err)
	phrase, ok := phraseOf(err)
	if kind != Other || !ok || req.URL.Scheme != "https" {
		return kind
	}
	status, standard := statusOfPhrase[strings.ToLower(phrase)]
	switch {
	case pool == nil && standard && ofProxyStatus(status) == ProxyRefusal:
		return ProxyRefusal // and if it was the server's own status, that lasts too
	case pool == nil || pool.Proxy == nil:
		return kind
	}
	if proxy, _ := pool.Proxy(req); proxy != nil {
		return ofProxyStatus(status)
	}
	return kind
}
