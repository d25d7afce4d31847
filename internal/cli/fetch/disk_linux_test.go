package fetch

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/testenv"
)

// afterShell runs the command where a line of shell has changed its limits or its mounts,
// which no other process sees.
func afterShell(t *testing.T, line string, args ...string) clitest.Result {
	inner := clitest.NewChild(t, args...)
	shell := []string{"--map-root-user", "--mount", "sh", "-c", line + ` && exec "$@"`, "sh"}
	if clitest.NewProcess(t, testenv.Program(t, "unshare"), append(shell, "true")...).Finish(t).Code != 0 {
		testenv.Missing(t, "user namespaces")
	}
	c := clitest.NewProcess(t, "unshare", slices.Concat(shell, inner.Args)...)
	c.Env = inner.Env
	return c.Finish(t)
}

func TestAFileThatIsMountedAsInAContainerIsWritten(t *testing.T) {
	t.Parallel()
	outside, inside := clitest.TempFile(t, "file", "old, and longer"), clitest.TempFile(t, "file", "")
	mount := "mount --bind '" + outside + "' '" + inside + "'"
	assert.Equal(t, exit.Partial, afterShell(t, mount, quickFetch("-o", inside, scripted(t, stepCut).URL)...).Code)
	assertOnly(t, outside, "old, and longer")

	assert.Equal(t, clitest.Result{}, afterShell(t, mount, "fetch", "-C-", "-o", inside, scripted(t, tagged("new", `"a"`)).URL))
	assertOnly(t, outside, "new")
	assertOnly(t, inside, "")
}

func TestAFailedWriteNamesTheFileAndCanBeResumed(t *testing.T) {
	t.Parallel()
	path, server := clitest.TempFile(t, "file", "old"), scripted(t, tagged(contentA, `"a"`))
	got := afterShell(t, "ulimit -f 20", "fetch", "-C-", "-o", path, server.URL)
	assert.Equal(t, exit.Write, got.Code)
	assert.Contains(t, got.Stderr, "cannot write "+path+": file too large")
	assert.Equal(t, "old", filesIn(t, filepath.Dir(path))["file"])

	assert.Zero(t, clitest.Run(t, "fetch", "-C-", "-o", path, server.URL).Code)
	assertOnly(t, path, contentA)
}
