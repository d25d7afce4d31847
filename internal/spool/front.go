package spool

import "sync"

const blockSize = 32 << 10

var spareBlocks = sync.Pool{New: func() any { return new([blockSize]byte) }}

// A front is the part of a spool that is in memory. Its whole blocks are never copied, and
// are used again. The tail is for a spool that is shorter than a block, or ends in a part of one.
type front struct {
	size   int64
	blocks []*[blockSize]byte
	tail   []byte
}

func (f *front) capacity() int64 { return int64(len(f.blocks)*blockSize + len(f.tail)) }

// capacityFor returns the memory that f should have for need bytes, which it has no room for.
func (f *front) capacityFor(need int64) int64 {
	switch doubled := max(need, 2*f.capacity()); {
	case need <= Uncounted:
		return min(doubled, Uncounted)
	case doubled <= blockSize:
		return doubled
	}
	return (need + blockSize - 1) / blockSize * blockSize
}

func (f *front) grow(capacity int64) {
	tail, tailAt := f.tail, int64(len(f.blocks))*blockSize
	for int64(len(f.blocks)) < capacity/blockSize {
		block, _ := spareBlocks.Get().(*[blockSize]byte)
		f.blocks = append(f.blocks, block)
	}
	f.tail = make([]byte, capacity%blockSize)
	copy(f.memoryAt(tailAt), tail)
}

// memoryAt returns the memory from offset to the end of its block.
func (f *front) memoryAt(offset int64) []byte {
	if i := offset / blockSize; i < int64(len(f.blocks)) {
		return f.blocks[i][offset%blockSize:]
	}
	return f.tail[offset%blockSize:]
}

// append needs f to have room for p.
func (f *front) append(p []byte) {
	for len(p) > 0 {
		n := copy(f.memoryAt(f.size), p)
		p, f.size = p[n:], f.size+int64(n)
	}
}

// from returns some of the bytes from offset on, which is less than the size.
func (f *front) from(offset int64) []byte {
	rest := f.memoryAt(offset)
	return rest[:min(int64(len(rest)), f.size-offset)]
}

func (f *front) free() {
	for _, block := range f.blocks {
		spareBlocks.Put(block)
	}
	*f = front{}
}
