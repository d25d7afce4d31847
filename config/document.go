package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rebound/rebound/internal/redact"
	"github.com/rebound/rebound/internal/tlsname"
)

const (
	maxFileSize = 1 << 20
	maxRoutes   = 1000
	maxProblems = 20
	maxSegments = 32  // of a path prefix
	maxMethods  = 100 // in one list

	// These apply to a document with its aliases written out.
	maxNodes    = 200_000
	maxText     = 16 << 20
	maxListText = 256 << 10 // of statuses and methods, which cost far more to read than other text
	maxDepth    = 32
)

// A document is a file being read, and what has been found wrong with it.
type document struct {
	name      string
	problems  []problem
	faults    int // unlike problems, this counts the fault in an anchor at each use
	endpoints int // of all routes so far
	listText  int // likewise

	variables map[string]bool // what hasVariable has found

	// Each secret is read once, however many routes name it.
	values map[valueSource]func() (string, error)
	tls    map[tlsBlock]*tlsname.Source
	needs  []need
	lazy   bool // leave them unread

	state, earlier state
}

type problem struct {
	line      int
	key, text string
}

var yamlLine = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// parse returns the one YAML document in data, which is null if there is none.
func (d *document) parse(data []byte) (value, error) {
	if len(data) > maxFileSize {
		return value{}, fmt.Errorf("%s: the file is larger than the limit of 1 MiB", d.name)
	}
	root := value{doc: d, node: &yaml.Node{Kind: yaml.ScalarNode, Tag: nullTag}}
	for decoder := yaml.NewDecoder(bytes.NewReader(fromJSON(data))); ; {
		var next yaml.Node
		err := decoder.Decode(&next)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return value{}, d.syntaxError(err, data)
		}
		switch content := root.at(next.Content[0], ""); {
		case content.isNull():
		case root.isNull():
			root = content
		default:
			return value{}, fmt.Errorf("%s:%d: a second document starts here; remove the --- and join the two", d.name, next.Line)
		}
	}
	if over := new(expansion).measure(root.node, 0); over != nil {
		return value{}, fmt.Errorf("%s:%d: with its aliases written out, the file passes the limit of %d values, 16 MiB or %d levels",
			d.name, over.Line, maxNodes, maxDepth)
	}
	if tagged := foreignTag(root.node); tagged != nil {
		return value{}, fmt.Errorf("%s:%d: a YAML tag such as !env has no meaning here; "+
			"write {env: NAME} for the value of a header, and put text that starts with ! in quotes", d.name, tagged.Line)
	}
	return root, nil
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// fromJSON writes the strings of a JSON file afresh, on the lines where they were.
// The YAML parser reads all of JSON but \/ and surrogate pairs.
func fromJSON(data []byte) []byte {
	if !json.Valid(bytes.TrimPrefix(data, []byte("\uFEFF"))) {
		return data
	}
	return jsonString.ReplaceAllFunc(data, func(quoted []byte) []byte {
		var text string
		_ = json.Unmarshal(quoted, &text) // it is valid
		return strconv.AppendQuote(nil, text)
	})
}

// lookalikes look right in a file, and are not. Editors and web pages leave most of them.
var lookalikes = []struct {
	pattern *regexp.Regexp
	mend    string
}{
	{regexp.MustCompile("(?m)^```"), "remove the ``` of a Markdown fence"},
	{regexp.MustCompile(`(?m)^ *\t\s*[\w-]`), "indent with spaces, not tabs"},
	{regexp.MustCompile(`(?m)^[^#\n]*[{,] *path_prefix: */[^\s,}]*\{`), `put the path in quotes, as in "/orders/{id}"`},
	{regexp.MustCompile(`(?m)^[^#\n]*\x{A0}`), "replace a no-break space (U+00A0) with a plain one"},
}

// syntaxError puts an error of the YAML parser in the form of all the others.
func (d *document) syntaxError(err error, data []byte) error {
	where, text := d.name, err.Error()
	if m := yamlLine.FindStringSubmatch(text); m != nil {
		text = text[len(m[0]):]
		if m[1] != "" {
			where += ":" + m[1]
		}
	}
	mend := `check the indentation, the brackets, and that a value starting with * or holding ": " is in quotes`
	for _, l := range lookalikes {
		if at := l.pattern.FindIndex(data); at != nil {
			mend = fmt.Sprintf("on line %d, %s", lineAt(data, at[0]), l.mend)
			break
		}
	}
	switch alias := unknownAnchor.FindStringSubmatch(text); {
	case alias != nil: // its name is not shown, since it may be a password that starts with *
		if at := bytes.Index(data, []byte("*"+alias[1])); at >= 0 {
			where = fmt.Sprintf("%s:%d", d.name, lineAt(data, at))
		}
		text, mend = "an alias has no anchor", "put the anchor before it, or put text that starts with * in quotes"
	case strings.Contains(text, "UTF-"), strings.Contains(text, "control characters"):
		mend = "save the file as UTF-8"
	}
	return fmt.Errorf("%s: not valid YAML: %s; %s", where, redact.Printable(text), mend)
}

var unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)' referenced`)

func lineAt(data []byte, offset int) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }

// An expansion measures a document as if each alias were a copy of its anchor.
type expansion struct{ nodes, text int }

// measure returns the node at which a limit is passed, if one is. The limit on
// depth also stops an anchor that holds its own alias.
func (e *expansion) measure(n *yaml.Node, depth int) *yaml.Node {
	e.nodes++
	e.text += len(resolve(n).Value)
	if e.nodes > maxNodes || e.text > maxText || depth > maxDepth {
		return n
	}
	for _, child := range resolve(n).Content {
		if over := e.measure(child, depth+1); over != nil {
			return over
		}
	}
	return nil
}

func resolve(n *yaml.Node) *yaml.Node { return cmp.Or(n.Alias, n) }

func (d *document) report(p problem) {
	d.faults++
	same := func(q problem) bool { return q.line == p.line && q.text == p.text }
	if len(d.problems) <= maxProblems && !slices.ContainsFunc(d.problems, same) {
		d.problems = append(d.problems, p)
	}
}

// err returns the problems, one to a line, in the order of the file.
func (d *document) err() error {
	slices.SortStableFunc(d.problems, func(a, b problem) int { return a.line - b.line })
	var errs []error
	for i, p := range d.problems {
		if i == maxProblems {
			errs = append(errs, fmt.Errorf("%s: and more", d.name))
			break
		}
		text := strings.TrimPrefix(p.key+": "+p.text, ": ")
		errs = append(errs, fmt.Errorf("%s:%d: %s", d.name, p.line, redact.Printable(text)))
	}
	return errors.Join(errs...)
}
