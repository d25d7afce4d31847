package field_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound/internal/field"
)

func TestEveryFieldInAJoinedErrorCanBeRenamed(t *testing.T) {
	err := fmt.Errorf("guard: %w", errors.Join(
		field.Share("Rate", 2),
		field.UpTo("Fine", 1, 2),
		field.Errorf("Mode", "is %q, which needs %s", "Burst", field.Name("Burst")),
	))
	assert.ErrorContains(t, err, `Mode is "Burst", which needs Burst`)

	var texts []string
	for _, e := range field.Errors(err) {
		texts = append(texts, e.Renamed(strings.ToLower))
	}
	assert.Equal(t, []string{
		"rate is 2, and must be a share from 0 to 1, such as 0.5 for 50%",
		`mode is "Burst", which needs burst`,
	}, texts)
}
