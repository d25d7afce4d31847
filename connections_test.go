package rebound_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/dial"
	"github.com/rebound/rebound/internal/testdns"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/reboundtest"
)

func addressOf(srv *reboundtest.Server) string { return srv.URL[strings.Index(srv.URL, "://")+3:] }

func connectionsTo(srv *reboundtest.Server) int {
	seen := map[string]bool{}
	for _, r := range srv.Requests() {
		seen[r.RemoteAddr] = true
	}
	return len(seen)
}

// A nat lies between a pool and its server, and can forget the connections made so far.
type nat struct {
	mu    sync.Mutex
	conns []*mutableConn
}

func behindNAT(pool *http.Transport) *nat {
	n, dial := new(nat), pool.DialContext
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	pool.MaxIdleConnsPerHost = 100
	pool.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		n.mu.Lock()
		defer n.mu.Unlock()
		n.conns = append(n.conns, &mutableConn{Conn: conn})
		return n.conns[len(n.conns)-1], err
	}
	return n
}

func (n *nat) forget() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, conn := range n.conns {
		conn.muted.Store(true)
	}
}

// twentyIdle returns a client with 20 idle connections to a server that then follows script.
func twentyIdle(t *testing.T, wrap bool, script ...step) (*reboundtest.Server, *http.Client, *nat) {
	steps := make([]step, 20)
	for i := range steps {
		steps[i].Delay = ms
	}
	srv := memory.serve(t, append(steps, script...)...)
	n, base := behindNAT(srv.Transport()), http.RoundTripper(srv.Transport())
	if wrap {
		base = wrapped(base)
	}
	client := clientOn(base, rebound.WithAttemptTimeout(time.Second), rebound.WithMaxAttempts(5))
	var burst sync.WaitGroup
	for range 20 {
		burst.Go(func() { get(t, client, srv.URL) })
	}
	burst.Wait()
	require.Equal(t, 20, connectionsTo(srv))
	time.Sleep(time.Second)
	return srv, client, n
}

func TestARetryLeavesAConnectionThatLeadsToABrokenReplica(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, wrap := range []bool{false, true} {
			broken, healthy := p.serve(t, unavailable), p.serve(t, ok)
			pool := healthy.Transport()
			var dials atomic.Int32
			pool.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) { // a TCP balancer
				return new(net.Dialer).DialContext(ctx, network, addressOf([]*reboundtest.Server{healthy, broken}[dials.Add(1)%2]))
			}
			client := clientOn(map[bool]http.RoundTripper{false: pool, true: wrapped(pool)}[wrap], rebound.WithMaxAttempts(5))

			for range 10 {
				r := do(client, request(t, "PUT", healthy.URL, streamOf("data")))
				require.NoError(t, r.err)
				require.Equal(t, 200, r.StatusCode)
			}

			assert.LessOrEqual(t, len(broken.Requests()), 4)
			assert.EqualValues(t, 2, dials.Load())
			received(t, healthy, 0, strings.NewReader("data"))
		}
	})
}

func TestConnectionsThatANATHasForgottenCostTwoTimeouts(t *testing.T) {
	for _, wrap := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			srv, client, nat := twentyIdle(t, wrap, ok)
			nat.forget()

			get(t, client, srv.URL).is(t, 200, 3, rebound.ReasonAnswered)

			for range 30 {
				do(client, request(t, "POST", srv.URL, streamOf("pay"))).is(t, 200, 1, rebound.ReasonAnswered)
			}
		})
		synctest.Test(t, func(t *testing.T) { // calls that are not retried teach it too
			srv, client, nat := twentyIdle(t, wrap, ok)
			nat.forget()
			var failed int
			for range 30 {
				if do(client, request(t, "POST", srv.URL, streamOf("pay"))).err != nil {
					failed++
				}
			}
			assert.Equal(t, 2, failed)
			assert.Len(t, srv.Requests(), 20+28)
			received(t, srv, 20, strings.NewReader("pay"))
		})
	}
}

func TestOneFailureDoesNotEmptyAHealthyPool(t *testing.T) {
	for _, failure := range []step{unavailable, {Delay: time.Minute}} {
		synctest.Test(t, func(t *testing.T) {
			srv, client, _ := twentyIdle(t, false, failure, ok)
			get(t, client, srv.URL).is(t, 200, 2, rebound.ReasonAnswered)
			assert.Equal(t, 20, connectionsTo(srv))
		})
	}
}

func TestAnOutageDoesNotBecomeAStormOfDials(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := memory.serve(t, unavailable)
		client := clientOf(srv, rebound.WithBudget(nil))
		for range 1000 {
			get(t, client, srv.URL)
			time.Sleep(60 * ms)
		}
		assert.Less(t, connectionsTo(srv), 20)
	})
}

func TestAPostThatTimesOutRetiresADeadHTTP2Connection(t *testing.T) {
	t.Parallel()
	for name, timesOut := range map[string]func(*http.Client){
		"attempt timeout": func(c *http.Client) {
			c.Transport = rebound.NewTransport(c.Transport, rebound.WithAttemptTimeout(500*ms))
		},
		"Client.Timeout": func(c *http.Client) { c.Transport, c.Timeout = rebound.NewTransport(c.Transport), 500*ms },
	} {
		for _, body := range []func() io.Reader{func() io.Reader { return nil }, func() io.Reader { return streamOf("pay") }} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				srv := h2.serve(t, ok)
				nat, client := behindNAT(srv.Transport()), &http.Client{Transport: srv.Transport()}
				timesOut(client)
				for get(t, client, srv.URL).err != nil { //nolint:revive // A busy machine may miss the timeout.
				}
				nat.forget()
				before := len(srv.Requests())
				looksLikeATimeout(t, do(client, request(t, "POST", srv.URL, body())).err)

				client.Timeout = 0
				patient := rebound.Override(t.Context(), rebound.WithAttemptTimeout(20*time.Second))
				do(client, request(t, "POST", srv.URL, body()).WithContext(patient)).is(t, 200, 1, rebound.ReasonAnswered)

				assert.Len(t, srv.Requests(), before+1)
			})
		}
	}
}

func TestAConnectionIsNotUsedPastItsIdleLimit(t *testing.T) {
	for name, c := range map[string]struct {
		header http.Header
		option rebound.Option
	}{
		"the server's": {header: header("Keep-Alive", "max=100, Timeout=2")},
		"the user's":   {option: rebound.WithIdleTimeout(time.Second)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				srv := memory.serve(t, step{Header: c.header})
				nat, client := behindNAT(srv.Transport()), clientOf(srv, c.option)
				client.Timeout = time.Minute
				post := func(body io.Reader) {
					do(client, request(t, "POST", srv.URL, body)).is(t, 200, 1, rebound.ReasonAnswered)
				}
				get(t, client, srv.URL)
				time.Sleep(900 * ms)
				post(nil)
				assert.Equal(t, 1, connectionsTo(srv))

				for _, body := range []io.Reader{nil, strings.NewReader("pay"), streamOf("pay")} {
					time.Sleep(2 * time.Second)
					nat.forget()
					post(body)
				}

				assert.Len(t, srv.Requests(), 5)
				received(t, srv, 4, strings.NewReader("pay"))
			})
		})
	}
}

// ourPool returns the pool of srv with NewPool's dialer, for which the name of the server
// has the addresses that the function gives.
func ourPool(srv *reboundtest.Server, addresses func() []string) (*http.Transport, *dial.Dialer, string) {
	dialer := dial.New(time.Minute)
	dialer.Resolver = testdns.Addresses(addresses)
	pool := srv.Transport()
	pool.DialContext, pool.MaxIdleConnsPerHost = dialer.DialContext, 100
	return pool, dialer, strings.Replace(srv.URL, "127.0.0.1", "example.com", 1) // the name in the certificate
}

// twin serves on the port of srv at 127.0.0.2, and passes each connection on to the server to.
func twin(t *testing.T, srv, to *reboundtest.Server) {
	listener, err := net.Listen("tcp", strings.Replace(addressOf(srv), "127.0.0.1", "127.0.0.2", 1))
	if err != nil {
		testenv.Missing(t, "a second loopback address: "+err.Error())
	}
	t.Cleanup(func() { _ = listener.Close() })
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := net.Dial("tcp", addressOf(to)); err == nil {
				go pass(server, client)
				go pass(client, server)
			}
		}
	}()
}

func TestAfterFailuresANewConnectionGoesToAnotherAddress(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		broken, healthy := p.serve(t, unavailable), p.serve(t, ok)
		twin(t, broken, healthy)
		pool, _, url := ourPool(broken, func() []string { return []string{"127.0.0.1", "127.0.0.2"} })

		get(t, clientOn(pool, rebound.WithMaxAttempts(5)), url).is(t, 200, 4, rebound.ReasonAnswered)
	})
}

func TestABusyClientFollowsAChangeInDNSAndLosesNothing(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		old, moved := p.serve(t, step{Body: "old"}), p.serve(t, step{Body: "moved"})
		twin(t, old, moved)
		var address atomic.Value
		address.Store("127.0.0.1")
		pool, dialer, url := ourPool(old, func() []string { return []string{address.Load().(string)} })
		dialer.Lifetime = 300 * ms // longer than a handshake on a busy machine, or each call would dial
		client := clientOn(pool)

		var callers sync.WaitGroup
		var posts atomic.Int64
		for range 8 {
			callers.Go(func() {
				for inRow := 0; inRow < 50 && posts.Add(1) < 200_000; {
					r := do(client, request(t, "POST", url, streamOf("pay")))
					if !assert.NoError(t, r.err) {
						return
					}
					if address.Store("127.0.0.2"); r.body == "moved" {
						inRow++
					} else {
						inRow = 0
					}
				}
			})
		}
		callers.Wait()

		assert.Less(t, posts.Load(), int64(200_000))
		assert.EqualValues(t, posts.Load(), len(old.Requests())+len(moved.Requests()))
	})
}
