package proxy

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/proxypool"
	"github.com/rebound/rebound/internal/testenv"
)

// A contender is a proxy in a process of its own. Each serves loopback alone, keeps up to
// 256 idle connections to the upstream, asks it for no compression, and logs to a file.
type contender struct {
	name, addr string
	pid        int
	logs       bool // a line for each request
}

func startContender(t *testing.T, c contender, process *clitest.Child) contender {
	t.Helper()
	startQuietly(t, process, c.addr)
	c.pid = process.Process.Pid
	return c
}

func startRebound(t *testing.T, name, binary, upstream string, logs bool, more ...string) contender {
	c := contender{name: name, addr: testenv.FreeAddr(t), logs: logs}
	file := clitest.TempFile(t, "c.yaml", "routes: [{endpoints: 'http://"+upstream+"'}]")
	args := []string{"proxy", "--config", file, "--listen", c.addr, fmt.Sprint("--access-log=", logs)}
	return startContender(t, c, clitest.NewProcess(t, binary, append(args, more...)...))
}

func startCaddy(t *testing.T, upstream string, logs bool) contender {
	c := contender{name: "Caddy", addr: testenv.FreeAddr(t), logs: logs}
	file := clitest.TempFile(t, "Caddyfile", fmt.Sprintf(`{
	admin off
	auto_https off
	persist_config off
}
http://%s {
	bind 127.0.0.1
	%s
	reverse_proxy %s {
		transport http {
			keepalive_idle_conns_per_host 256
			compression off
		}
	}
}
`, c.addr, map[bool]string{true: "log"}[logs], upstream))
	process := clitest.NewProcess(t, testenv.Program(t, "caddy"), "run", "--config", file, "--adapter", "caddyfile")
	process.Env = []string{"HOME=" + t.TempDir()}
	return startContender(t, c, process)
}

// startTraefik leaves the API, the dashboard and metrics off, as they are by default.
func startTraefik(t *testing.T, upstream string, logs bool) contender {
	c := contender{name: "Traefik", addr: testenv.FreeAddr(t), logs: logs}
	routes := clitest.TempFile(t, "routes.yaml", fmt.Sprintf(`http:
  routers: {all: {rule: 'PathPrefix("/")', service: upstream}}
  services: {upstream: {loadBalancer: {servers: [{url: 'http://%s'}]}}}
`, upstream))
	args := []string{
		"--global.checkNewVersion=false", "--global.sendAnonymousUsage=false", "--entryPoints.web.address=" + c.addr,
		"--providers.file.filename=" + routes, "--providers.file.watch=false", "--serversTransport.maxIdleConnsPerHost=256",
	}
	if logs {
		args = append(args, "--accessLog.bufferingSize=100")
	}
	process := clitest.NewProcess(t, testenv.Program(t, "traefik"), args...)
	process.Dir = t.TempDir()
	process.Env = []string{"HOME=" + process.Dir}
	return startContender(t, c, process)
}

const nginxLimits = "keepalive_requests 100000000; client_max_body_size 0; client_body_buffer_size 1m;"

func startNginxProxy(t *testing.T, upstream string) contender {
	nginx := testenv.StartNginx(t, fmt.Sprintf("%s upstream u { server %s; keepalive 256; keepalive_requests 100000000; }", nginxLimits, upstream),
		`location / { proxy_pass http://u; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_max_temp_file_size 0;
		  proxy_set_header X-Forwarded-For $remote_addr; proxy_next_upstream error timeout http_502 http_503 http_504; }`)
	pid, err := os.ReadFile(nginx.Dir + "/nginx.pid")
	require.NoError(t, err)
	return contender{name: "nginx", addr: nginx.Addr, pid: int(numberIn(t, string(pid), `(\d+)`))}
}

// asBareProxy, which holds an address and an upstream, makes the test binary a ReverseProxy
// with the gateway's connections, small buffers and heap floor, and none of its features.
const asBareProxy = "REBOUND_TEST_AS_BARE_PROXY"

func startBareProxy(t *testing.T, upstream string) contender {
	c, process := contender{name: "ReverseProxy", addr: testenv.FreeAddr(t)}, clitest.NewChild(t)
	process.Env = append(os.Environ(), fmt.Sprint(asBareProxy, "=", c.addr, " ", upstream))
	return startContender(t, c, process)
}

func init() {
	var addr, upstream string
	if n, _ := fmt.Sscan(os.Getenv(asBareProxy), &addr, &upstream); n != 2 {
		return
	}
	defer proxypool.RaiseHeapFloor()()
	target := &url.URL{Scheme: "http", Host: upstream}
	panic(http.ListenAndServe(addr, &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.SetXForwarded()
		},
		Transport:  proxypool.New(),
		BufferPool: new(proxypool.Buffers),
	}))
}
