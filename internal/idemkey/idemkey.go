// Package idemkey finds and makes idempotency keys.
package idemkey

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"net/http"
	"strings"
)

// The fields that hold a key. A generated one is sent in Header.
const (
	Header       = "Idempotency-Key"
	LegacyHeader = "X-Idempotency-Key"
)

// Find returns the key in h. As in net/http, a field with a nil value marks the
// request as idempotent without sending anything. A blank value is no key: it
// is what an unset variable gives, and no server can deduplicate by it.
func Find(h http.Header) (key string, ok bool) {
	for name, values := range h {
		if !isKeyField(name) {
			continue
		}
		if len(values) == 0 {
			ok = true
		} else if strings.TrimSpace(values[0]) != "" {
			return values[0], true
		}
	}
	return "", ok
}

type distrust struct{}

// Distrust returns a context under which a key is no reason to repeat a request. It is for
// a proxy, whose clients cannot know whether the servers behind it honour keys.
func Distrust(ctx context.Context) context.Context { return context.WithValue(ctx, distrust{}, true) }

// Permits reports whether req has a key that makes it safe to repeat.
func Permits(req *http.Request) bool {
	_, keyed := Find(req.Header)
	return keyed && req.Context().Value(distrust{}) == nil
}

// Blank reports whether h has a key field with nothing in it, which net/http would
// take as leave to resend.
func Blank(h http.Header) bool {
	blank := func(values []string) bool { return len(values) > 0 && strings.TrimSpace(values[0]) == "" }
	return blank(h[Header]) || blank(h[LegacyHeader])
}

func isKeyField(name string) bool {
	return len(name) == len(Header) && strings.EqualFold(name, Header) ||
		len(name) == len(LegacyHeader) && strings.EqualFold(name, LegacyHeader)
}

// New returns a random version 4 UUID, the one form that every API accepts.
func New() string {
	var b [16]byte
	rand.Read(b[:])
	b[6] = b[6]&0x0f | 0x40
	b[8] = b[8]&0x3f | 0x80
	s := hex.EncodeToString(b[:])
	return s[:8] + "-" + s[8:12] + "-" + s[12:16] + "-" + s[16:20] + "-" + s[20:]
}
