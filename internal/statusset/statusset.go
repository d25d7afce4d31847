// Package statusset is a set of HTTP status codes, and its written form.
package statusset

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// The range of status codes.
const (
	Min = 100
	Max = 599
)

var (
	rangeDash  = regexp.MustCompile(`\s*[-–]\s*`)
	statusItem = regexp.MustCompile(`^(?i)(?:([1-5]\d\d)(?:-([1-5]\d\d))?|([1-5])xx)$`)
)

// Parse reads a list such as "429, 502-504" or "5xx". The codes come back in order.
func Parse(text string) ([]int, error) {
	var set Set
	isSeparator := func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }
	for item := range strings.FieldsFuncSeq(rangeDash.ReplaceAllString(text, "-"), isSeparator) {
		m := statusItem.FindStringSubmatch(item)
		if m == nil {
			return nil, fmt.Errorf("%q is not a status code, a range such as 502-504 or a class such as 5xx", item)
		}
		from, to := m[1], m[2]
		if class := m[3]; class != "" {
			from, to = class+"00", class+"99"
		} else if to == "" {
			to = from
		}
		first, _ := strconv.Atoi(from)
		last, _ := strconv.Atoi(to)
		if first > last {
			return nil, fmt.Errorf("the range %q runs backwards", item)
		}
		for code := first; code <= last; code++ {
			set.add(code)
		}
	}
	return set.codes(), nil
}

// A Set does not change once it is made.
type Set [Max/64 + 1]uint64

// Of returns the set of codes, which are from Min to Max.
func Of(codes ...int) *Set {
	set := new(Set)
	for _, code := range codes {
		set.add(code)
	}
	return set
}

func (s *Set) add(code int) { s[code/64] |= 1 << (code % 64) }

// Has reports whether code is in s.
func (s *Set) Has(code int) bool {
	return code >= Min && code <= Max && s[code/64]&(1<<(code%64)) != 0
}

func (s *Set) codes() []int {
	var codes []int
	for code := Min; code <= Max; code++ {
		if s.Has(code) {
			codes = append(codes, code)
		}
	}
	return slices.Clip(codes)
}

// String returns the set in the form that Parse reads.
func (s *Set) String() string {
	var text []byte
	for _, code := range s.codes() {
		switch {
		case !s.Has(code - 1):
			text = strconv.AppendInt(append(text, ", "...), int64(code), 10)
		case !s.Has(code + 1):
			text = strconv.AppendInt(append(text, '-'), int64(code), 10)
		}
	}
	return strings.TrimPrefix(string(text), ", ")
}
