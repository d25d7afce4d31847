// Package httpdate reads the dates in headers, as servers really write them.
package httpdate

import "time"

// Parse reads the three forms of RFC 9110, and those that turn up in their place.
func Parse(value string) (time.Time, bool) {
	const shortest, longest = 20, 64 // spares a junk value the cost of every layout
	if len(value) < shortest || len(value) > longest {
		return time.Time{}, false
	}
	for _, layout := range []string{
		"Mon, _2 Jan 2006 15:04:05 GMT", "Monday, 02-Jan-06 15:04:05 GMT", time.ANSIC,
		"Mon, _2 Jan 2006 15:04:05 UTC", "Mon, _2 Jan 2006 15:04:05 -0700", time.RFC3339,
	} {
		if date, err := time.Parse(layout, value); err == nil {
			return date, true
		}
	}
	return time.Time{}, false
}
