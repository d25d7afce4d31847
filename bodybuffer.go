package rebound

import "github.com/rebound/rebound/internal/spool"

// WithBodyBuffer sets how much is recorded of request bodies that can be read
// only once. Each body gets up to memory bytes in memory, then a private
// temporary file; all calls of a transport together get total bytes. The
// defaults are 1 MiB and 1 GiB.
//
// A body that outgrows the buffer, or finds the disk full, is still sent whole,
// but not again. Its latest 128 KiB are in memory besides, or 512 KiB once it is past 4 MiB.
//
// The file is in [os.TempDir] with mode 0600. It is unlinked at once, or on Windows when
// the call ends. Nothing is recorded of a request with GetBody, or whose body is a regular
// *os.File, *io.SectionReader, *bytes.Reader, *bytes.Buffer or *strings.Reader. A file whose
// size or time has changed is not sent again. The caller's body is closed once.
func WithBodyBuffer(memory, total int64) Option {
	if memory < 0 || total < 0 {
		return invalid("WithBodyBuffer", "a size is negative")
	}
	return Option{name: "WithBodyBuffer", apply: func(p *policy) { p.bodyMemory, p.bodyTotal = memory, total }}
}

// WithMemoryLimit limits the memory that bodies take in all calls together: recorded
// request bodies, and responses that are kept, buffered or previewed. Past it they go
// to temporary files. Each body may have 4 KiB beyond the limit.
//
// By default each transport has 256 MiB. Transports that are given the same Option
// share its limit.
func WithMemoryLimit(size int64) Option {
	if size < 0 {
		return invalid("WithMemoryLimit", "%d is negative", size)
	}
	limit := spool.NewLimit(size)
	return Option{name: "WithMemoryLimit", apply: func(p *policy) { p.memory = limit }}
}

// WithBufferedResponse reads response bodies of up to size bytes as a part of the
// attempt, so that one which is cut short is retried like a connection error,
// even if it cannot be resumed. Longer bodies, event streams, and the responses
// to requests that are never repeated or still being written pass as usual. So does
// a body with no length, such as a watch, once a second has brought less than 64 KiB
// of it or 10 seconds have passed. Zero, the default, is off.
func WithBufferedResponse(size int64) Option {
	const limit = 1 << 30
	if size < 0 || size > limit {
		return invalid("WithBufferedResponse", "%d is not from 0 to 1 GiB", size)
	}
	return Option{name: "WithBufferedResponse", apply: func(p *policy) { p.bufferUpTo = size }}
}
