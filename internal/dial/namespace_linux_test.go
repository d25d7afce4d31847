package dial_test

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/dial"
	"github.com/rebound/rebound/internal/neterr"
	"github.com/rebound/rebound/internal/testenv"
)

// inNamespace reports whether the test is running in a network namespace of its own, which
// has only a loopback. If it is not, inNamespace runs it again in one.
func inNamespace(t *testing.T) bool {
	const inside = "REBOUND_TEST_NAMESPACE"
	if os.Getenv(inside) != "" {
		run(t, "ip", "link", "set", "lo", "up")
		run(t, "nft", "add table inet test; add chain inet test in { type filter hook input priority 0; }")
		return true
	}
	testenv.Program(t, "ip")
	testenv.Program(t, "nft")
	if os.Geteuid() != 0 {
		testenv.Missing(t, "root, for a network namespace")
	}
	t.Parallel()
	again := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.parallel=8", "-test.run=^"+t.Name()+"$")
	again.Env = append(os.Environ(), inside+"=1")
	again.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	out, err := again.CombinedOutput()
	t.Log(string(out))
	require.NoError(t, err)
	return false
}

func run(t *testing.T, program string, args ...string) {
	out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	assert.NoError(t, err, "%s", out)
}

func drop(t *testing.T, match string) { run(t, "nft", "add rule inet test in "+match+" drop") }

func TestASilentAddressCostsAQuarterOfASecondOnce(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	require.NoError(t, err)
	defer listener.Close() //nolint:errcheck // Nothing was written.
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	drop(t, "ip daddr 127.0.0.1 tcp dport "+port)
	d := dialerFor("127.0.0.1", "127.0.0.2")

	for _, want := range []string{"127.0.0.1", "127.0.0.2"} {
		tried := make(chan string, 2)
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{ConnectStart: func(_, addr string) { tried <- addr }})
		began := time.Now()

		conn, err := d.DialContext(ctx, "tcp", "service.test.:"+port)

		require.NoError(t, err)
		t.Logf("connected after %v", time.Since(began))
		assert.Equal(t, listener.Addr().String(), conn.RemoteAddr().String())
		assert.Equal(t, want+":"+port, <-tried, "the first that was tried")
		assert.NoError(t, conn.Close())
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

// A long run has the real limit of 40 seconds, and any other a fifth of it.
func TestAPeerThatVanishesIsFoundAndOneThatIsSlowIsNot(t *testing.T) {
	testenv.Full(t)
	if !inNamespace(t) {
		return
	}
	silence := time.Duration(testenv.Scale(8, 40)) * time.Second
	slow := silence + silence/2
	for name, c := range map[string]struct {
		upload   int64
		serve    func(vanish func(), r *http.Request)
		survives bool
	}{
		"while it is awaited": {serve: func(vanish func(), _ *http.Request) { time.Sleep(silence / 8); vanish() }},
		"during an upload": {upload: 1 << 40, serve: func(vanish func(), r *http.Request) {
			_, _ = io.CopyN(io.Discard, r.Body, 1<<20)
			go vanish()
			_, _ = io.Copy(io.Discard, r.Body)
		}},
		"a long poll": {survives: true, serve: func(func(), *http.Request) { time.Sleep(slow) }},
		"a slow reader": {survives: true, upload: 64 << 20, serve: func(_ func(), r *http.Request) {
			time.Sleep(slow)
			_, _ = io.Copy(io.Discard, r.Body)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var vanished atomic.Pointer[time.Time]
			srv := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				c.serve(func() {
					port := r.Host[strings.Index(r.Host, ":")+1:]
					drop(t, "tcp dport "+port)
					drop(t, "tcp sport "+port)
					vanished.Store(new(time.Now()))
				}, r)
			}))
			defer srv.Close()
			defer srv.CloseClientConnections()
			pool, dialer := rebound.NewPool(), dial.New(0)
			defer pool.CloseIdleConnections()
			if silence != dialer.Silence {
				dialer.Silence, pool.DialContext = silence, dialer.DialContext
			}

			resp, err := (&http.Client{Transport: pool, Timeout: 3 * silence}).Post(srv.URL, "", io.LimitReader(zeros{}, c.upload))

			if c.survives {
				require.NoError(t, err)
				resp.Body.Close()
				return
			}
			require.ErrorIs(t, err, syscall.ETIMEDOUT)
			assert.Equal(t, neterr.Timeout, neterr.Of(err))
			t.Logf("found after %v", time.Since(*vanished.Load()).Round(time.Second))
		})
	}
}
