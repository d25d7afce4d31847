package testenv

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// RootModule is the path of the root module, with which every other starts.
const RootModule = "github.com/rebound/rebound"

// Run runs a program in dir, where it must succeed, and returns its output.
func Run(tb testing.TB, dir, program string, args ...string) string {
	tb.Helper()
	cmd := exec.CommandContext(tb.Context(), Program(tb, program), args...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	require.NoError(tb, err, "%s %v: %s", program, args, &stderr)
	return string(out)
}

var pin = regexp.MustCompile(`(?m)^(require|\s)\s*` + regexp.QuoteMeta(RootModule) + `\S* v.*\n`)

// PublishSource copies the checkout at source, as it is now, into a new repository,
// and returns its folder. The copy has no pins, since it lacks the history they name.
//
// For the rest of the test, the go command gets rebound's modules from that
// repository, and all others from this machine's module cache, which it leaves alone.
func PublishSource(tb testing.TB, source string) (repo string) {
	tb.Helper()
	source, err := filepath.Abs(source)
	require.NoError(tb, err)
	Run(tb, ".", "go", "list", "-deps", "./...") // fills the cache for the caller's module
	downloads := filepath.Join(strings.TrimSpace(Run(tb, ".", "go", "env", "GOMODCACHE")), "cache", "download")

	repo = tb.TempDir()
	for name, value := range map[string]string{
		"GOPROXY": "file://" + filepath.ToSlash(downloads), "GOSUMDB": "off", "GOPRIVATE": RootModule, "GONOPROXY": RootModule,
		"GOMODCACHE": tb.TempDir(), "GOWORK": "off", "GOFLAGS": "-modcacherw -buildvcs=false",
		"GIT_CONFIG_GLOBAL": os.DevNull, "GIT_ALLOW_PROTOCOL": "file", "GIT_CONFIG_COUNT": "1",
		"GIT_CONFIG_KEY_0": "url.file://" + filepath.ToSlash(repo) + ".insteadOf", "GIT_CONFIG_VALUE_0": "https://" + RootModule,
	} {
		tb.Setenv(name, value)
	}

	Run(tb, repo, "git", "init", "-q", "-b", "main")
	Run(tb, repo, "git", "--work-tree", source, "add", "--all")
	Run(tb, repo, "git", "checkout-index", "--all")
	for name := range strings.FieldsSeq(Run(tb, repo, "git", "ls-files", "*/go.mod")) {
		text, err := os.ReadFile(filepath.Join(repo, name))
		require.NoError(tb, err)
		require.NoError(tb, os.WriteFile(filepath.Join(repo, name), pin.ReplaceAll(text, nil), 0o600))
	}
	Commit(tb, repo)
	return repo
}

// Commit commits the changes in a repository from [PublishSource].
func Commit(tb testing.TB, repo string) {
	tb.Helper()
	Run(tb, repo, "git", "-c", "user.name=test", "-c", "user.email=test@example.test", "commit", "-qam", "Snapshot")
}
