// Package tag attaches a value to a response. It travels in the context of
// Response.Request, the one place that http.Client leaves alone, and stays there if
// middleware replaces that request with one derived from it.
package tag

import (
	"context"
	"net/http"
	"reflect"
)

type key[T any] struct{}

type tagged[T any] struct {
	context.Context
	resp  *http.Response
	value T
}

func (t *tagged[T]) Value(k any) any {
	if _, ok := k.(key[T]); ok {
		return t
	}
	return t.Context.Value(k)
}

// Attach sets resp.Request to a copy of req that carries value.
func Attach[T any](resp *http.Response, req *http.Request, value T) {
	resp.Request = req.WithContext(&tagged[T]{Context: req.Context(), resp: resp, value: value})
}

// Of returns the value attached to resp or to the response that it is a copy of, or nil.
// A later request that reuses the context gets another response, which has none.
func Of[T any](resp *http.Response) *T {
	if resp == nil || resp.Request == nil {
		return nil
	}
	t, ok := resp.Request.Context().Value(key[T]{}).(*tagged[T])
	if !ok || t.resp != resp && !isCopy(resp, t.resp) {
		return nil
	}
	return &t.value
}

func isCopy(a, b *http.Response) bool {
	return a.StatusCode == b.StatusCode && a.Header != nil &&
		reflect.ValueOf(a.Header).UnsafePointer() == reflect.ValueOf(b.Header).UnsafePointer()
}
