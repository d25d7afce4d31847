package retryafter_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound/internal/retryafter"
)

// Allocations stand in for time: each item that is not a wait costs some.
func TestJunkCostsNoMoreAsItGrows(t *testing.T) {
	cost := func(values ...string) float64 {
		resp := &http.Response{StatusCode: 429, Header: http.Header{"Retry-After": values}}
		return testing.AllocsPerRun(1, func() { assert.Zero(t, retryafter.Wait(resp)) })
	}
	kibibyte := cost(strings.Repeat("x,", 500))
	assert.LessOrEqual(t, cost(strings.Repeat("x,", 1<<19)), kibibyte)
	assert.LessOrEqual(t, cost(slices.Repeat([]string{"x,x,x"}, 1<<17)...), 2*kibibyte)
}
