package config_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound/config"
)

func TestASizeWithACommaOrPastInt64IsRefused(t *testing.T) {
	size, err := config.ParseSize("1.5 MB")
	assert.NoError(t, err)
	assert.EqualValues(t, 1_500_000, size)
	for _, text := range []string{"", "1,5MB", "-1", "9EiB", "big"} {
		_, err := config.ParseSize(text)
		assert.Error(t, err, text)
	}
}
