package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound/internal/cli/clitest"
)

func TestNoArgumentsListEverySubcommand(t *testing.T) {
	got := clitest.NewProcess(t, clitest.Build(t)).Finish(t)
	assert.Zero(t, got.Code)
	assert.Regexp(t, `(?s)safe to repeat.*\n  demo .*\n  explain .*\n  fetch .*\n  proxy .*\n  queue `, got.Stdout)
}
