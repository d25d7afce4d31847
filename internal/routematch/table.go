package routematch

import (
	"cmp"
	"net/http"
	"path"
	"strings"
	"unicode"
)

// indexedSegments is how much of a prefix a table sorts its rules by. A configuration file
// allows no more.
const indexedSegments = 32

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
	earliest int              // of those places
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
		n.byMethod, n.earliest = map[string][]int{}, len(t.rules)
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
	var room [4]*node
	cleaned := path.Clean(req.URL.Path)
	return t.firstIn(t.nodesFor(req, cleaned, room[:0]), req, cleaned)
}

// nodesFor appends the nodes whose rules name the host and path of req.
func (t *Table[T]) nodesFor(req *http.Request, cleaned string, nodes []*node) []*node {
	name, rest := fold(hostnameOf(req)), strings.TrimPrefix(cleaned, "/")
	nodes = t.byHost[""].collect(rest, nodes)
	if name != "" {
		nodes = t.byHost[name].collect(rest, nodes)
	}
	for i := max(len(name)-t.longestDomain, 1); i < len(name); i++ {
		if name[i] == '.' {
			nodes = t.byHost[name[i:]].collect(rest, nodes)
		}
	}
	return nodes
}

// collect appends n, which may be nil, and the nodes that the rest of a path leads to.
func (n *node) collect(rest string, nodes []*node) []*node {
	if n == nil {
		return nodes
	}
	if n.byMethod != nil {
		nodes = append(nodes, n)
	}
	if rest == "" {
		return nodes
	}
	segment, rest, _ := strings.Cut(rest, "/")
	return n.anyNext.collect(rest, n.next[segment].collect(rest, nodes))
}

func (t *Table[T]) firstIn(nodes []*node, req *http.Request, cleaned string) (value T, found bool) {
	first, method := len(t.rules), strings.ToUpper(cmp.Or(req.Method, http.MethodGet))
	for _, n := range nodes {
		if n.earliest >= first {
			continue
		}
		for _, places := range [...][]int{n.byMethod[""], n.byMethod[method]} {
			for _, i := range places {
				if r := &t.rules[i]; i < first && r.matchesHost(req) && r.matchesPath(cleaned) {
					first, value, found = i, t.values[i], true
				}
			}
		}
	}
	return value, found
}
