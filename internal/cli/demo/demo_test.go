package demo

import (
	"context"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/cli/exit"
)

func TestMain(m *testing.M) { clitest.Main(m, NewCommand) }

func TestTheDemoShowsWhatEachClientGot(t *testing.T) {
	t.Parallel()
	got := clitest.NewChild(t, "demo").Finish(t)
	require.Equal(t, 0, got.Code, got.Stderr)
	for _, pair := range [][2]string{
		{`503 Service Unavailable; the server got 1 request`, `200 OK; the server got 3 requests`},
		{`429 Too Many Requests after .*`, `200 OK after [1-9].*`},
		{`503 Service Unavailable; nothing was stored`, `201 Created; 4.0 MiB stored, SHA-256 correct`},
		{`connection error; the server got 1 request`, `connection error; the server got 1 request`},
		{`3.0 MiB arrived, SHA-256 wrong.*`, `16 MiB arrived, SHA-256 correct; the server got 6 requests`},
		{`\d+ of 200 succeeded.*`, `200 of 200 succeeded.*`},
		{`\d+ of 400 succeeded.*`, `(39\d|400) of 400 succeeded.*`},
	} {
		assert.Regexp(t, "  net/http  "+pair[0]+"\n  rebound   "+pair[1]+"\n", got.Stdout)
	}
	outage := regexp.MustCompile(`rebound   0 of 1000 succeeded; the server got (\S+) requests`).FindStringSubmatch(got.Stdout)
	require.NotNil(t, outage, got.Stdout)
	load, err := strconv.ParseFloat(outage[1], 64)
	require.NoError(t, err)
	assert.Less(t, load, 2.0)
}

func TestAnInterruptedDemoReportsNoResults(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	got := clitest.RunWith(ctx, nil, "demo")
	assert.Equal(t, exit.Interrupted, got.Code)
	assert.NotContains(t, got.Stdout, "net/http ")
}
