// Package spool holds bytes in memory while there is room, and then in a temporary
// file. It also counts that room.
package spool

import (
	"fmt"
	"os"
	"sync/atomic"
)

// Uncounted is how much memory any one body may have without asking. So a short
// one never costs a file, however many long ones there are.
const Uncounted = 4 << 10

// A Limit is a number of bytes that many bodies share. Copies share the count.
type Limit struct {
	Max  int64
	Used *atomic.Int64
}

// NewLimit returns a limit of which nothing is used.
func NewLimit(size int64) Limit { return Limit{Max: size, Used: new(atomic.Int64)} }

// Take reports whether n more bytes fit, and if so counts them.
func (l Limit) Take(n int64) bool {
	for {
		used := l.Used.Load()
		if n > l.Max-used {
			return false
		}
		if l.Used.CompareAndSwap(used, used+n) {
			return true
		}
	}
}

// Return gives back n bytes that were taken.
func (l Limit) Return(n int64) {
	if n > 0 {
		l.Used.Add(-n)
	}
}

// A Spool is a sequence of bytes that grows at its end. Its owner serialises all
// use, and calls Free.
type Spool struct {
	InMemory int64 // the most that this spool keeps in memory
	Memory   Limit // of all spools

	size  int64
	front front // the bytes before those of the file
	taken int64 // from Memory
	file  *os.File
	path  string // of the file, where an open file cannot be unlinked
}

// Size returns the number of bytes in s.
func (s *Spool) Size() int64 { return s.size }

// Append adds p, and reports whether it could. If not, s holds what it held before.
func (s *Spool) Append(p []byte) bool {
	if s.file == nil && s.makeRoom(s.size+int64(len(p))) {
		s.front.append(p)
	} else if !s.write(p) {
		return false
	}
	s.size += int64(len(p))
	return true
}

// makeRoom counts the capacity, since that is what takes the memory.
func (s *Spool) makeRoom(need int64) bool {
	if need <= s.front.capacity() {
		return true
	}
	if need > s.InMemory {
		return false
	}
	capacity := min(s.front.capacityFor(need), s.InMemory)
	if capacity > Uncounted {
		if !s.Memory.Take(capacity - s.taken) {
			return false
		}
		s.taken = capacity
	}
	s.front.grow(capacity)
	return true
}

func (s *Spool) write(p []byte) bool {
	if s.file == nil {
		file, err := os.CreateTemp("", "rebound-body-") // mode 0600
		if err != nil {
			return false
		}
		s.file = file
		if os.Remove(file.Name()) != nil { // Windows
			s.path = file.Name()
		}
	}
	_, err := s.file.WriteAt(p, s.size-s.front.size)
	return err == nil
}

// ReadFromOffset reads some of the bytes from offset on, which is less than Size.
func (s *Spool) ReadFromOffset(p []byte, offset int64) (int, error) {
	if offset < s.front.size {
		return copy(p, s.front.from(offset)), nil
	}
	p = p[:min(int64(len(p)), s.size-offset)]
	if _, err := s.file.ReadAt(p, offset-s.front.size); err != nil {
		return 0, fmt.Errorf("reading a body back from its temporary file: %w", err) // never a bare EOF
	}
	return len(p), nil
}

// StopCounting gives the memory of s back to the limit, and keeps the bytes. It is
// for a spool whose new owner may never call Free.
func (s *Spool) StopCounting() {
	s.Memory.Return(s.taken)
	s.taken, s.InMemory = 0, 0
}

// Free empties s.
func (s *Spool) Free() {
	s.StopCounting()
	s.front.free()
	if s.file != nil {
		_ = s.file.Close()
	}
	if s.path != "" {
		_ = os.Remove(s.path)
	}
	*s = Spool{Memory: s.Memory}
}
