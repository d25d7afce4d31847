package config

import (
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// variable matches what shells and template tools expand: ${NAME}, $(command), $NAME,
// {{ name }}, {env:NAME} and %NAME%. A $ before a small letter counts only where it starts
// a word, so OData's /$metadata passes.
var variable = regexp.MustCompile(`\$[{(]|\$[A-Z_][A-Z0-9_]+\b|(^|[\s:=]|//)\$[A-Za-z_]|\{\{.*\}\}|\{\s*(env|file)\s*[:.]|(^|\s)%[A-Za-z_]\w+%$`)

// hasVariable searches each text once, since an alias can repeat a long one in every route.
func (d *document) hasVariable(text string) bool {
	if !strings.ContainsAny(text, "${%") {
		return false
	}
	found, searched := d.variables[text]
	if !searched {
		found = variable.MatchString(text)
		d.variables[text] = found
	}
	return found
}

const (
	notExpanded   = "environment variables are not expanded; "
	variableInURL = notExpanded + "send a secret with the route's headers key, as in headers: {X-Api-Key: {env: API_KEY}}, " +
		"or fill the file in with envsubst; write a $ that is meant as it is as %24"
)

// literal is name for text in which a variable would go unnoticed.
func (v value) literal() string {
	return v.withoutVariable(notExpanded + "write the value, or fill the file in with envsubst")
}

// url is literal for a URL or a part of one.
func (v value) url() string { return v.withoutVariable(variableInURL) }

func (v value) withoutVariable(complaint string) string {
	text := v.name()
	if v.doc.hasVariable(text) {
		v.failf("%s", complaint)
	}
	return text
}

// foreignTag returns the first node with a tag such as !env or !secret, which other
// programs act on. Left alone, it would make a value of the variable's name.
func foreignTag(n *yaml.Node) *yaml.Node {
	if len(n.Tag) > 1 && !strings.HasPrefix(n.Tag, "!!") {
		return n
	}
	for _, child := range n.Content {
		if tagged := foreignTag(child); tagged != nil {
			return tagged
		}
	}
	return nil
}
