//go:build unix

package sqlite_test

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPathIsTakenLiterallyAndAllItsFilesArePrivate(t *testing.T) {
	for _, name := range []string{"a?mode=memory", "b#c", "100%25 sure", ":memory:", "file:d", "é", "touched"} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			if name == "touched" {
				write(t, name, nil)
			}
			require.NoError(t, open(t, name).Add(t.Context(), entry("a", "h")))

			files, err := os.ReadDir(".")
			require.NoError(t, err)
			modes := map[string]os.FileMode{}
			for _, f := range files {
				info, err := f.Info()
				require.NoError(t, err)
				modes[f.Name()] = info.Mode()
			}
			assert.Equal(t, map[string]os.FileMode{name: 0o600, name + "-wal": 0o600, name + "-shm": 0o600, name + "-spare": 0o600}, modes)
		})
	}
}

// A limit on the size of files fails writes as a spent quota does. It binds a whole
// process, so the test runs itself in another.
func TestAFailedWriteFailsAddAndLosesNothing(t *testing.T) {
	const inChild = "REBOUND_TEST_FULL_DISK"
	if os.Getenv(inChild) == "" {
		t.Parallel()
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), inChild+"=1")
		out, err := child.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return
	}
	path := newPath(t)
	store := open(t, path)
	var roomy syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &roomy))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 200_000, Max: roomy.Max}))
	var accepted []string
	for i := range 900 {
		if id := fmt.Sprint(i); store.Add(t.Context(), entry(id, "h")) == nil {
			accepted = append(accepted, id)
		}
	}
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &roomy))
	require.NotEmpty(t, accepted)
	require.Less(t, len(accepted), 900)
	require.NoError(t, store.Add(t.Context(), entry("once there is room", "h")))

	var stored []string
	for _, e := range list(t, open(t, path)) {
		stored = append(stored, e.ID)
	}
	assert.Equal(t, append(accepted, "once there is room"), stored)
}
