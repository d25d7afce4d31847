// Package testenv gives tests their sizes, and the outside programs that they run.
//
// A run is quick by default. REBOUND_TEST_ALL, which CI sets, makes it a full run, and
// REBOUND_TEST_LONG adds to a full run what takes minutes or gigabytes.
package testenv

import (
	"flag"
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

func isFull() bool {
	return os.Getenv("REBOUND_TEST_ALL") != "" || os.Getenv("REBOUND_TEST_LONG") != ""
}

// Full skips, in a quick run, a test that takes seconds and has no shorter form.
func Full(tb testing.TB) {
	tb.Helper()
	if !isFull() {
		tb.Skip("set REBOUND_TEST_ALL=1 to run this test")
	}
}

// Size returns the size of a test in this run.
func Size[N ~int | ~int64 | ~uint64](quick, full N) N {
	if isFull() {
		return full
	}
	return quick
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

// MostlyWaits lets more parallel tests run at once than there are cores, unless -parallel
// says otherwise. It is for the TestMain of a package whose parallel tests wait on real time.
func MostlyWaits() { _ = flag.Set("test.parallel", "16") }

// FreeAddr returns a loopback address on which nothing listens, though the test may.
// Until the test ends, the system gives its port to nobody who asks for any port.
func FreeAddr(tb testing.TB) string {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	defer listener.Close() //nolint:errcheck // It has nothing to flush.

	// A connection holds the port, and outlives its listener.
	near, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = near.Close() })
	far, err := listener.Accept()
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = far.Close() })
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
