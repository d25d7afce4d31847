//go:build !unix

package queue

import "math"

func fileLimit() int { return math.MaxInt32 }
