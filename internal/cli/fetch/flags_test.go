package fetch

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/cli/request"
)

func TestBadInputIsNamedAndNothingIsSent(t *testing.T) {
	server := scripted(t)
	huge := clitest.TempFile(t, "huge", "")
	require.NoError(t, os.Truncate(huge, request.MaxData+1))
	for _, c := range []struct {
		args []string
		code int
		says string
	}{
		{[]string{"-H", "Bearer hush"}, exit.Usage, "-H number 1: a header is written 'Name: value'"},
		{[]string{"-H", "X-A: hush\r\nX-B: 2"}, exit.Usage, "the value of X-A has a control character"},
		{[]string{"-H", "@" + clitest.TempFile(t, "h", "A: 1\nhush\n")}, exit.Usage, "line 2"},
		{[]string{"-H", "Host:"}, exit.Usage, "Host must name a host"},
		{[]string{"-H", "Content-Length: 2", "-d", "abc"}, exit.Usage, "Content-Length is 2, but the body has 3 bytes"},
		{[]string{"-H", "Transfer-Encoding: gzip"}, exit.Usage, "chunked"},
		{[]string{"-X", "GET /"}, exit.Usage, "is not a method"},
		{[]string{"-u", "hush"}, exit.Usage, "-u needs user:password"},
		{[]string{"-d", "@-", "-H", "@-"}, exit.Usage, "only one flag can read stdin"},
		{[]string{"-d", "@missing"}, exit.Read, "missing"},
		{[]string{"-H", "@missing"}, exit.Read, "missing"},
		{[]string{"-d", "@" + huge}, exit.Read, "over the 1.0 GiB"},
		{[]string{"-H", "@" + huge}, exit.Read, "over the 1.0 MiB"},
		{[]string{"-T", t.TempDir()}, exit.Read, "it is a directory"},
		{[]string{"-o", ""}, exit.Usage, "want the name of a file"},
		{[]string{"-o", t.TempDir()}, exit.Write, "cannot write"},
		{[]string{"-d", "a", "-o", t.TempDir() + "/no/dir"}, exit.Write, "/no/dir"},
		{[]string{"-m", "1,5"}, exit.Usage, "want seconds"},
		{[]string{"--retry-status", "50x0"}, exit.Usage, "--retry-status"},
		{[]string{"--retry-status", ""}, exit.Usage, "the word none"},
		{[]string{"--backoff", "2,1"}, exit.Usage, "shorter than the first"},
		{[]string{"--allow-method", "PO/ST"}, exit.Usage, "want each method"},
		{[]string{"--body-buffer", "lots"}, exit.Usage, "want a size"},
		{[]string{"-s", "--config", clitest.TempFile(t, "c.yaml", "defaults: {max_atempts: 1}")}, exit.Usage, "c.yaml:1: defaults.max_atempts"},
		{[]string{"--config", ""}, exit.Usage, "--config"},
		{[]string{"-C", "100"}, exit.Usage, "want -"},
		{[]string{"-O", "-o", "file"}, exit.Usage, "-o or -O"},
		{[]string{"-i", "--sha256", digest("")}, exit.Usage, "use -D"},
		{[]string{"-w", "%{http_cod}"}, exit.Usage, "no variable %{http_cod}"},
		{[]string{"-w", "@-", "-d", "@-"}, exit.Usage, "only one flag can read stdin"},
		{[]string{"-D", t.TempDir()}, exit.Write, "cannot write"},
		{[]string{"-x", "http://me:hush%@127.0.0.1"}, exit.ResolveProxy, "percent-encoded"},
		{[]string{"-x", "socks4://me:hush@127.0.0.1"}, exit.Connect, "not socks4"},
		{[]string{"--cert", "client.p12:hush"}, exit.ClientCertificate, "no :password"},
		{[]string{"--key", "client.key"}, exit.Usage, "--key needs --cert"},
		{[]string{"--proto", "-htp"}, exit.Usage, "want protocols"},
		{[]string{"--resolve", "a.test:65536:127.0.0.1"}, exit.Option, "want host:port:address"},
		{[]string{"-G", "-d", "a=hush\n"}, exit.URL, "use --data-urlencode"},
		{[]string{"--url", server.URL}, exit.Usage, "one URL"},
		{[]string{"second-url"}, exit.Usage, "one URL"},
	} {
		got := clitest.Run(t, quickFetch(append(c.args, server.URL)...)...)
		assert.Equal(t, c.code, got.Code, c.args)
		assert.Contains(t, got.Stderr, c.says)
		assert.NotContains(t, got.Stderr, "hush")
	}
	assert.Empty(t, server.Requests())
}

func TestAMalformedURLIsNotQuoted(t *testing.T) {
	for _, target := range []string{"http://me:hush/x@127.0.0.1/", "http://me:hush%zz@127.0.0.1/", "127.0.0.1:x/?token=hush"} {
		got := clitest.Run(t, "fetch", target)
		assert.Equal(t, exit.URL, got.Code, target)
		assert.NotContains(t, got.Stderr, "hush")
	}
}

func TestAHeaderFileIsReadAsEditorsSaveIt(t *testing.T) {
	for name, content := range map[string]string{
		"UTF-8 with a BOM": "\ufeffa: 1\r\n", "UTF-16": "\xff\xfeA\x00:\x001\x00\r\x00\n\x00", "spaces": "\n  A :\t1  ",
	} {
		server := scripted(t)
		require.Equal(t, 0, clitest.Run(t, "fetch", "-H", "@"+clitest.TempFile(t, "headers", content), server.URL).Code, name)
		assert.Equal(t, []string{"1"}, server.Requests()[0].Header["A"], name)
	}
}

func TestAnEscapedSlashSurvivesBesideACharacterThatNeedsEscaping(t *testing.T) {
	server := scripted(t)
	clitest.Run(t, "fetch", server.URL+"/group%2Fproject/é|")
	assert.Equal(t, "/group%2Fproject/%C3%A9%7C", server.Requests()[0].URI)
}

func TestAFlagThatWouldBeMisreadOrIgnoredIsRefused(t *testing.T) {
	server, file := scripted(t), clitest.TempFile(t, "empty", "")
	for _, args := range [][]string{
		{"-T", file, "-T", file}, {"-o", file, "-o", file}, {"--config", file, "--config", file},
		{"--buffer-response", "1,5MB"}, {"--allow-method", "all"}, {"--allow-method", ""},
	} {
		assert.Equal(t, exit.Usage, clitest.Run(t, append([]string{"fetch", server.URL}, args...)...).Code, args)
	}
	assert.Empty(t, server.Requests())
}

func TestAStreamDeclaredEmptyMustBeEmpty(t *testing.T) {
	server := scripted(t)
	args := []string{"fetch", "-T", "-", "-H", "Content-Length: 0", server.URL}
	assert.Equal(t, exit.Read, clitest.RunWith(t.Context(), strings.NewReader("data"), args...).Code)
	assert.Empty(t, server.Requests())
	assert.Equal(t, 0, clitest.Run(t, args...).Code)
}
