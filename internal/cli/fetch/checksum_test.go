package fetch

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/reboundtest"
)

func TestADigestIsReadAsPeopleWriteIt(t *testing.T) {
	server, sum := scripted(t, stepOK), digest("hello")
	for _, text := range []string{sum, strings.ToUpper(sum), "sha256:" + sum, "SHA256=" + sum, "\ufeff " + sum + "\r\n", sum + " *a file.tgz\n"} {
		assert.Equal(t, clitest.Result{Stdout: "hello"}, clitest.Run(t, "fetch", "--sha256", text, server.URL), text)
	}
	for _, text := range []string{"", sum[1:], sum + "0", "sha512:" + sum, sum + "  a\n" + sum + "  b"} {
		assert.Equal(t, exit.Usage, clitest.Run(t, "fetch", "--sha256", text, server.URL).Code, text)
	}
}

func TestOnlyTheBodyThatMatchesIsWritten(t *testing.T) {
	for _, c := range []struct {
		step reboundtest.Step
		code int
	}{
		{reboundtest.Step{Body: "jello"}, exit.Checksum}, {reboundtest.Step{}, exit.Checksum}, {stepCut, exit.Partial},
		{reboundtest.Step{Status: http.StatusNotFound, Body: "hello"}, exit.Status}, {redirectTo(http.StatusFound, "/"), exit.Status},
	} {
		old := clitest.TempFile(t, "file", "old")
		for _, output := range []string{"-", old, old + ".new"} {
			got := clitest.Run(t, quickFetch("--sha256", digest("hello"), "-o", output, scripted(t, c.step).URL)...)
			assert.Equal(t, c.code, got.Code, got.Stderr)
			assert.Empty(t, got.Stdout)
			assertOnly(t, old, "old")
		}
	}
}

func TestABodyTooLargeForMemoryIsHeldForStdout(t *testing.T) {
	content := strings.Repeat(contentA, 180)
	got := clitest.Run(t, "fetch", "--sha256", digest(content), scripted(t, serving(content)).URL)
	assert.Equal(t, digest(content), digest(got.Stdout), got.Stderr)
}

func TestAResumedPartThatDoesNotMatchIsRemoved(t *testing.T) {
	server := scripted(t, cutShort(tagged(contentA, `"a"`)), tagged(contentA, `"a"`))
	path := leavePart(t, server.URL)
	got := clitest.Run(t, "fetch", "-C-", "--sha256", digest(contentB), "-o", path, server.URL)
	assert.Equal(t, exit.Checksum, got.Code)
	assert.Contains(t, got.Stderr, "is "+digest(contentA)+", not "+digest(contentB))
	assert.Empty(t, filesIn(t, filepath.Dir(path)))
}
