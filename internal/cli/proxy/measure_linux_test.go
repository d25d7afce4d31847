package proxy

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/proxypool"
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
		return err == nil && resp.Body.Close() == nil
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

// asBareProxy makes the test binary the proxy that the gateway is measured against.
// It holds an address, an upstream, and whether to share the gateway's buffer pool
// and heap floor as well as its connection pool.
const asBareProxy = "REBOUND_TEST_AS_BARE_PROXY"

func init() {
	var addr, upstream string
	var tuned bool
	if n, _ := fmt.Sscan(os.Getenv(asBareProxy), &addr, &upstream, &tuned); n != 3 {
		return
	}
	var buffers httputil.BufferPool
	if tuned {
		buffers = proxypool.Buffers
		defer proxypool.RaiseHeapFloor()()
	}
	target := &url.URL{Scheme: "http", Host: upstream}
	panic(http.ListenAndServe(addr, &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.SetXForwarded()
		},
		Transport:  proxypool.New(),
		BufferPool: buffers,
	}))
}

func TestProxyThroughput(t *testing.T) {
	testenv.Long(t)
	const rounds = 21
	wrk, binary := testenv.Program(t, "wrk"), clitest.Build(t)
	const keepAlive = "keepalive_requests 100000000;"
	upstream := testenv.StartNginx(t, keepAlive, `location / { return 200 "hello, world\n"; }`)
	nginx := testenv.StartNginx(t, fmt.Sprintf("%s upstream u { server %s; keepalive 256; %[1]s }", keepAlive, upstream.Addr),
		`location / { proxy_pass http://u; proxy_http_version 1.1; proxy_set_header Connection "";
		  proxy_set_header X-Forwarded-For $remote_addr; proxy_next_upstream error timeout http_502 http_503 http_504; }`)
	bare := func(tuned bool) string {
		addr, c := testenv.FreeAddr(t), clitest.NewChild(t)
		c.Env = append(os.Environ(), fmt.Sprint(asBareProxy, "=", addr, " ", upstream.Addr, " ", tuned))
		startQuietly(t, c, addr)
		return addr
	}
	file := clitest.TempFile(t, "c.yaml", "routes: [{endpoints: 'http://"+upstream.Addr+"'}]")
	gateway := func(args ...string) string {
		addr := testenv.FreeAddr(t)
		startQuietly(t, clitest.NewProcess(t, binary, append([]string{"proxy", "--config", file, "--listen", addr}, args...)...), addr)
		return addr
	}
	names := []string{"bare ReverseProxy", "tuned ReverseProxy", "rebound, no access log", "rebound, access log", "rebound, log and metrics", "nginx"}
	addrs := []string{bare(false), bare(true), gateway("--access-log=false"), gateway(), gateway("--admin", "0"), nginx.Addr}

	// Short turns, and ratios within a round, keep a machine's moods out of it.
	rates := make([][rounds]float64, len(addrs))
	for round := range rounds {
		for turn := range addrs {
			i := (turn + round) % len(addrs)
			out := clitest.NewProcess(t, wrk, "-t1", "-c64", "-d1s", "http://"+addrs[i]+"/").Finish(t).Stdout
			require.NotRegexp(t, "Non-2xx|Socket errors", out, names[i])
			rates[i][round] = numberIn(t, out, `Requests/sec:\s*([\d.]+)`)
		}
	}
	median := func(of func(round int) float64) float64 {
		values := make([]float64, rounds)
		for round := range values {
			values[round] = of(round)
		}
		slices.Sort(values)
		return values[rounds/2]
	}
	ratio := func(i, j int) float64 { return median(func(r int) float64 { return rates[i][r] / rates[j][r] }) }
	for i, name := range names {
		t.Logf("%-26s %6.0f requests/s  %.3f of bare  %.3f of tuned  %.3f of nginx",
			name, median(func(r int) float64 { return rates[i][r] }), ratio(i, 0), ratio(i, 1), ratio(i, len(names)-1))
	}
}
