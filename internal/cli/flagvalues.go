package cli

import (
	"errors"
	"strings"
	"time"

	"github.com/rebound/rebound"
)

// SetPath is the setter of a flag that names a file. It refuses an empty path,
// which is what an unset variable gives, and a second one, which would leave the
// first unsent, unwritten or unread.
func SetPath(path *string) func(string) error {
	return func(text string) error {
		switch {
		case text == "":
			return errors.New("want the name of a file")
		case *path != "":
			return errors.New("the flag takes one file, and has been given another")
		}
		*path = text
		return nil
	}
}

// SetSeconds is the setter of a flag that [ParseSeconds] reads.
func SetSeconds(d *time.Duration) func(string) error {
	return func(text string) (err error) {
		*d, err = ParseSeconds(text)
		return err
	}
}

// ParseSeconds reads a number of seconds, as curl does, or a time with its unit.
func ParseSeconds(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	if strings.Trim(text, "0123456789.") == "" {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New("want seconds, as in 2.5, or a time with a unit, as in 500ms")
	}
	return d, nil
}

// ParseBackoff reads "first[,longest]" as waits that double.
func ParseBackoff(text string, defaultLongest time.Duration, jitter float64) (rebound.Backoff, error) {
	firstText, longestText, capped := strings.Cut(text, ",")
	first, err := ParseSeconds(firstText)
	longest := max(first, defaultLongest)
	if capped && err == nil {
		longest, err = ParseSeconds(longestText)
	}
	if err == nil && longest < first {
		err = errors.New("the longest wait is shorter than the first")
	}
	return rebound.Exponential(first, 2).Cap(longest).Jitter(jitter), err
}
