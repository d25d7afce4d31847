//go:build unix

package dial

import (
	"math"
	"syscall"
)

// FileLimit returns how many files and sockets this process may have open.
func FileLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
