package spool

import "sync"

const blockSize = 32 << 10

var spareBlocks = sync.Pool{New: func() any { return new([blockSize]byte) }}

// A front is the part of a spool that is in memory. A short one is a slice that doubles.
// A long one is in blocks, which are never copied and are used again.
type front struct {
	size   int64
	short  []byte
	blocks []*[blockSize]byte
}

// capacityFor returns the memory that f would take to hold need bytes, of at most limit.
func (f *front) capacityFor(need, limit int64) int64 {
	switch held := int64(cap(f.short)); {
	case need >= blockSize || f.blocks != nil:
		return (need + blockSize - 1) / blockSize * blockSize
	case need <= held:
		return held
	case need <= Uncounted:
		return min(max(need, 2*held), limit, Uncounted)
	default:
		return min(max(need, 2*held), limit, blockSize)
	}
}

// grow takes a capacity from capacityFor.
func (f *front) grow(capacity int64) {
	if capacity < blockSize {
		if capacity > int64(cap(f.short)) {
			f.short = append(make([]byte, 0, capacity), f.short...)
		}
		return
	}
	for int64(len(f.blocks))*blockSize < capacity {
		block, _ := spareBlocks.Get().(*[blockSize]byte)
		f.blocks = append(f.blocks, block)
	}
	copy(f.blocks[0][:], f.short)
	f.short = nil
}

// append needs f to have grown for p.
func (f *front) append(p []byte) {
	if f.blocks == nil {
		f.short = append(f.short, p...)
		f.size += int64(len(p))
		return
	}
	for len(p) > 0 {
		n := copy(f.blocks[f.size/blockSize][f.size%blockSize:], p)
		p, f.size = p[n:], f.size+int64(n)
	}
}

// from returns some of the bytes from offset on, which is less than the size.
func (f *front) from(offset int64) []byte {
	if f.blocks == nil {
		return f.short[offset:]
	}
	rest := f.blocks[offset/blockSize][offset%blockSize:]
	return rest[:min(int64(len(rest)), f.size-offset)]
}

func (f *front) free() {
	for _, block := range f.blocks {
		spareBlocks.Put(block)
	}
	*f = front{}
}
