//go:build !unix

package dial

import "math"

// FileLimit is far above any use, since this system has no such limit.
func FileLimit() int { return math.MaxInt32 }
