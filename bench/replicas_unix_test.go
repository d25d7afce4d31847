//go:build unix

package bench

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/testenv"
)

const (
	replicaAddrEnv = "REBOUND_TEST_REPLICA"
	replicaLatency = 5 * time.Millisecond
	callEvery      = 5 * time.Millisecond // from each client, on average
	callDeadline   = 2 * time.Second
	checkEvery     = time.Second
)

// TestReplicaProcess is the program of a replica. It writes the body of each POST that it
// takes as a line to descriptor 3, and shuts down gracefully on SIGTERM.
func TestReplicaProcess(t *testing.T) {
	addr := os.Getenv(replicaAddrEnv)
	if addr == "" {
		t.Skip("other tests run this one as a process")
	}
	applied := os.NewFile(3, "applied")
	srv := &http.Server{Addr: addr, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if id, err := io.ReadAll(r.Body); err == nil && r.Method == http.MethodPost {
			fmt.Fprintf(applied, "%s\n", id)
		}
		time.Sleep(replicaLatency)
		fmt.Fprint(w, "ok")
	})}
	ctx, stop := signal.NotifyContext(t.Context(), syscall.SIGTERM)
	defer stop()
	go func() { _ = srv.ListenAndServe() }()
	<-ctx.Done()
	require.NoError(t, srv.Shutdown(t.Context()))
}

// A process listens on an address, and ends with its test.
type process struct {
	t       *testing.T
	addr    string
	command func() *exec.Cmd
	running *exec.Cmd
}

func startProcess(t *testing.T, addr string, command func() *exec.Cmd) *process {
	p := &process{t: t, addr: addr, command: command}
	t.Cleanup(func() { p.end(syscall.SIGKILL) })
	p.start()
	return p
}

func (p *process) start() {
	p.running = p.command()
	p.running.Stderr = os.Stderr
	require.NoError(p.t, p.running.Start())
	require.Eventually(p.t, func() bool {
		conn, err := net.Dial("tcp", p.addr)
		return err == nil && conn.Close() == nil
	}, 20*time.Second, 5*time.Millisecond)
}

// signal leaves the sending to another process. This one would send it just as it wakes up to
// make calls, and so catch more of those that take the shorter way.
func (p *process) signal(s syscall.Signal) {
	script := fmt.Sprintf("sleep 0.05; kill -%d %d", s, p.running.Process.Pid)
	assert.NoError(p.t, exec.Command("sh", "-c", script).Run())
}

func (p *process) end(s syscall.Signal) {
	if p.running.Process != nil && p.running.ProcessState == nil {
		p.signal(s)
		_ = p.running.Wait()
	}
}

func startReplica(t *testing.T, applied *os.File) *process {
	addr := testenv.FreeAddr(t)
	return startProcess(t, addr, func() *exec.Cmd {
		cmd := exec.Command(os.Args[0], "-test.run", "^TestReplicaProcess$", "-test.timeout", "10m")
		cmd.Env, cmd.ExtraFiles = append(os.Environ(), replicaAddrEnv+"="+addr), []*os.File{applied}
		return cmd
	})
}

// startHAProxy gives HAProxy its best: the least busy server, a new server for every retry, and
// retries of all that is safe to repeat.
func startHAProxy(t *testing.T, replicas []*process) (url string) {
	program, addr, file := testenv.Program(t, "haproxy"), testenv.FreeAddr(t), filepath.Join(t.TempDir(), "haproxy.cfg")
	conf := fmt.Sprintf(`global
  maxconn 2000
defaults
  mode http
  timeout connect 1s
  timeout client 30s
  timeout server 30s
  timeout check %[2]dms
listen orders
  bind %[1]s
  balance leastconn
  retries 4
  option redispatch 1
  retry-on all-retryable-errors
  http-request disable-l7-retry if METH_POST
  option httpchk GET /healthz
  default-server check inter %[2]dms fall 2 rise 1
`, addr, checkEvery.Milliseconds())
	for i, r := range replicas {
		conf += fmt.Sprintf("  server s%d %s\n", i, r.addr)
	}
	require.NoError(t, os.WriteFile(file, []byte(conf), 0o600))
	startProcess(t, addr, func() *exec.Cmd { return exec.Command(program, "-q", "-db", "-f", file) })
	return "http://" + addr
}

// A caller sends GETs and POSTs by turns.
type caller struct {
	name, url string
	client    *http.Client

	calls               int
	lostGets, lostPosts atomic.Int64
}

func poolCaller(t *testing.T, name string, replicas []*process, check failover.HealthCheck) *caller {
	cfg := failover.Config{Service: "orders", HealthCheck: check}
	for _, r := range replicas {
		cfg.Endpoints = append(cfg.Endpoints, "http://"+r.addr)
	}
	pool, err := failover.New(cfg)
	require.NoError(t, err)
	return &caller{name: name, url: "http://orders", client: rebound.NewClient(rebound.WithGuard(pool))}
}

func (c *caller) run(ctx context.Context) {
	defer c.client.CloseIdleConnections()
	c.client.Timeout = callDeadline
	var calls sync.WaitGroup
	defer calls.Wait()
	for ; ctx.Err() == nil; time.Sleep(rand.N(2 * callEvery)) { // or the clients would keep in step
		c.calls++
		id := c.calls
		calls.Go(func() {
			if id%2 == 0 && !answered(c.client.Get(c.url)) {
				c.lostGets.Add(1)
			}
			if id%2 == 1 && !answered(c.client.Post(c.url, "text/plain", strings.NewReader(fmt.Sprint(c.name, id)))) {
				c.lostPosts.Add(1)
			}
		})
	}
}

func answered(resp *http.Response, err error) bool {
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return err == nil && string(body) == "ok"
}

func (c *caller) lost() int64 { return c.lostGets.Load() + c.lostPosts.Load() }

// TestReplicasBesideHAProxy has three clients call the same three replicas at the same time, while
// each replica in turn meets the same trouble, eight times over.
func TestReplicasBesideHAProxy(t *testing.T) {
	testenv.Long(t)
	const outage, calm, rounds = 4 * time.Second, 4 * time.Second, 8
	restart := func(s syscall.Signal) func(*process) {
		return func(p *process) { p.end(s); time.Sleep(outage); p.start() }
	}
	for _, c := range []struct {
		name    string
		trouble func(*process)
	}{
		{"a rolling restart", restart(syscall.SIGTERM)},
		{"a stopped process", func(p *process) { p.signal(syscall.SIGSTOP); time.Sleep(outage); p.signal(syscall.SIGCONT) }},
		{"a killed process", restart(syscall.SIGKILL)},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			applied, err := os.OpenFile(filepath.Join(t.TempDir(), "applied"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
			require.NoError(t, err)
			defer func() { assert.NoError(t, applied.Close()) }()
			replicas := []*process{startReplica(t, applied), startReplica(t, applied), startReplica(t, applied)}
			haproxy := &caller{name: "HAProxy", url: startHAProxy(t, replicas), client: &http.Client{Transport: rebound.NewPool()}}
			callers := []*caller{
				haproxy,
				poolCaller(t, "rebound", replicas, failover.HealthCheck{}),
				poolCaller(t, "rebound with checks", replicas, failover.HealthCheck{Path: "/healthz", Every: checkEvery, Timeout: checkEvery}),
			}

			ctx, stop := context.WithCancel(t.Context())
			var running sync.WaitGroup
			for _, c := range callers {
				running.Go(func() { c.run(ctx) })
			}
			for i := range rounds * len(replicas) {
				time.Sleep(calm)
				c.trouble(replicas[i%len(replicas)])
			}
			stop()
			running.Wait()

			for _, c := range callers {
				t.Logf("%-19s lost %d GETs and %d POSTs of %d calls", c.name, c.lostGets.Load(), c.lostPosts.Load(), c.calls)
				// A POST that a replica holds as it dies is lost to any client, and chance decides whose it is.
				noise := 2 * math.Sqrt(float64(c.lost()+haproxy.lost()))
				assert.LessOrEqual(t, float64(c.lost()-haproxy.lost()), noise, c.name)
			}
			lines, err := os.ReadFile(applied.Name())
			require.NoError(t, err)
			seen := map[string]bool{}
			for id := range strings.Lines(string(lines)) {
				assert.False(t, seen[id], "applied twice: %s", id)
				seen[id] = true
			}
			assert.Greater(t, len(seen), haproxy.calls)
		})
	}
}
