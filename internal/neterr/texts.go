package neterr

import (
	"errors"
	"regexp"
	"strings"
)

// A Text is a part of an error that net/http or a common base gives no type.
type Text struct {
	Part string
	Kind Kind

	// Foreign is set if it comes from golang.org/x/net/http2 or golang.org/x/oauth2.
	Foreign bool
}

// Texts lists the errors that matter and can be told only by their text. Tests
// provoke them, so that a change of wording is noticed.
var Texts = []Text{
	{Part: "unsupported protocol scheme", Kind: Invalid},
	{Part: "http: no Host in request URL", Kind: Invalid},
	{Part: "http: nil Request.Header", Kind: Invalid},
	{Part: "net/http: invalid method", Kind: Invalid},
	{Part: "net/http: invalid header", Kind: Invalid},
	{Part: "net/http: invalid trailer", Kind: Invalid},
	{Part: "net/http: can't write control character", Kind: Invalid},
	{Part: "http: ContentLength=", Kind: Invalid},
	{Part: "http: Request.ContentLength=", Kind: Invalid},
	{Part: "invalid Trailer key", Kind: Invalid},
	{Part: "invalid Host header", Kind: Invalid},
	{Part: "invalid Connection request header", Kind: Invalid},
	{Part: "invalid Transfer-Encoding request header", Kind: Invalid},
	{Part: "invalid Upgrade request header", Kind: Invalid},
	{Part: "invalid request :path", Kind: Invalid},
	{Part: "request body larger than specified content length", Kind: Invalid},
	{Part: "request header list larger than peer's advertised limit", Kind: Invalid},

	{Part: "http2: unsupported scheme", Kind: Invalid, Foreign: true},
	{Part: "http2: unencrypted HTTP/2 not enabled", Kind: Invalid, Foreign: true},
	{Part: "invalid :protocol header", Kind: Invalid, Foreign: true},
	{Part: "invalid HTTP header", Kind: Invalid, Foreign: true},
	{Part: "invalid HTTP trailer", Kind: Invalid, Foreign: true},
	{Part: "oauth2: token expired and refresh token is not set", Kind: Invalid, Foreign: true},

	{Part: "net/http: request canceled", Kind: Withdrawn},
	{Part: "net/http: server response headers exceeded", Kind: HugeHeaders},
	{Part: "http2: response header list larger than advertised limit", Kind: HugeHeaders},
	{Part: "connection error: PROTOCOL_ERROR", Kind: Garbled},
	{Part: "connection error: COMPRESSION_ERROR", Kind: Garbled},
	{Part: "http: server closed idle connection", Kind: HungUp},

	{Part: "http2: Transport: cannot retry err", Kind: Broken},
	{Part: "http2: Transport received", Kind: Broken}, // a GOAWAY
	{Part: "http2: server sent GOAWAY", Kind: Broken},
	{Part: "http2: client connection lost", Kind: Broken},
	{Part: "net/http: cannot rewind body after connection loss", Kind: Broken},
}

func lookUp(err error) (Text, bool) {
	text := err.Error()
	for _, known := range Texts {
		if strings.Contains(text, known.Part) {
			return known, true
		}
	}
	return Text{}, false
}

// unprocessed matches the whole of net/http's words for a request that was never written, or
// that the server did not act on (RFC 9113, section 8.7). A part would not do: a base may
// quote a response, in which a server quotes an error of its own.
var unprocessed = regexp.MustCompile(`^(net/http: cannot rewind body after connection loss|` +
	`(http2: Transport: cannot retry err \[)?` +
	`(http2: Transport received Server's graceful shutdown GOAWAY|stream error: stream ID \d+; REFUSED_STREAM; received from peer)` +
	`(] after Request.Body was written; define Request.GetBody to avoid this error)?)$`)

// Unprocessed reports whether err promises that no server acted on net/http's last try.
func Unprocessed(err error) bool {
	for inner := err; inner != nil; inner = errors.Unwrap(inner) {
		err = inner
	}
	return err != nil && unprocessed.MatchString(err.Error())
}

// RefusedStream reports whether a request that is [Unprocessed] was refused on its own.
func RefusedStream(err error) bool { return strings.Contains(err.Error(), "REFUSED_STREAM") }

// isBadReply comes last, since the same words wrap errors that have a type.
func isBadReply(err error) bool {
	return strings.Contains(err.Error(), "HTTP/1.x transport connection broken")
}
