package flow

import (
	"hash/maphash"
	"math/bits"
	"net/http"
	"slices"
	"strings"
)

const (
	// suspectsKept is how many of the latest calls that failed are remembered.
	suspectsKept = 16

	// Each answer to a stranger earns them one of trust. With enough, the failure of one
	// is put down to chance, and halves it.
	enoughTrust = 2
	mostTrust   = 64
)

// suspects says which requests a lane is about: those that look like the calls that
// have lately failed, such as GET /reports/*/pdf. Any other is a stranger. The lane does
// not hold a stranger, and does not take its answer as a sign that the trouble is over.
type suspects struct {
	failed []suspect
	trust  int // in the strangers
}

// A suspect stands for the requests that differ from it only in the parts that vary.
type suspect struct {
	shape  shape
	varies parts
}

// A shape is the hashes of the parts of a request: its method, its query, and the
// segments of its path, of which the last stands for any that are left.
type shape [8]uint16

// parts has a bit for each part of a shape.
type parts uint8

func shapeOf(req *http.Request) (s shape) {
	hash := func(part string) uint16 { return uint16(maphash.String(hashKey, part)) }
	s[0], s[1] = hash(req.Method), hash(req.URL.RawQuery)
	rest := strings.TrimPrefix(req.URL.Path, "/")
	for i := 2; rest != ""; i++ {
		segment := rest
		if rest = ""; i < len(s)-1 {
			segment, rest, _ = strings.Cut(segment, "/")
		}
		s[i] = hash(segment)
	}
	return s
}

func (s *shape) differences(other *shape) (p parts) {
	for i := range s {
		if s[i] != other[i] {
			p |= 1 << i
		}
	}
	return p
}

func (p parts) count() int { return bits.OnesCount8(uint8(p)) }

// exclude reports whether req is a stranger. None is until a call has failed.
func (s *suspects) exclude(req *http.Request) bool {
	if len(s.failed) == 0 {
		return false
	}
	shape := shapeOf(req)
	return !slices.ContainsFunc(s.failed, func(f suspect) bool { return f.shape.differences(&shape)&^f.varies == 0 })
}

// add takes in the first failure of a call. The parts in which a suspect differs from the
// one most like it are taken to be ids, which vary. But one that is much less like any
// other than most are, as a stray failure is, stands only for itself.
func (s *suspects) add(req *http.Request) {
	if len(s.failed) == suspectsKept {
		s.failed = slices.Delete(s.failed, 0, 1)
	}
	s.failed = append(s.failed, suspect{shape: shapeOf(req)})
	if len(s.failed) == 1 {
		return
	}
	distances := make([]int, 0, suspectsKept)
	for i := range s.failed {
		s.failed[i].varies = s.nearest(i)
		distances = append(distances, s.failed[i].varies.count())
	}
	slices.Sort(distances)
	usual := distances[(len(distances)-1)*3/4]
	for i, f := range s.failed {
		if f.varies.count() > usual {
			s.failed[i].varies = 0
		}
	}
}

// nearest returns the parts in which one suspect differs from the other that is most like it.
func (s *suspects) nearest(i int) parts {
	least := ^parts(0)
	for j := 0; j < len(s.failed) && least != 0; j++ {
		if p := s.failed[i].shape.differences(&s.failed[j].shape); j != i && p.count() < least.count() {
			least = p
		}
	}
	return least
}

// absorb takes in how the attempt of a stranger ended. It reports false for a failure that
// the lane must count, which makes a suspect of the request.
func (s *suspects) absorb(outcome Outcome) bool {
	switch {
	case outcome == Answered:
		s.trust = min(s.trust+1, mostTrust)
	case outcome >= Failed:
		trusted := s.trust >= enoughTrust
		s.trust /= 2
		return trusted
	}
	return true
}
