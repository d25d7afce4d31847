//go:build unix

package proxy

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/testcert"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/reboundtest"
)

// exchange sends text as it is, and returns the body of the answer.
func (p *runningProxy) exchange(t *testing.T, text string) string {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(p.url, "http://"))
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	fmt.Fprint(conn, text)
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return string(body)
}

func TestProxyGivesARouteItsSecretsWhateverAClientSends(t *testing.T) {
	t.Setenv("TOKEN", "hunter2")
	for _, http2 := range []bool{false, true} {
		ca := testcert.NewCA(t)
		cert, key := ca.Issue("gateway")
		server := ca.Serve("orders.test", http2, func(w http.ResponseWriter, req *http.Request) {
			_, _ = io.Copy(io.Discard, req.Body)
			if req.URL.Path == "/api/busy" {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			var values []string
			for _, fields := range []http.Header{req.Header, req.Trailer} {
				for _, name := range []string{"Authorization", "X-User", "X_user"} {
					values = append(values, fields[name]...)
				}
			}
			fmt.Fprintf(w, "%s %s %q", testcert.ClientOf(req), req.TLS.ServerName, values)
		})
		bystander := reboundtest.NewServer()
		defer bystander.Close()
		p := startProxy(t, fmt.Sprintf(`
defaults: {backoff: {initial: 0s}, max_attempts: 2}
routes:
  - match: {path_prefix: /api}
    endpoints: ["https://%s", %q]
    preserve_host: true
    headers: {Authorization: {env: TOKEN, prefix: "Bearer "}, X-User: null}
    tls: {ca: %q, cert: %q, server_name: orders.test}
  - endpoints: %q`, testenv.FreeAddr(t), server.URL, clitest.TempFile(t, "ca.pem", ca.PEM), clitest.TempFile(t, "c.pem", cert+key), bystander.URL),
			"--admin", "0")

		for _, rest := range []string{
			"\r\n",
			"Connection: Authorization\r\n\r\n",
			"Connection: Upgrade, authorization\r\nUpgrade: websocket\r\n\r\n",
			"authorization: mine\r\nAuthorization: mine\r\nX-User: root\r\nX_User: root\r\n\r\n",
			"Transfer-Encoding: chunked\r\nTrailer: X-User, X_User, Authorization\r\n\r\n1\r\nx\r\n0\r\nX-User: root\r\nX_User: root\r\nAuthorization: mine\r\n\r\n",
		} {
			assert.Equal(t, `gateway orders.test ["Bearer hunter2"]`, p.exchange(t, "POST /api HTTP/1.1\r\nHost: other.test\r\n"+rest), rest)
		}
		assert.NotContains(t, p.exchange(t, "TRACE /api HTTP/1.1\r\nHost: a\r\n\r\n"), "hunter2", "its answer repeats the request")
		p.exchange(t, "GET /api/../out HTTP/1.1\r\nHost: a\r\n\r\n")
		assert.NotContains(t, fmt.Sprint(bystander.Requests()[0].Header), "hunter2")
		p.exchange(t, "GET /api/busy HTTP/1.1\r\nHost: a\r\n\r\n")
		p.awaitLog(t, "msg=request .*/api/busy")
		assert.NotContains(t, p.StderrSoFar()+p.metrics(t), "hunter2")
	}
}

func TestProxyCheckAgreesWithAStartAndTouchesNoNetwork(t *testing.T) {
	server := reboundtest.NewServer()
	defer server.Close()
	taken := strings.TrimPrefix(server.URL, "http://")
	run := func(file string, more ...string) clitest.Result {
		return clitest.Run(t, append([]string{"proxy", "--config", file, "--listen", taken, "--admin", taken}, more...)...)
	}

	good := clitest.TempFile(t, "good.yaml", "routes: [{endpoints: '"+server.URL+"', failover: {health_check: {path: /up}}}]")
	assert.Equal(t, clitest.Result{Stdout: good + " is ready to serve.\n"}, run(good, "--check"))
	assert.Empty(t, server.Requests())

	for text, want := range map[string]string{
		"": "no route has endpoints",
		"routes: [{endpoints: 'http://a', headers: {A: {env: NOT_SET_ANYWHERE}}}]": "NOT_SET_ANYWHERE is not set",
		"routes: [{endpoints: 'https://a', tls: {ca: bad.yaml}}]":                  "holds no PEM certificate",
	} {
		bad := clitest.TempFile(t, "bad.yaml", text)
		checked := run(bad, "--check")
		assert.Contains(t, checked.Stderr, want)
		assert.NotZero(t, checked.Code)
		assert.Equal(t, run(bad), checked)
	}
}
