package ranges

import (
	"hash/maphash"
	"math/bits"
	"sync"
)

// seed is secret, so nobody can prepare two contents with one hash.
var seed = maphash.MakeSeed()

// A runningHash gives the same sum however its input is split into writes. So does
// [maphash.Hash], but at under half the speed, since each of its blocks waits for the last.
type runningHash struct {
	blocks uint64 // the hash of the whole blocks so far
	tail   [blockSize]byte
	used   int // of tail
}

const blockSize = 128 // the most that maphash takes in one step

var spareHashes = sync.Pool{New: func() any { return new(runningHash) }}

func (h *runningHash) Write(p []byte) (int, error) {
	rest := p
	if h.used > 0 {
		n := copy(h.tail[h.used:], rest)
		if h.used += n; h.used < blockSize {
			return len(p), nil
		}
		h.blocks, rest = chain(h.blocks, h.tail[:]), rest[n:]
	}
	for ; len(rest) >= blockSize; rest = rest[blockSize:] {
		h.blocks = chain(h.blocks, rest[:blockSize])
	}
	h.used = copy(h.tail[:], rest)
	return len(p), nil
}

func (h *runningHash) sum() uint64 { return chain(h.blocks, h.tail[:h.used]) }

// chain loses nothing of sum, since each of its steps can be undone, and the order of
// blocks matters to it.
func chain(sum uint64, block []byte) uint64 {
	const odd = 0x9e3779b97f4a7c15
	return bits.RotateLeft64((sum^maphash.Bytes(seed, block))*odd, 29)
}

// hash adds p to the sum of what b has delivered.
func (b *Body) hash(p []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return
	}
	if b.sum == nil {
		b.sum, _ = spareHashes.Get().(*runningHash)
		*b.sum = runningHash{}
	}
	_, _ = b.sum.Write(p)
}

// delivered returns the sum of what b has delivered, as long as it is open.
func (b *Body) delivered() uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.sum == nil {
		return new(runningHash).sum()
	}
	return b.sum.sum()
}

func hashOf(text string) uint64 {
	if text == "" {
		return 0
	}
	return maphash.String(seed, text)
}
