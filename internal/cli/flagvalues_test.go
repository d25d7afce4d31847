package cli

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTimesAreSecondsOrHaveAUnit(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "2": 2 * time.Second, "2.5": 2500 * time.Millisecond, ".25": 250 * time.Millisecond, "1m30s": 90 * time.Second,
	} {
		got, err := ParseSeconds(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", ".", "-1", "-1s", "NaN", "1.2.3", "99999999999999999999"} {
		_, err := ParseSeconds(text)
		assert.Error(t, err, text)
	}
}
