// Package testenv gives tests the outside programs that they run.
package testenv

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Missing skips a test for the lack of what. Where REBOUND_TEST_ALL is set, as
// it is in CI, the test fails instead.
func Missing(tb testing.TB, what string) {
	tb.Helper()
	if os.Getenv("REBOUND_TEST_ALL") != "" {
		tb.Fatalf("needs %s", what)
	}
	tb.Skipf("needs %s", what)
}

// Program returns the path of an installed program.
func Program(tb testing.TB, name string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(tb, name+" on the PATH")
	}
	return path
}

// Long skips a test that takes minutes or gigabytes, unless REBOUND_TEST_LONG is set.
func Long(tb testing.TB) {
	tb.Helper()
	if os.Getenv("REBOUND_TEST_LONG") == "" {
		tb.Skip("set REBOUND_TEST_LONG=1 to run this test")
	}
}

// Scale returns long if REBOUND_TEST_LONG is set, and else usual.
func Scale(usual, long int) int {
	if os.Getenv("REBOUND_TEST_LONG") != "" {
		return long
	}
	return usual
}

// FreeAddr returns a loopback address on which nothing listens.
func FreeAddr(tb testing.TB) string {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	require.NoError(tb, listener.Close())
	return listener.Addr().String()
}

// Nginx is an nginx server in one process, which ends with its test.
type Nginx struct {
	Addr string
	Dir  string // relative paths in its configuration start here

	tb  testing.TB
	cmd *exec.Cmd
}

// StartNginx starts nginx on loopback. inHTTP and inServer are directives for
// its http block and its one server block.
func StartNginx(tb testing.TB, inHTTP, inServer string) *Nginx {
	tb.Helper()
	Program(tb, "nginx")
	n := &Nginx{Addr: FreeAddr(tb), Dir: tb.TempDir(), tb: tb}
	conf := fmt.Sprintf(`daemon off; master_process off; pid nginx.pid; error_log error.log;
events { worker_connections 4096; }
http {
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  %s
  server { listen %s; %s }
}`, inHTTP, n.Addr, inServer)
	require.NoError(tb, os.WriteFile(filepath.Join(n.Dir, "nginx.conf"), []byte(conf), 0o600))
	tb.Cleanup(n.Kill)
	n.Start()
	return n
}

// Start runs the server, again after Kill, and returns once it listens.
func (n *Nginx) Start() {
	n.tb.Helper()
	n.cmd = exec.Command("nginx", "-p", n.Dir, "-c", "nginx.conf", "-e", "error.log")
	n.cmd.Stderr = os.Stderr
	require.NoError(n.tb, n.cmd.Start())
	require.Eventually(n.tb, func() bool {
		conn, err := net.Dial("tcp", n.Addr)
		return err == nil && conn.Close() == nil
	}, 20*time.Second, 5*time.Millisecond, "nginx did not start")
}

// Kill ends the server at once, in the middle of whatever it is doing.
func (n *Nginx) Kill() {
	if n.cmd != nil && n.cmd.Process != nil {
		_ = n.cmd.Process.Signal(syscall.SIGKILL)
		_ = n.cmd.Wait()
		n.cmd = nil
	}
}
