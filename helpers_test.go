package rebound_test

import (
	"context"
	"crypto/sha256"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/reboundtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type step = reboundtest.Step

var (
	ok          = step{Body: "ok"}
	unavailable = step{Status: 503, Body: "unavailable"}
	reset       = step{Reset: true}
)

const anyURL = "http://service.test/path"

// quick makes three attempts with next to no wait, and then applies opts.
func quick(opts ...rebound.Option) []rebound.Option {
	return append([]rebound.Option{rebound.WithMaxAttempts(3), rebound.WithBackoff(rebound.Constant(time.Millisecond)), keepRecord}, opts...)
}

type recordKey struct{}

// keepRecord lets do see why a call gave up whose error is the base's own.
var keepRecord = rebound.WithListener(rebound.Listener{OnGiveUp: func(ctx context.Context, r rebound.Record) {
	if kept, ok := ctx.Value(recordKey{}).(*rebound.Record); ok {
		*kept = r
	}
}})

// A protocol starts a server that speaks it.
type protocol func(...step) *reboundtest.Server

var (
	h1     protocol = reboundtest.NewServer
	h2     protocol = reboundtest.NewHTTP2Server
	memory protocol = reboundtest.NewMemoryServer
)

var memoryH2 protocol = func(script ...step) *reboundtest.Server {
	srv := memory(script...)
	srv.Transport().Protocols = new(http.Protocols)
	srv.Transport().Protocols.SetUnencryptedHTTP2(true)
	return srv
}

func (p protocol) serve(t testing.TB, script ...step) *reboundtest.Server {
	srv := p(script...)
	t.Cleanup(srv.Close)
	return srv
}

func eachProtocol(t *testing.T, test func(*testing.T, protocol)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, h1) })
	t.Run("HTTP2", func(t *testing.T) { test(t, h2) })
}

// eachInVirtualTime is for a test with a timeout, which a busy machine could miss.
func eachInVirtualTime(t *testing.T, test func(*testing.T, protocol)) {
	guardtest.Bubble(t, "HTTP1", func(t *testing.T) { test(t, memory) })
	guardtest.Bubble(t, "HTTP2", func(t *testing.T) { test(t, memoryH2) })
}

func clientOf(srv *reboundtest.Server, opts ...rebound.Option) *http.Client {
	return clientOn(srv.Transport(), opts...)
}

func clientOn(base http.RoundTripper, opts ...rebound.Option) *http.Client {
	return &http.Client{Transport: rebound.NewTransport(base, quick(opts...)...)}
}

func request(t testing.TB, method, url string, body io.Reader) *http.Request {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, body)
	require.NoError(t, err)
	return req
}

// A result is all that a caller gets, with the body read and closed.
type result struct {
	*http.Response
	rebound.Record
	body    string
	err     error // of the call
	readErr error
	took    time.Duration
}

func do(client *http.Client, req *http.Request) result {
	start := time.Now()
	var gaveUp rebound.Record
	resp, err := client.Do(req.WithContext(context.WithValue(req.Context(), recordKey{}, &gaveUp)))
	r := result{Response: resp, Record: rebound.RecordOf(resp, err), err: err}
	if err != nil && r.Reason == "" {
		r.Record = gaveUp
	}
	if err == nil {
		body, err := io.ReadAll(resp.Body)
		r.body, r.readErr = string(body), err
		resp.Body.Close()
	}
	r.took = time.Since(start)
	return r
}

func get(t testing.TB, client *http.Client, url string) result {
	t.Helper()
	return do(client, request(t, "GET", url, nil))
}

// is requires a readable response with a status, after so many attempts.
func (r result) is(t testing.TB, status, attempts int, reason rebound.Reason) {
	t.Helper()
	require.NoError(t, r.err)
	require.NoError(t, r.readErr)
	require.Equal(t, status, r.StatusCode)
	require.Len(t, r.Attempts, attempts)
	require.Equal(t, reason, r.Reason)
}

// fails requires an error after so many attempts.
func (r result) fails(t testing.TB, attempts int, reason rebound.Reason) {
	t.Helper()
	require.Error(t, r.err)
	require.Len(t, r.Attempts, attempts, r.err.Error())
	require.Equal(t, reason, r.Reason, r.err.Error())
}

type baseFunc func(*http.Request) (*http.Response, error)

func (f baseFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// statuses is a base that gives these answers in turn, and the last from then on.
func statuses(codes ...int) baseFunc {
	var calls atomic.Int64
	return func(req *http.Request) (*http.Response, error) {
		if req.Body != nil {
			_, _ = io.Copy(io.Discard, req.Body)
			req.Body.Close()
		}
		return respond(req, codes[min(int(calls.Add(1)), len(codes))-1]), nil
	}
}

func respond(req *http.Request, status int) *http.Response {
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody, Request: req}
}

func header(pairs ...string) http.Header {
	h := http.Header{}
	for i := 0; i < len(pairs); i += 2 {
		h.Add(pairs[i], pairs[i+1])
	}
	return h
}

// noise returns size bytes that depend only on seed, and can be read only once.
func noise(seed byte, size int64) io.Reader {
	return io.LimitReader(rand.NewChaCha8([32]byte{seed}), size)
}

func noiseText(seed byte, size int64) string {
	var b strings.Builder
	_, _ = io.Copy(&b, noise(seed, size))
	return b.String()
}

// A stream is a body that cannot be rewound, and fails once it is closed.
type stream struct {
	io.Reader
	closes atomic.Int32
}

func streamOf(text string) *stream { return &stream{Reader: strings.NewReader(text)} }

func (s *stream) Read(p []byte) (int, error) {
	if s.closes.Load() > 0 {
		return 0, io.ErrClosedPipe
	}
	return s.Reader.Read(p)
}

func (s *stream) Close() error {
	s.closes.Add(1)
	return nil
}

// closedOnce allows for net/http closing a body after RoundTrip has returned.
func (s *stream) closedOnce(t testing.TB) {
	t.Helper()
	require.Eventually(t, func() bool { return s.closes.Load() > 0 }, time.Minute, time.Millisecond)
	require.EqualValues(t, 1, s.closes.Load())
}

// waitedAsAsked requires a wait that is no shorter than the server asked for, and at most a
// fifth longer.
func waitedAsAsked(t testing.TB, asked, got time.Duration, msgAndArgs ...any) {
	t.Helper()
	require.GreaterOrEqual(t, got, asked, msgAndArgs...)
	require.LessOrEqual(t, got, asked+asked/5, msgAndArgs...)
}

// waits collects the waits that a transport announces.
type waits struct {
	mu   sync.Mutex
	list []time.Duration
}

func (w *waits) option() rebound.Option {
	return rebound.WithListener(rebound.Listener{OnRetry: func(_ context.Context, _ rebound.Attempt, d time.Duration) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.list = append(w.list, d)
	}})
}

// sameBytes compares without printing megabytes when they differ.
func sameBytes(t testing.TB, want, got string) {
	t.Helper()
	require.Equal(t, len(want), len(got)) //nolint:testifylint // Len would print them.
	require.Equal(t, sha256.Sum256([]byte(want)), sha256.Sum256([]byte(got)))
}

// received requires that request i reached the server with exactly this body.
func received(t testing.TB, srv *reboundtest.Server, i int, want io.Reader) {
	t.Helper()
	hash := sha256.New()
	size, err := io.Copy(hash, want)
	require.NoError(t, err)
	require.Greater(t, len(srv.Requests()), i)
	got := srv.Requests()[i]
	require.True(t, got.Complete)
	require.Equal(t, size, got.Size)
	require.Equal(t, hash.Sum(nil), got.SHA256[:])
}
