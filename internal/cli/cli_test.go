package cli

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound/internal/cli/exit"
)

func TestErrorsArePrintedLineByLineWithoutSecrets(t *testing.T) {
	var out strings.Builder
	printError(&out, errors.Join(errors.New("rebound: get http://me:pw@host/a?token=x failed"), errors.New("bell\a")))
	assert.Equal(t, "rebound: get http://host/a failed\nrebound: bell\\a\n", out.String())
}

func TestAMistakenCommandLineExitsWith2(t *testing.T) {
	var stdout, stderr strings.Builder
	assert.Equal(t, exit.Usage, Run(t.Context(), []string{"--no-such-flag"}, nil, &stdout, &stderr))
	assert.Empty(t, stdout.String())
	assert.Equal(t, "rebound: unknown flag: --no-such-flag\nRun 'rebound --help' for usage.\n", stderr.String())
}
