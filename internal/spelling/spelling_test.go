package spelling_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound/internal/spelling"
)

func TestWordsThatOnlyLookLikeMethodsAreRefused(t *testing.T) {
	methods, ok := spelling.Methods("post,Patch  m-search")
	assert.True(t, ok)
	assert.Equal(t, []string{"POST", "PATCH", "M-SEARCH"}, methods)
	for _, text := range []string{"", ",", "*", "all", "GET any", "true", "GET|POST", "!POST"} {
		_, ok := spelling.Methods(text)
		assert.False(t, ok, text)
	}
}
