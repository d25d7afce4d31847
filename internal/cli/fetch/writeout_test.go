package fetch

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/reboundtest"
)

func TestTheTimesOfATransferComeInOrder(t *testing.T) {
	server := reboundtest.NewHTTP2Server(reboundtest.Step{Delay: 50 * time.Millisecond, Body: "hello"})
	defer server.Close()
	got := clitest.Run(t, "fetch", "-ko", os.DevNull, "-w", "%{time_connect} %{time_appconnect} %{time_pretransfer} %{time_starttransfer} %{time_total}", server.URL)
	times := make([]float64, 5)
	_, err := fmt.Sscan(got.Stdout, &times[0], &times[1], &times[2], &times[3], &times[4])
	require.NoError(t, err)
	assert.Positive(t, times[0])
	assert.True(t, slices.IsSorted(times), times)
	assert.GreaterOrEqual(t, times[3]-times[2], 0.05)
}

func TestWriteOutGivesJSONOfTheLastAttempt(t *testing.T) {
	type fields struct {
		Status  int    `json:"http_code"`
		Size    int    `json:"size_download"`
		Retries int    `json:"num_retries"`
		Code    int    `json:"exitcode"`
		Message string `json:"errormsg"`
	}
	for want, server := range map[fields]*reboundtest.Server{
		{Status: 200, Size: 5, Retries: 2}:                                           scripted(t, stepBusy, resumable(stepCut), resumable(stepOK)),
		{Code: exit.Timeout, Message: "timed out: the 1s of --max-time have passed"}: scripted(t, stepHang),
	} {
		limit := "0"
		if want.Code == exit.Timeout {
			limit = "1"
		}
		var got fields
		require.NoError(t, json.Unmarshal([]byte(clitest.Run(t, quickFetch("-m", limit, "-o", os.DevNull, "-w", "%{json}", server.URL)...).Stdout), &got))
		assert.Equal(t, want, got)
	}
	got := clitest.Run(t, "fetch", "-w", "%{header_json}", scripted(t, reboundtest.Step{Header: http.Header{"X-A": {`"<`, "%{url}"}}}).URL)
	assert.Contains(t, got.Stdout, `"x-a":["\"<","%{url}"]`)
}

func FuzzAFormatWithNoDirectiveIsPrintedAsItIs(f *testing.F) {
	for _, seed := range []string{"a", "%", "%{", "%{url}", `\n%%`, "%header{}", "%{stderr}%{json}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var out strings.Builder
		require.NoError(t, format(text).print(report{}, streams{&out, io.Discard}))
		if !strings.ContainsAny(text, `%\`) {
			assert.Equal(t, text, out.String())
		}
	})
}

func FuzzARemoteNameStaysInItsDirectory(f *testing.F) {
	for _, seed := range []string{"a.test/b", "http://a.test/..", `a.test/..\..\b`, "a.test/%2e%2e%2fb?c/d", "a.test/-"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, rawURL string) {
		if name, err := remoteName(rawURL); err == nil {
			assert.NotRegexp(t, `[/\\]|^\.*$`, strings.TrimPrefix(name, "./"))
		}
	})
}
