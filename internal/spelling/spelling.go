// Package spelling reads the values that both a configuration file and a flag
// can give, so that the two accept and refuse the same text.
package spelling

import (
	"regexp"
	"slices"
	"strings"
)

// HTTP would take GET|POST or ALL for the name of one method, which no request has.
var (
	methodName = regexp.MustCompile(`^[A-Z][A-Z0-9_-]*$`)
	notMethods = []string{"ALL", "ANY", "TRUE", "FALSE", "YES", "NO", "ON", "OFF", "NONE"}
)

// Methods reads names that are parted by commas or spaces, in any letter case.
func Methods(text string) (methods []string, ok bool) {
	methods = strings.Fields(strings.ToUpper(strings.ReplaceAll(text, ",", " ")))
	for _, m := range methods {
		if !methodName.MatchString(m) || slices.Contains(notMethods, m) {
			return nil, false
		}
	}
	return methods, len(methods) > 0
}
