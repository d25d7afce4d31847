package proxypool

import (
	"io"
	"sync"
	"sync/atomic"

	"github.com/rebound/rebound/internal/dial"
)

// A large buffer moves a long body in a quarter of the system calls. Only so many are lent,
// 32 MiB in all, so that a crowd of slow transfers costs little more than with small ones.
const (
	smallSize = 32 << 10
	largeSize = 128 << 10
	maxLarge  = 256
)

var (
	small     = sync.Pool{New: func() any { return new([smallSize]byte) }}
	large     = sync.Pool{New: func() any { return new([largeSize]byte) }}
	largeLent atomic.Int32
)

// Buffers is an [net/http/httputil.BufferPool] for a body of this length, or -1 if that is
// unknown. The zero value lends small buffers.
type Buffers struct{ Length int64 }

// Get lends a buffer.
func (b *Buffers) Get() []byte {
	if b.Length > smallSize {
		if largeLent.Add(1) <= maxLarge {
			return large.Get().(*[largeSize]byte)[:]
		}
		largeLent.Add(-1)
	}
	return small.Get().(*[smallSize]byte)[:]
}

// Put takes one back.
func (*Buffers) Put(buf []byte) {
	if len(buf) == largeSize {
		large.Put((*[largeSize]byte)(buf))
		largeLent.Add(-1)
	} else {
		small.Put((*[smallSize]byte)(buf))
	}
}

// A conn copies uploads through a lent buffer, where package net would make one for each.
type conn struct{ *dial.Conn }

// ReadFrom is how net/http sends a body that has a length.
func (c conn) ReadFrom(r io.Reader) (int64, error) {
	if body, ok := r.(*io.LimitedReader); ok {
		r = upload{body}
	}
	return c.Conn.ReadFrom(r)
}

type upload struct{ *io.LimitedReader }

func (u upload) WriteTo(w io.Writer) (int64, error) {
	buffers := Buffers{Length: u.N}
	buf := buffers.Get()
	defer buffers.Put(buf)
	return io.CopyBuffer(w, u.LimitedReader, buf)
}
