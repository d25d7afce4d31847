package fetch

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"regexp"
	"strings"

	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/spool"
)

// digestText is a digest by itself, as registries and pip write it, or in a line of sha256sum.
var digestText = regexp.MustCompile(`^(?i)(?:sha-?256[:=-] ?)?([0-9a-f]{64})(?:[ \t].*)?$`)

// A checksum is the value of --sha256, and a writer for the body that must match it. The
// zero value matches any.
type checksum struct {
	want []byte
	hash hash.Hash
}

func (c *checksum) set(text string) error {
	match := digestText.FindStringSubmatch(strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")))
	switch {
	case match == nil:
		return errors.New("want one digest of 64 hexadecimal digits")
	case c.given():
		return errors.New("the flag takes one digest, and has been given another")
	}
	c.want, _ = hex.DecodeString(match[1])
	c.hash = sha256.New()
	return nil
}

func (c *checksum) given() bool { return c.hash != nil }

func (c *checksum) Write(p []byte) (int, error) {
	if !c.given() {
		return len(p), nil
	}
	return c.hash.Write(p)
}

func (c *checksum) reset() {
	if c.given() {
		c.hash.Reset()
	}
}

func (c *checksum) check() error {
	if !c.given() || bytes.Equal(c.hash.Sum(nil), c.want) {
		return nil
	}
	return exit.Errorf(exit.Checksum, "the download is discarded: its SHA-256 is %x, not %x", c.hash.Sum(nil), c.want)
}

// A heldBody is a download that waits for its check, since what a pipe has been given
// cannot be taken back.
type heldBody struct{ spool.Spool }

func newHeldBody() *heldBody {
	const inMemory = 16 << 20
	return &heldBody{spool.Spool{InMemory: inMemory, Memory: spool.NewLimit(inMemory)}}
}

func (h *heldBody) Write(p []byte) (int, error) {
	if !h.Append(p) {
		return 0, exit.Errorf(exit.Write, "cannot hold the download in the temporary directory until it is checked; save it with -o FILE")
	}
	return len(p), nil
}

func (h *heldBody) copyTo(w io.Writer) error {
	buf := make([]byte, min(h.Size(), bufferSize))
	for offset := int64(0); offset < h.Size(); {
		n, err := h.ReadFromOffset(buf, offset)
		if err != nil {
			return exit.Wrap(exit.Write, err)
		}
		if _, err := w.Write(buf[:n]); err != nil {
			return err
		}
		offset += int64(n)
	}
	return nil
}
