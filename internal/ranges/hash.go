package ranges

import (
	"hash/maphash"
	"math/bits"
)

// seed is secret, so nobody can prepare two contents with one hash.
var seed = maphash.MakeSeed()

// A runningHash gives the same sum however its input is split into writes. So does
// [maphash.Hash], but at three times the size, and nearly every GET allocates one.
type runningHash struct {
	blocks uint64 // the hash of the whole blocks so far
	tail   [blockSize]byte
	used   uint8 // of tail
}

const blockSize = 31 // with used, it fills four words

func (h *runningHash) Write(p []byte) (int, error) {
	rest := p
	if h.used > 0 {
		n := copy(h.tail[h.used:], rest)
		if h.used += uint8(n); h.used < blockSize { //nolint:gosec // n is less than a block.
			return len(p), nil
		}
		h.blocks, rest = chain(h.blocks, h.tail[:]), rest[n:]
	}
	for ; len(rest) >= blockSize; rest = rest[blockSize:] {
		h.blocks = chain(h.blocks, rest[:blockSize])
	}
	h.used = uint8(copy(h.tail[:], rest)) //nolint:gosec // So is this.
	return len(p), nil
}

func (h *runningHash) sum() uint64 { return chain(h.blocks, h.tail[:h.used]) }

// chain loses nothing of sum, since each of its steps can be undone, and the order of
// blocks matters to it.
func chain(sum uint64, block []byte) uint64 {
	const odd = 0x9e3779b97f4a7c15
	return bits.RotateLeft64((sum^maphash.Bytes(seed, block))*odd, 29)
}

func hashOf(text string) uint64 {
	if text == "" {
		return 0
	}
	return maphash.String(seed, text)
}
