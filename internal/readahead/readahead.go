// Package readahead reads the start of a response body without taking it from
// whoever gets the response later: to keep a failure while its call waits, to see
// whether a body is whole, and to show it to a user's function.
package readahead

import (
	"cmp"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/rebound/rebound/internal/spool"
	"github.com/rebound/rebound/internal/timing"
)

const (
	// maxHeld bounds a preview, and what is kept of a failed response during the wait.
	maxHeld = 256 << 10

	holdPatience = 250 * time.Millisecond

	// A body with no length trickles if a second brings less than minPerSecond, or if it
	// goes on for longer than any document is likely to.
	minPerSecond   = 64 << 10
	longestUnsized = 10 * time.Second

	// http2Window is how much of an unread HTTP/2 body net/http keeps in memory.
	http2Window = 4 << 20
)

// A Keeper reads ahead in the response of one attempt, within a limit on memory.
//
// Its methods return the response that takes the place of the one they were given.
// A read that is left running may set the trailers of the old one at any moment.
type Keeper struct {
	Memory spool.Limit

	latest *body
}

// Hold keeps a failed response fit to be returned after a wait, and frees its
// connection if it is short. It spends at most half of timeLeft on that.
//
// The rest of a long or slow body stays on its connection. Over HTTP/2 that takes
// memory too, and is let go if there is none.
func (k *Keeper) Hold(resp *http.Response, timeLeft time.Duration) *http.Response {
	if resp == nil || resp.Body == http.NoBody {
		return resp
	}
	b := k.bodyOf(resp)
	if b.fill(maxHeld+1, min(holdPatience, timeLeft/2)) == nil && resp.ProtoMajor == 2 {
		unread := int64(http2Window)
		if resp.ContentLength >= 0 {
			unread = min(unread, resp.ContentLength)
		}
		if !b.reserve(unread) {
			b.letGo()
		}
	}
	return &b.resp
}

// Buffer reads a body of up to size bytes to its end. If it breaks, Buffer closes it
// and returns the error. A longer body passes, and so does a live stream or a body
// with no length that trickles.
func (k *Keeper) Buffer(resp *http.Response, size int64) (*http.Response, error) {
	if resp.Body == http.NoBody || resp.ContentLength > size || IsLiveStream(resp) {
		return resp, nil
	}
	b := k.bodyOf(resp)
	var err error
	if resp.ContentLength >= 0 {
		err = b.fill(size+1, timing.Forever)
	} else {
		err = b.fillUnlessTrickling(size + 1)
	}
	if err != nil && err != io.EOF { //nolint:errorlint // Read returns EOF bare.
		_ = b.Close()
		return nil, err
	}
	return &b.resp, nil
}

func (b *body) fillUnlessTrickling(n int64) error {
	until := timing.Now() + longestUnsized
	for {
		size, _ := b.progress()
		want := min(size+minPerSecond, n)
		_ = b.fill(want, min(time.Second, until-timing.Now()))
		if size, err := b.progress(); err != nil || size < want || size >= n {
			return err
		}
	}
}

// Trickles reports whether a body with no length, of which size bytes came in so much
// waiting, may be a live stream.
func Trickles(size int64, waited time.Duration) bool {
	return waited >= min(time.Second*time.Duration(1+size/minPerSecond), longestUnsized)
}

// HasAll reports whether resp, which came from [Keeper.Buffer], was read to its end.
func (k *Keeper) HasAll(resp *http.Response) bool {
	if k.latest == nil {
		return resp.Body == http.NoBody
	}
	_, err := k.latest.progress()
	return err == io.EOF //nolint:errorlint // Read returns EOF bare.
}

// FreeConnection gives up the connection that a held response still occupies. Its
// body then ends in an error after the part that was kept.
func (k *Keeper) FreeConnection() {
	if k.latest != nil {
		k.latest.letGo()
	}
}

// HandOver stops counting the memory of the response, which is now the caller's.
// The caller may never close it.
func (k *Keeper) HandOver() {
	for b := k.latest; b != nil; b = b.earlier {
		b.stopCounting()
	}
}

func (k *Keeper) bodyOf(resp *http.Response) *body {
	if b, ok := resp.Body.(*body); ok && b == k.latest {
		return b
	}
	b := &body{src: resp.Body, origin: resp, resp: *resp, earlier: k.latest}
	b.kept = spool.Spool{InMemory: cmp.Or(max(resp.ContentLength, 0), k.Memory.Max), Memory: k.Memory}
	b.changed.L = &b.mu
	b.resp.Body, b.resp.Trailer = b, resp.Trailer.Clone()
	k.latest = b
	return b
}

// IsLiveStream reports whether the body of resp comes as things happen, so that
// waiting for more of it would hold up the caller.
func IsLiveStream(resp *http.Response) bool {
	return resp.StatusCode == http.StatusSwitchingProtocols || IsLiveType(resp.Header.Get("Content-Type"), resp.ContentLength)
}

// IsLiveType reports whether a body of this type and length, -1 if unknown, is a live stream.
func IsLiveType(contentType string, length int64) bool {
	if contentType == "application/json" || contentType == "application/json; charset=utf-8" {
		return false // spares most responses the parsing
	}
	mediaType, parameters, _ := strings.Cut(contentType, ";")
	switch mediaType = strings.ToLower(strings.TrimSpace(mediaType)); mediaType {
	case "text/event-stream", "multipart/x-mixed-replace":
		return true
	case "application/x-ndjson", "application/ndjson", "application/jsonl", "application/json-seq", "application/stream+json":
		return length < 0
	}
	return strings.HasPrefix(mediaType, "application/grpc") || strings.Contains(parameters, "stream=watch") // as Kubernetes says it
}
