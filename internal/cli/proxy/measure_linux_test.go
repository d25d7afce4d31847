package proxy

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/reboundtest"
)

// startQuietly runs a server whose output nobody has to read, and waits for addr.
func startQuietly(t *testing.T, c *clitest.Child, addr string) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer func() { _ = log.Close() }()
	c.Stdout, c.Stderr = log, log
	require.NoError(t, c.Start())
	require.Eventually(t, func() bool {
		resp, err := http.Head("http://" + addr + "/ready")
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
	}, clitest.Patience, 10*time.Millisecond)
}

func numberIn(t *testing.T, text, pattern string) float64 {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	require.NotNil(t, match, text)
	n, err := strconv.ParseFloat(match[1], 64)
	require.NoError(t, err)
	return n
}

func TestProxyMovesAGibibyteEachWayInLittleMemory(t *testing.T) {
	testenv.Long(t)
	const size = 1 << 30
	content := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }
	digest := func(r io.Reader) [sha256.Size]byte {
		hash := sha256.New()
		_, err := io.Copy(hash, r)
		require.NoError(t, err)
		return [sha256.Size]byte(hash.Sum(nil))
	}
	want := digest(content())
	download := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, content()) })
	server := reboundtest.NewServer(reboundtest.Step{}, reboundtest.Step{}, reboundtest.Step{Status: 503}, reboundtest.Step{}, reboundtest.Step{Handler: download})
	defer server.Close()
	addr := testenv.FreeAddr(t)
	proxy := clitest.NewProcess(t, clitest.Build(t), "proxy", "--listen", addr, "--config", clitest.TempFile(t, "c.yaml", "routes: [{endpoints: '"+server.URL+"'}]"))
	startQuietly(t, proxy, addr)

	for _, method := range []string{"POST", "PUT", "GET"} { // the PUT is answered 503, and sent again
		var body io.Reader
		if method != "GET" {
			body = content()
		}
		req, err := http.NewRequest(method, "http://"+addr, body)
		require.NoError(t, err)
		began := time.Now()
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		require.Equal(t, 200, resp.StatusCode)
		got := digest(resp.Body)
		if seen := server.Requests(); method != "GET" {
			got = seen[len(seen)-1].SHA256
		}
		require.Equal(t, want, got, method)

		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", proxy.Process.Pid))
		require.NoError(t, err)
		peak := numberIn(t, string(status), `VmHWM:\s*(\d+) kB`) / 1024
		t.Logf("%-4s 1 GiB in %.1f s; peak resident memory so far %.1f MiB", method, time.Since(began).Seconds(), peak)
		assert.Less(t, peak, 64.0)
	}
}
