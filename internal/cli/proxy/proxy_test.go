//go:build unix

package proxy

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/reboundtest"
)

func TestMain(m *testing.M) { clitest.Main(m, NewCommand) }

// A runningProxy is "rebound proxy" in a process of its own.
type runningProxy struct {
	*clitest.Child
	file, url string
}

func startProxy(t *testing.T, config string, args ...string) *runningProxy {
	t.Helper()
	p := &runningProxy{file: clitest.TempFile(t, "rebound.yaml", config)}
	p.Child = clitest.NewChild(t, append([]string{"proxy", "--config", p.file, "--listen", ":0"}, args...)...)
	require.NoError(t, p.Start())
	p.url = "http://" + p.awaitLog(t, `address\W+(127\.0\.0\.1:\d+)`)
	return p
}

// awaitLog returns the last group of the first match of pattern.
func (p *runningProxy) awaitLog(t *testing.T, pattern string) string {
	t.Helper()
	var match []string
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		match = regexp.MustCompile(pattern).FindStringSubmatch(p.StderrSoFar())
		assert.NotNil(t, match, "no %s in: %.2000s", pattern, p.StderrSoFar())
	}, clitest.Patience, 5*time.Millisecond)
	return match[len(match)-1]
}

func (p *runningProxy) reloadWith(t *testing.T, config string) {
	t.Helper()
	require.NoError(t, os.WriteFile(p.file, []byte(config), 0o600))
	require.NoError(t, p.Process.Signal(syscall.SIGHUP))
}

func statusAndBody(t *testing.T, url string) string {
	t.Helper()
	req, err := http.NewRequest("GET", url, nil)
	require.NoError(t, err)
	return answerTo(t, req)
}

func answerTo(t *testing.T, req *http.Request) string {
	t.Helper()
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return fmt.Sprint(resp.StatusCode, " ", strings.TrimSpace(string(body)))
}

func routeTo(t *testing.T, script ...reboundtest.Step) string {
	server := reboundtest.NewServer(script...)
	t.Cleanup(server.Close)
	return fmt.Sprintf("routes: [{name: api, endpoints: %q, breaker: on, backoff: {initial: 1ms}}]", server.URL)
}

func TestProxyReloadsOnHangupAndKeepsTheOldFileIfTheNewIsBad(t *testing.T) {
	p := startProxy(t, routeTo(t, reboundtest.Step{Body: "old"}))

	p.reloadWith(t, "routes: [{endpoint: x}]")
	p.awaitLog(t, `reload failed.*rebound.yaml:1: .*did you mean endpoints`)
	p.reloadWith(t, "")
	p.awaitLog(t, `reload failed.*no route has endpoints`)
	assert.Equal(t, "200 old", statusAndBody(t, p.url))

	p.reloadWith(t, routeTo(t, reboundtest.Step{Body: "new"}))
	p.awaitLog(t, "msg=reloaded")
	assert.Equal(t, "200 new", statusAndBody(t, p.url))
}

func TestProxyDrainsOnTermAndSaysSoOnItsAdminAddress(t *testing.T) {
	finish := make(chan struct{})
	slow := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_ = http.NewResponseController(w).Flush()
		select {
		case <-finish:
			fmt.Fprint(w, "finished")
		case <-req.Context().Done():
		}
	})
	p := startProxy(t, routeTo(t, reboundtest.Step{Handler: slow}), "--admin", "0", "--log-format", "json")
	health := "http://" + p.awaitLog(t, `"admin":"(.*?)"`) + "/healthz"
	assert.Equal(t, "200 ok", statusAndBody(t, health))
	resp, err := http.Get(p.url)
	require.NoError(t, err)
	defer resp.Body.Close()

	require.NoError(t, p.Process.Signal(syscall.SIGTERM))
	p.awaitLog(t, "draining")
	assert.Equal(t, "503 draining", statusAndBody(t, health))
	close(finish)

	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Equal(t, "finished", string(body))
	ended := p.Finish(t)
	assert.Equal(t, 0, ended.Code)
	assert.Contains(t, ended.Stderr, `"status":200`, "the log is written out before the exit")
}

func TestProxyServesMetricsOnlyOnItsAdminAddress(t *testing.T) {
	config := routeTo(t, reboundtest.Step{Status: 503}, reboundtest.Step{Body: "upstream"})
	p := startProxy(t, config, "--admin", "127.0.0.1:0", "--access-log=false")
	assert.Equal(t, "200 upstream", statusAndBody(t, p.url+"/metrics"))
	url := "http://" + p.awaitLog(t, `admin=(\S+)`) + "/metrics"
	p.reloadWith(t, config)
	p.awaitLog(t, "msg=reloaded")
	statusAndBody(t, p.url)

	metrics := statusAndBody(t, url)

	assert.Regexp(t, `rebound_retries_total{rebound_cause="503",rebound_route="api",.*} 1\n`, metrics)
	assert.Regexp(t, `rebound_attempts_total{.*rebound_cause="200".*} 2\n`, metrics)
	assert.Regexp(t, `rebound_endpoint_state{.*rebound_state="healthy".*} 1\n`, metrics)
	assert.Regexp(t, `rebound_breaker_state{.*rebound_state="closed".*} 1\n`, metrics)
	assert.NotContains(t, p.StderrSoFar(), "msg=request")
}

func TestProxyRefusesToStartOnAMistake(t *testing.T) {
	good := clitest.TempFile(t, "good.yaml", "routes: [{endpoints: 'http://a'}]")
	taken := reboundtest.NewServer()
	defer taken.Close()
	for want, args := range map[string][]string{
		"bad.yaml:1: rutes":         {"--config", clitest.TempFile(t, "bad.yaml", "rutes: []")},
		"no route has endpoints":    {"--config", clitest.TempFile(t, "empty.yaml", ""), "--listen", "0"},
		"--listen wants a port":     {"--config", good, "--listen", ""},
		"address already in use":    {"--config", good, "--listen", "0", "--admin", strings.TrimPrefix(taken.URL, "http://")},
		"--admin wants a port":      {"--config", good, "--admin", "10.0.0.1", "--check"},
		`not "localhost"`:           {"--config", good, "--listen", "localhost", "--check"},
		`not "127.0.0.1:80800"`:     {"--config", good, "--listen", "127.0.0.1:80800", "--check"},
		"--log-format must be text": {"--config", good, "--log-format", "xml"},
		`"lb.internal" is neither`:  {"--config", good, "--trusted-proxies", "10.0.0.0/8,lb.internal"},
		`"10.0.0.0/33" is neither`:  {"--config", good, "--trusted-proxies", "10.0.0.0/33"},
		"has a zone":                {"--config", good, "--trusted-proxies", "fe80::1%eth0"},
		"must be above zero":        {"--config", good, "--drain-timeout", "0"},
	} {
		got := clitest.Run(t, append([]string{"proxy"}, args...)...)
		assert.NotZero(t, got.Code)
		assert.Contains(t, got.Stderr, want)
	}
}

func TestProxyTrustsTheProxiesInAnyListOfItsFlag(t *testing.T) {
	echo := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, req.Header.Get("X-Forwarded-Proto")) })
	for list, want := range map[string]string{"10.0.0.0/8, [::1] 127.0.0.1,": "https", "::ffff:127.0.0.1": "https", "127.0.0.2": "http", "": "http"} {
		p := startProxy(t, routeTo(t, reboundtest.Step{Handler: echo}), "--trusted-proxies", list, "--trusted-proxies", "192.0.2.0/24")
		req, err := http.NewRequest("GET", p.url, nil)
		require.NoError(t, err)
		req.Header.Set("X-Forwarded-Proto", "https")

		assert.Equal(t, "200 "+want, answerTo(t, req), list)
	}
}

func TestProxyHidesARestartOfNginxFromCurl(t *testing.T) {
	const callers, batch = 8, 25
	curl := testenv.Program(t, "curl")
	replica := func() *testenv.Nginx {
		return testenv.StartNginx(t, `log_format ids '$request_method $uri';`, `access_log seen.log ids; location / { return 200; }`)
	}
	steady, restarted := replica(), replica()
	p := startProxy(t, fmt.Sprintf(`routes: [{endpoints: ["http://%s", "http://%s"], failover: {eject_for: 200ms}}]`, steady.Addr, restarted.Addr),
		"--access-log=false")

	var stop atomic.Bool
	var answers sync.Map // "METHOD /path" → status
	var answered atomic.Int64
	var load sync.WaitGroup
	defer load.Wait()
	defer stop.Store(true)
	for caller := range callers {
		method := []string{"GET", "PUT", "POST", "POST"}[caller%4]
		body := [][]string{nil, {"-d", "x"}, {"-d", "x"}, nil}[caller%4]
		load.Go(func() {
			for round := 0; !stop.Load(); round++ {
				urls := fmt.Sprintf("%s/%d-%d-[1-%d]", p.url, caller, round, batch)
				got := clitest.NewProcess(t, curl, append(body, "-q", "-s", "--noproxy", "*", "-X", method, "-o", os.DevNull, "-w", "%{url} %{http_code}\n", urls)...).Finish(t)
				assert.Equal(t, batch, strings.Count(got.Stdout, "\n"))
				for line := range strings.Lines(got.Stdout) {
					url, status, _ := strings.Cut(strings.TrimSpace(line), " ")
					answers.Store(method+" "+strings.TrimPrefix(url, p.url), status)
					answered.Add(1)
				}
			}
		})
	}
	keepGoing := func() {
		target := answered.Load() + testenv.Size[int64](300, 1000)
		require.Eventually(t, func() bool { return answered.Load() >= target }, clitest.Patience, 5*time.Millisecond)
	}
	keepGoing()
	restarted.Kill()
	p.awaitLog(t, "state=ejected")
	keepGoing()
	restarted.Start()
	p.awaitLog(t, "state=healthy")
	keepGoing()
	stop.Store(true)
	load.Wait()

	deliveries := map[string]int{}
	for _, n := range []*testenv.Nginx{steady, restarted} {
		seen, err := os.ReadFile(filepath.Join(n.Dir, "seen.log"))
		require.NoError(t, err)
		for lines := bufio.NewScanner(strings.NewReader(string(seen))); lines.Scan(); {
			deliveries[lines.Text()]++
		}
	}
	var idempotent, failed, posts, postsFailed, doubled int
	for key, status := range answers.Range {
		request := key.(string)
		if !strings.HasPrefix(request, "POST") {
			if idempotent++; status != "200" {
				failed++
			}
			continue
		}
		if posts++; status != "200" {
			postsFailed++
		}
		if deliveries[request] > 1 {
			doubled++
		}
	}
	t.Logf("%d of %d GETs and PUTs failed; of %d POSTs, %d were doubled and %d got an error", failed, idempotent, posts, doubled, postsFailed)
	assert.Greater(t, len(deliveries), idempotent)
	assert.Zero(t, failed)
	assert.Zero(t, doubled)
	for _, retry := range regexp.MustCompile(`msg=retrying method=POST.*`).FindAllString(p.StderrSoFar(), -1) {
		assert.NotContains(t, retry, "maybe_applied", "only a POST that was never sent moves on")
	}
}
