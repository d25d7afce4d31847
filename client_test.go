package rebound_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
)

func swap[T any](t *testing.T, variable *T, value T) {
	old := *variable
	*variable = value
	t.Cleanup(func() { *variable = old })
}

func TestReplacesTheDefaultClient(t *testing.T) {
	srv := h1.serve(t, reset, unavailable, ok)
	swap(t, &http.DefaultClient, rebound.NewClient(quick()...))

	resp, err := http.Get(srv.URL)
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, 200, resp.StatusCode)
	assert.Len(t, srv.Requests(), 3)
}

func TestWrapCopiesTheClient(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		srv := p.serve(t, reset, unavailable, ok)
		jar, _ := cookiejar.New(nil)
		original := &http.Client{Transport: srv.Transport(), Jar: jar, Timeout: time.Minute}

		wrapped := rebound.Wrap(original, quick()...)

		get(t, wrapped, srv.URL).is(t, 200, 3, rebound.ReasonAnswered)
		assert.Same(t, srv.Transport(), original.Transport)
		assert.Same(t, jar, wrapped.Jar)
		assert.Equal(t, time.Minute, wrapped.Timeout)
	})
}

func TestNilBaseFollowsHttpmock(t *testing.T) {
	client := rebound.Wrap(nil, quick()...) // made before the mock is installed
	httpmock.Activate(t)
	httpmock.RegisterResponder("PUT", anyURL,
		httpmock.NewStringResponder(503, "no").Then(httpmock.NewStringResponder(200, "yes")))
	body := streamOf("data")

	r := do(client, request(t, "PUT", anyURL, body))

	r.is(t, 200, 2, rebound.ReasonAnswered)
	assert.Equal(t, "yes", r.body)
	body.closedOnce(t) // although the mock neither reads nor closes it
}

func TestInstalledAsDefaultTransportDoesNotRecurse(t *testing.T) {
	for name, install := range map[string]func() http.RoundTripper{
		"directly": func() http.RoundTripper { return rebound.NewTransport(nil, quick()...) },
		"inside a wrapper": func() http.RoundTripper {
			return baseFunc(rebound.NewTransport(nil, quick()...).RoundTrip)
		},
		"twice": func() http.RoundTripper {
			http.DefaultTransport = rebound.NewTransport(nil, quick()...)
			return rebound.NewTransport(nil, quick()...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			srv := h1.serve(t, unavailable)
			swap(t, &http.DefaultTransport, http.RoundTripper(srv.Transport()))
			http.DefaultTransport = install()
			client := &http.Client{}

			get(t, client, srv.URL).is(t, 503, 3, rebound.ReasonAttempts)
			assert.Len(t, srv.Requests(), 3)
			client.CloseIdleConnections()
		})
	}
}

func TestCloseIdleConnectionsIsForwarded(t *testing.T) {
	srv := h1.serve(t, ok)
	swap(t, &http.DefaultTransport, http.RoundTripper(srv.Transport()))
	for _, client := range []*http.Client{clientOf(srv), rebound.Wrap(nil)} {
		get(t, client, srv.URL)
		client.CloseIdleConnections()
	}
	get(t, clientOf(srv), srv.URL)

	got := srv.Requests()
	assert.NotEqual(t, got[0].RemoteAddr, got[1].RemoteAddr)
	assert.NotEqual(t, got[1].RemoteAddr, got[2].RemoteAddr)
}

func TestNewClientKeepsTheConnectionsOfABurst(t *testing.T) {
	const callers = 64
	var together sync.WaitGroup
	srv := h1.serve(t, step{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		together.Done()
		together.Wait()
	})})
	client := rebound.NewClient()

	for range 3 {
		together.Add(callers)
		var burst sync.WaitGroup
		for range callers {
			burst.Go(func() { assert.NoError(t, get(t, client, srv.URL).err) })
		}
		burst.Wait()
	}

	conns := map[string]bool{}
	for _, r := range srv.Requests() {
		conns[r.RemoteAddr] = true
	}
	assert.Len(t, conns, callers)
}

// mutableConn drops what is written to it once muted, as a dead peer does.
type mutableConn struct {
	net.Conn
	muted atomic.Bool
}

func (c *mutableConn) Write(p []byte) (int, error) {
	if c.muted.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestRetriesLeaveADeadHTTP2Connection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := memoryH2.serve(t, ok)
		pool := rebound.NewPool()
		pool.Protocols = srv.Transport().Protocols
		defer pool.CloseIdleConnections()
		conns := make(chan *mutableConn, 10)
		pool.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := srv.Transport().DialContext(ctx, network, addr)
			mutable := &mutableConn{Conn: conn}
			conns <- mutable
			return mutable, err
		}
		client := clientOn(pool)
		get(t, client, srv.URL).is(t, 200, 1, rebound.ReasonAnswered)
		(<-conns).muted.Store(true)

		req := request(t, "GET", srv.URL, nil)
		r := do(client, req.WithContext(rebound.Override(t.Context(), rebound.WithAttemptTimeout(500*time.Millisecond))))

		r.is(t, 200, 2, rebound.ReasonAnswered)
		assert.Equal(t, 2, r.ProtoMajor)
		get(t, client, srv.URL).is(t, 200, 1, rebound.ReasonAnswered)
		assert.Len(t, conns, 1, "one new connection, which is kept")
		assert.Positive(t, pool.HTTP2.SendPingTimeout, "pings find it for calls that have no timeout")
	})
}

func TestTimeoutsDoNotCutOtherStreamsOfASlowHTTP2Connection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		finish := make(chan struct{})
		slow := step{Delay: time.Minute}
		srv := memoryH2.serve(t, step{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "start ")
			_ = http.NewResponseController(w).Flush()
			<-finish
			_, _ = io.WriteString(w, "end")
		})}, slow, slow, ok)
		long, err := clientOf(srv).Get(srv.URL)
		require.NoError(t, err)
		defer long.Body.Close()

		r := get(t, clientOf(srv, rebound.WithAttemptTimeout(500*time.Millisecond)), srv.URL)
		close(finish)

		r.is(t, 200, 3, rebound.ReasonAnswered)
		var rest strings.Builder
		_, err = io.Copy(&rest, long.Body)
		require.NoError(t, err)
		assert.Equal(t, "start end", rest.String())
	})
}
