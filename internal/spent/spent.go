// Package spent lets a server's handler learn that a call made for it has spent its retries.
package spent

import (
	"context"
	"sync/atomic"
)

type key struct{}

// A Flag is a context that calls can mark.
type Flag struct {
	context.Context
	marked atomic.Bool
}

// Value finds the flag.
func (f *Flag) Value(k any) any {
	if _, ok := k.(key); ok {
		return f
	}
	return f.Context.Value(k)
}

// Marked reports whether Mark was called with a context that comes from f.
func (f *Flag) Marked() bool { return f.marked.Load() }

// Mark marks every flag that ctx comes from.
func Mark(ctx context.Context) {
	if f, ok := ctx.Value(key{}).(*Flag); ok {
		f.marked.Store(true)
		Mark(f.Context)
	}
}
