package chain_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/chain"
	"github.com/rebound/rebound/reboundtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func serve(t *testing.T, step reboundtest.Step) *reboundtest.Server {
	srv := reboundtest.NewMemoryServer(step)
	t.Cleanup(srv.Close)
	return srv
}

// calling returns a handler that makes one call to next, and answers 502 if that fails.
func calling(next *reboundtest.Server, method string, opts ...rebound.Option) http.Handler {
	client := &http.Client{Transport: rebound.NewTransport(next.Transport(), opts...)}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		req, _ := http.NewRequestWithContext(r.Context(), method, next.URL, nil)
		resp, err := client.Do(req)
		if err == nil {
			resp.Body.Close()
		}
		if err != nil || resp.StatusCode != http.StatusOK {
			w.WriteHeader(http.StatusBadGateway)
		}
	})
}

// threeBefore returns the first of three services in a row that lead to last.
func threeBefore(t *testing.T, last *reboundtest.Server, wrap func(http.Handler) http.Handler, opts ...rebound.Option) http.Handler {
	for range 2 {
		last = serve(t, reboundtest.Step{Handler: wrap(calling(last, "GET", opts...))})
	}
	return wrap(calling(last, "GET", opts...))
}

func call(ctx context.Context, h http.Handler) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, "GET", "/", nil))
	return w
}

func TestAChainDoesNotMultiplyRetries(t *testing.T) {
	for _, failure := range []reboundtest.Step{{Status: 503}, {Reset: true}} {
		synctest.Test(t, func(t *testing.T) {
			dead := serve(t, failure)
			call(t.Context(), threeBefore(t, dead, func(h http.Handler) http.Handler { return h }, rebound.WithBudget(nil)))
			assert.Len(t, dead.Requests(), 125)

			for _, budget := range []rebound.Option{{}, rebound.WithBudget(nil)} {
				dead = serve(t, failure)
				w := call(t.Context(), threeBefore(t, dead, chain.Handler, budget))
				t.Log(len(dead.Requests()), "requests")
				assert.LessOrEqual(t, len(dead.Requests()), 5)
				assert.Equal(t, "false", w.Header().Get("X-Should-Retry"))
			}
		})
	}
}

func TestAChainLosesNothingInABlip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		first := threeBefore(t, serve(t, reboundtest.Step{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if time.Since(start) < time.Second {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		})}), chain.Handler)
		var calls sync.WaitGroup
		for range 100 {
			calls.Go(func() { assert.Equal(t, http.StatusOK, call(t.Context(), first).Code) })
			time.Sleep(15 * time.Millisecond)
		}
		calls.Wait()
	})
}

func TestOnlyAFailureAfterSpentRetriesIsMarked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dead := serve(t, reboundtest.Step{Status: 503})
		copes := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			calling(dead, "GET").ServeHTTP(httptest.NewRecorder(), r)
			w.WriteHeader(http.StatusNotFound)
		})
		for name, h := range map[string]http.Handler{
			"a POST": calling(dead, "POST"), "retries off": calling(dead, "GET", rebound.WithMaxAttempts(1)), "no failure": copes,
		} {
			assert.Empty(t, call(t.Context(), chain.Handler(h)).Header().Get("X-Should-Retry"), name)
		}
	})
}

func TestAHandlerCanStillFlushAndHijack(t *testing.T) {
	srv := httptest.NewServer(chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "2")
		w.(http.Flusher).Flush()
		conn, _, err := w.(http.Hijacker).Hijack()
		if assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "hi")
			_ = conn.Close()
		}
	})))
	defer srv.Close()

	resp, err := srv.Client().Get(srv.URL)
	require.NoError(t, err)
	defer resp.Body.Close()

	body, _ := io.ReadAll(resp.Body)
	assert.Equal(t, "hi", string(body))
}

func TestTheFilesOfAFormAreRemoved(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	files := func() int {
		entries, _ := os.ReadDir(dir)
		return len(entries)
	}
	srv := httptest.NewServer(chain.Handler(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		assert.NoError(t, req.ParseMultipartForm(0))
		assert.Equal(t, 1, files())
	})))
	form := "--x\r\nContent-Disposition: form-data; name=f; filename=f\r\n\r\ntext\r\n--x--\r\n"
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, srv.URL, strings.NewReader(form))
	require.NoError(t, err)
	req.Header.Set("Content-Type", "multipart/form-data; boundary=x")

	resp, err := srv.Client().Do(req)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	srv.Close()

	assert.Zero(t, files())
}

func TestAHandlerHearsOfAClientThatLeaves(t *testing.T) {
	ctx, leave := context.WithCancel(t.Context())
	chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		notifier, ok := w.(interface{ CloseNotify() <-chan bool })
		if !assert.True(t, ok) {
			return
		}
		closed := notifier.CloseNotify()
		assert.Empty(t, closed)
		leave()
		assert.True(t, <-closed)
	})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
}
