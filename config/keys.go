package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

// keys says which keys a block may have, and how each is read.
type keys map[string]func(value)

// An entry is one key of a block, and its value.
type entry struct {
	name string
	value
}

// entries returns the keys of a block, followed by those that it merges in with
// "<<" and does not have itself.
func (v value) entries() []entry {
	if v.node.Kind != yaml.MappingNode {
		v.want("a block of keys")
		return nil
	}
	var own, merged []entry
	lines := map[string]int{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		name := resolve(pair[0]).Value
		e := entry{name, v.at(pair[1], strings.TrimPrefix(v.key+"."+quotable(name), "."))}
		e.line = pair[0].Line
		if first, seen := lines[name]; seen {
			e.failf("the key is already set on line %d; keep one of the two", first)
			continue
		}
		lines[name] = e.line
		if pair[0].ShortTag() != mergeTag {
			own = append(own, e)
			continue
		}
		sources := []*yaml.Node{pair[1]}
		if e.node.Kind == yaml.SequenceNode {
			sources = e.node.Content
		}
		for _, source := range sources {
			merged = append(merged, v.at(source, v.key).entries()...)
		}
	}
	for _, e := range merged {
		if _, seen := lines[e.name]; !seen {
			lines[e.name] = e.line
			own = append(own, e)
		}
	}
	return own
}

// block reads v with known, and returns the values that it has by their keys.
// A key that starts with "x-" is the file's own, to hold anchors or notes.
func (v value) block(known keys) map[string]value {
	given := map[string]value{}
	for _, e := range v.entries() {
		if read, ok := known[e.name]; ok {
			read(e.value)
			given[e.name] = e.value
		} else if !strings.HasPrefix(e.name, "x-") {
			e.failf("unknown key; %s", known.mend(quotable(e.name)))
		}
	}
	return given
}

// feature reads a block that can also be written as on or off, and reports which.
func (v value) feature(known keys) (on bool) {
	if v.node.Kind == yaml.MappingNode {
		v.block(known)
		return true
	}
	on, ok := switches[v.word()]
	if !ok {
		v.want("on, off or a block of keys")
	}
	return on
}

// otherNames are what other tools call our keys, folded. Each applies only in a
// block that has the key.
var otherNames = map[string]struct{ key, note string }{
	"retries":                  {"max_attempts", " It counts the first attempt too."},
	"maxretries":               {"max_attempts", " It counts the first attempt too."},
	"retryable":                {"max_attempts", " 1 turns retries off."},
	"attempts":                 {"max_attempts", ""},
	"timeout":                  {"attempt_timeout", " max_elapsed limits all attempts together."},
	"retryablestatuscodes":     {"status_codes", ""},
	"statuses":                 {"status_codes", ""},
	"oktoretryonalloperations": {"allow_methods", ""},
	"waitduration":             {"backoff", ""},
	"circuitbreaker":           {"breaker", ""},
	"listofservers":            {"endpoints", ""},
	"upstreams":                {"endpoints", ""},
	"url":                      {"endpoints", ""},
	"path":                     {"path_prefix", ""},
	"prefix":                   {"path_prefix", ""},
	"type":                     {"kind", ""},
	"multiplier":               {"factor", ""},
	"requestheaders":           {"headers", ""},
	"setheaders":               {"headers", ""},
	"removeheaders":            {"headers", " A value of null removes one."},
	"ssl":                      {"tls", ""},
	"cafile":                   {"ca", ""},
	"cacert":                   {"ca", ""},
	"certfile":                 {"cert", ""},
	"keyfile":                  {"key", ""},
	"sni":                      {"server_name", ""},
	"insecureskipverify":       {"ca", " A certificate is always checked; a self-signed one is its own CA."},
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// fold makes maxAttempts, max-attempts and max_attempts the same.
func fold(name string) string { return separators.Replace(strings.ToLower(name)) }

// mend says what was most likely meant by a key that is not one of k.
func (k keys) mend(name string) string {
	if other := otherNames[fold(name)]; k[other.key] != nil {
		return "did you mean " + other.key + "?" + other.note
	}
	names := slices.Sorted(maps.Keys(k))
	distance := func(known string) int { return levenshtein.ComputeDistance(fold(name), fold(known)) }
	nearest := slices.MinFunc(names, func(a, b string) int { return distance(a) - distance(b) })
	switch {
	case strings.Contains(name, ":"):
		return "put a space after the colon"
	case distance(nearest) <= max(1, len(nearest)/4):
		return "did you mean " + nearest + "?"
	case k["match"] != nil && new(Route).matchKeys()[name] != nil:
		return "it belongs under match"
	case k["max_attempts"] == nil && new(level).keys()[name] != nil:
		return "it belongs directly under defaults or a route; check the indentation"
	case k["match"] == nil && new(Route).keys(new(level), new(service))[name] != nil:
		return "it belongs directly under a route; check the indentation"
	}
	return "the keys here are " + strings.Join(names, ", ")
}
