package replay

import (
	"sync"

	"github.com/rebound/rebound/internal/spool"
)

// A window grows through these sizes as its body reaches these lengths. So a short body
// holds little while its call waits, and a long one needs few system calls.
var windowSteps = [...]struct {
	size int
	from int64
	pool sync.Pool // of *window
}{{size: spool.Uncounted}, {size: 32 << 10}, {size: 128 << 10}, {size: 512 << 10, from: 4 << 20}}

// A window is the latest bytes of a stream. The lock of its recording guards it.
type window struct {
	bytes []byte
	step  int
	lent  int // to attempts that are writing from it; it must then not be used again
}

func emptyWindow(step int) *window {
	if w, ok := windowSteps[step].pool.Get().(*window); ok {
		return w
	}
	return &window{bytes: make([]byte, 0, windowSteps[step].size), step: step}
}

// counted is how much of a window counts against the limit on memory.
func counted(step int) int64 {
	if step == 0 {
		return 0
	}
	return int64(windowSteps[step].size)
}

func (w *window) full() bool { return len(w.bytes) == cap(w.bytes) }

// tradeUp moves the bytes of w, which start at this offset of their body, to a larger
// window. It returns w itself if none is due, or there is no memory for it.
func (w *window) tradeUp(start int64, memory spool.Limit) *window {
	step := w.step + 1
	if step == len(windowSteps) || start < windowSteps[step].from || !memory.Take(counted(step)) {
		return w
	}
	larger := emptyWindow(step)
	larger.bytes = append(larger.bytes, w.bytes...)
	w.free(memory)
	return larger
}

// reset empties w and returns it, or another of its size if it is lent.
func (w *window) reset() *window {
	if w.lent > 0 {
		return emptyWindow(w.step)
	}
	w.bytes = w.bytes[:0]
	return w
}

// free gives up w, which may be nil.
func (w *window) free(memory spool.Limit) {
	if w == nil {
		return
	}
	memory.Return(counted(w.step))
	if w.lent == 0 {
		windowSteps[w.step].pool.Put(w.reset())
	}
}
