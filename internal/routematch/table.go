package routematch

import (
	"cmp"
	"net/http"
	"path"
	"strings"
	"unicode"
)

// indexedSegments is how much of a prefix a table sorts its rules by.
const indexedSegments = 8

// A Table has a value for each of its rules, and finds the first rule that a request meets.
// It tries only those that name the host, path and method, so a thousand take about as
// long as one. A nil Table is empty.
type Table[T any] struct {
	rules  []Rule
	values []T

	byHost        map[string]*node // by "example.com", ".example.com" for a wildcard, or "" for any
	longestDomain int              // of the wildcards
}

// A node holds the rules whose prefixes end with one segment.
type node struct {
	byMethod map[string][]int // their places in the table; under "" if they take any
	next     map[string]*node
	anyNext  *node // for a placeholder
}

// Add puts r, which has passed its Check, after the other rules.
func (t *Table[T]) Add(r Rule, value T) {
	name, wildcard := strings.CutPrefix(fold(r.hostname()), "*")
	if wildcard {
		t.longestDomain = max(t.longestDomain, len(name))
	}
	n := nodeIn(&t.byHost, name)
	segments := r.segments()[1:]
	for _, segment := range segments[:min(len(segments), indexedSegments)] {
		if IsPlaceholder(segment) {
			n.anyNext = cmp.Or(n.anyNext, new(node))
			n = n.anyNext
		} else {
			n = nodeIn(&n.next, segment)
		}
	}
	if n.byMethod == nil {
		n.byMethod = map[string][]int{}
	}
	methods := r.Methods
	if len(methods) == 0 {
		methods = []string{""}
	}
	for _, m := range methods {
		m = strings.ToUpper(m)
		n.byMethod[m] = append(n.byMethod[m], len(t.rules))
	}
	t.rules, t.values = append(t.rules, r), append(t.values, value)
}

func nodeIn(nodes *map[string]*node, key string) *node {
	if *nodes == nil {
		*nodes = map[string]*node{}
	}
	if (*nodes)[key] == nil {
		(*nodes)[key] = new(node)
	}
	return (*nodes)[key]
}

// fold gives one spelling to all that [strings.EqualFold] takes as equal.
func fold(name string) string {
	if strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII }) {
		name = strings.ToUpper(name)
	}
	return strings.ToLower(name)
}

// Values returns the values in their order.
func (t *Table[T]) Values() []T {
	if t == nil {
		return nil
	}
	return t.values
}

// First returns the value of the first rule that req meets, if there is one.
func (t *Table[T]) First(req *http.Request) (value T, found bool) {
	if t == nil {
		return value, false
	}
	s := search{
		rules: t.rules, first: len(t.rules),
		req: req, method: strings.ToUpper(cmp.Or(req.Method, http.MethodGet)), path: path.Clean(req.URL.Path),
	}
	name, rest := fold(hostnameOf(req)), strings.TrimPrefix(s.path, "/")
	s.visit(t.byHost[""], rest)
	s.visit(t.byHost[name], rest)
	for i := max(len(name)-t.longestDomain, 1); i < len(name); i++ {
		if name[i] == '.' {
			s.visit(t.byHost[name[i:]], rest)
		}
	}
	if s.first == len(t.rules) {
		return value, false
	}
	return t.values[s.first], true
}

type search struct {
	rules        []Rule
	req          *http.Request
	method, path string
	first        int // the place of the first rule met so far
}

// visit tries the rules of n, which may be nil, and those beneath it that rest leads to.
func (s *search) visit(n *node, rest string) {
	if n == nil {
		return
	}
	s.try(n.byMethod[""])
	s.try(n.byMethod[s.method])
	if rest != "" {
		segment, rest, _ := strings.Cut(rest, "/")
		s.visit(n.next[segment], rest)
		s.visit(n.anyNext, rest)
	}
}

func (s *search) try(places []int) {
	for _, i := range places {
		if r := &s.rules[i]; i < s.first && r.matchesHost(s.req) && r.matchesPath(s.path) {
			s.first = i
		}
	}
}
