package config

import (
	"errors"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

// ParseSize reads a size as a file writes it: a number of bytes, which may have a
// unit such as KiB or MB. It lets a flag accept and refuse the same text.
func ParseSize(text string) (int64, error) {
	// ParseBytes drops commas, and would take 1,5 MB for 15 MB.
	n, err := humanize.ParseBytes(text)
	if err != nil || strings.Contains(text, ",") || n > math.MaxInt64 {
		return 0, errors.New("want a size, as in 4096 or 16MiB")
	}
	return int64(n), nil
}
