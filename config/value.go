package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v3"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/redact"
	"github.com/rebound/rebound/internal/spelling"
)

const (
	nullTag  = "!!null"
	mergeTag = "!!merge"
)

// A value is a node of a document, with the path of keys that leads to it.
//
// Its methods read it as one type or another. One that cannot reports a problem
// and returns something harmless, so that a single pass finds every problem.
type value struct {
	doc  *document
	node *yaml.Node // never an alias
	key  string
	line int
}

func (v value) at(n *yaml.Node, key string) value {
	return value{doc: v.doc, node: resolve(n), key: key, line: n.Line}
}

func (v value) failf(format string, args ...any) {
	v.doc.report(problem{line: v.line, key: v.key, text: fmt.Sprintf(format, args...)})
}

// want reports that v is not what its key takes.
func (v value) want(what string) {
	got := strconv.Quote(quotable(v.node.Value))
	switch {
	case v.node.Kind == yaml.MappingNode:
		got = "a block of keys"
	case v.node.Kind == yaml.SequenceNode:
		got = "a list"
	case v.isNull():
		got = "an empty value"
	}
	v.failf("want %s, not %s", what, got)
}

// quotable returns text from the file as an error may show it. A URL loses its
// password before it is cut short, after which nothing could recognise one.
func quotable(text string) string {
	const longest = 60
	if strings.Contains(text, "://") {
		text = redact.Error(errors.New(text))
	}
	if len(text) > longest {
		return strings.ToValidUTF8(text[:longest], "") + "..."
	}
	return text
}

// cleanly runs read, and reports whether it found nothing wrong. A check that
// builds on values which were not understood would only add noise.
func (v value) cleanly(read func()) bool {
	before := v.doc.faults
	read()
	return v.doc.faults == before
}

func (v value) isNull() bool { return v.node.ShortTag() == nullTag }

// word returns a scalar in lower case, and "" for anything else.
func (v value) word() string { return strings.ToLower(strings.TrimSpace(v.node.Value)) }

func (v value) text() string {
	if v.node.Kind != yaml.ScalarNode || v.isNull() {
		v.want("text")
	}
	return v.node.Value
}

// name returns text that is not blank, without the spaces around it.
func (v value) name() string {
	name := strings.TrimSpace(v.node.Value)
	if name == "" || v.isNull() {
		v.want("some text")
	}
	return name
}

var switches = map[string]bool{
	"on": true, "true": true, "yes": true,
	"off": false, "false": false, "no": false, "none": false,
}

func (v value) isOff() bool {
	on, ok := switches[v.word()]
	return ok && !on
}

func (v value) boolean() bool {
	on, ok := switches[v.word()]
	if !ok {
		v.want("true or false")
	}
	return on
}

func (v value) integer(low, high int) int {
	n, err := strconv.ParseFloat(v.word(), 64) // JSON writers give 3.0
	if err != nil || n != math.Trunc(n) || n < float64(low) || n > float64(high) {
		v.want(fmt.Sprintf("a whole number from %d to %d", low, high))
		return low
	}
	return int(n)
}

// count reads a number of things, of which there must be at least one.
func (v value) count() int { return v.integer(1, maxCount) }

func (v value) positive() float64 {
	n, err := strconv.ParseFloat(v.word(), 64)
	if err != nil || !(n > 0 && n <= 1e9) {
		v.want("a number above 0, up to 1000000000")
		return 1
	}
	return n
}

// fraction reads 0.5 or 50%.
func (v value) fraction() float64 {
	digits, percent := strings.CutSuffix(v.word(), "%")
	n, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if percent {
		n /= 100
	}
	if err != nil || !(n >= 0 && n <= 1) {
		v.want("a share from 0 to 1 such as 0.5, or a percentage such as 50%")
		return 1
	}
	return n
}

var spacedUnit = regexp.MustCompile(`\s*(\pL+)\s*`)

func (v value) duration() time.Duration {
	d, err := time.ParseDuration(spacedUnit.ReplaceAllString(v.word(), "$1"))
	if err == nil && d >= 0 {
		return d
	}
	if n, err := strconv.ParseFloat(v.word(), 64); err == nil && n > 0 {
		v.failf("%[1]v has no unit; write %[1]vms or %[1]vs", n)
	} else {
		v.want("a duration such as 250ms, 2s or 1m30s")
	}
	return time.Second
}

// limit reads a duration that may be absent, which the options write as zero.
func (v value) limit() time.Duration {
	if v.isOff() {
		return 0
	}
	return v.duration()
}

func (v value) size(most int64) int64 {
	if v.isOff() {
		return 0
	}
	n, err := ParseSize(v.word())
	if err != nil || n > most {
		v.want("a size such as 64KiB or 1.5MB, up to " + humanize.IBytes(uint64(most)))
		return 0
	}
	return n
}

// items returns the items of a list.
func (v value) items() []value {
	if v.node.Kind != yaml.SequenceNode {
		v.want(`a list, each item starting with "- "`)
		return nil
	}
	items := make([]value, len(v.node.Content))
	for i, n := range v.node.Content {
		items[i] = v.at(n, fmt.Sprintf("%s[%d]", v.key, i))
	}
	return items
}

// list returns the items of a list of scalars, which may also be written as one
// text with commas.
func (v value) list() []value {
	v.doc.listText += len(v.node.Value)
	for _, item := range v.node.Content {
		v.doc.listText += len(resolve(item).Value)
	}
	if v.doc.listText > maxListText {
		v.failf("with aliases written out, the lists of statuses and methods pass the limit of 256 KiB; put shared ones under defaults")
		return nil
	}
	return v.listBy(splitAtCommas)
}

func splitAtCommas(text string) []string { return strings.Split(text, ",") }

func (v value) listBy(split func(string) []string) []value {
	if v.isOff() {
		return nil
	}
	given := []value{v}
	if v.node.Kind == yaml.SequenceNode {
		given = v.items()
	}
	var items []value
	for _, item := range given {
		if item.node.Kind != yaml.ScalarNode || item.isNull() {
			item.want("one or more plain values, as in [a, b]")
			continue
		}
		for _, part := range split(item.node.Value) {
			if part = strings.TrimSpace(part); part != "" {
				items = append(items, item.at(&yaml.Node{Kind: yaml.ScalarNode, Value: part, Line: item.line}, v.key))
			}
		}
	}
	return items
}

func (v value) methods() []string {
	var methods []string
	for _, item := range v.list() {
		names, ok := spelling.Methods(item.node.Value)
		if !ok {
			item.want("each HTTP method by its name, as in [POST, PATCH]")
		}
		methods = append(methods, names...)
	}
	if len(methods) > maxMethods {
		v.failf("a list has at most %d methods", maxMethods)
	}
	return methods
}

// parseStatuses returns the codes that items name, in order and each once. It
// calls reject for every item that names none.
func parseStatuses(items []value, reject func(value, error)) []int {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.node.Value
	}
	codes, err := rebound.ParseStatusCodes(strings.Join(texts, ","))
	if err == nil {
		return codes
	}
	for _, item := range items {
		if _, err := rebound.ParseStatusCodes(item.node.Value); err != nil {
			reject(item, err)
		}
	}
	return nil
}

// set returns the reader of a key that is stored in *field.
func set[T any](field *T, read func(value) T) func(value) {
	return func(v value) { *field = read(v) }
}
