// Package guardtest has the simulated hosts that the tests of the guards share.
// Its own tests try the guards in combination.
package guardtest

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
)

// Backoff is the wait between the attempts of a [Rig].
const Backoff = 100 * time.Millisecond

// A Reply is what a simulated host does with a request. The zero Reply is a 200
// at once, with the name of the host as its body.
type Reply struct {
	Status int
	Header http.Header
	Err    error
	After  time.Duration
}

// RetryAfter returns a reply with that header.
func RetryAfter(status int, seconds string) Reply {
	return Reply{Status: status, Header: http.Header{"Retry-After": {seconds}}}
}

// A Rig is a client on simulated hosts, for use inside testing/synctest. When its
// test ends it checks that every response body was closed.
type Rig struct {
	Client *http.Client

	tb    testing.TB
	start time.Time
	open  atomic.Int64

	mu      sync.Mutex
	scripts map[string][]Reply
	sent    []*http.Request
	times   []time.Duration
	changes []string
}

// New returns a rig with no budget, a constant [Backoff], and then opts.
func New(tb testing.TB, opts ...rebound.Option) *Rig {
	r := &Rig{tb: tb, start: time.Now(), scripts: map[string][]Reply{}}
	r.Client = &http.Client{Transport: rebound.NewTransport(r, append([]rebound.Option{
		rebound.WithBudget(nil),
		rebound.WithBackoff(rebound.Constant(Backoff)),
		rebound.WithListener(rebound.Listener{OnChange: func(_ context.Context, c rebound.Change) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.changes = append(r.changes, c.Host+" "+c.State)
		}}),
	}, opts...)...)}
	tb.Cleanup(func() { assert.Zero(tb, r.open.Load(), "response bodies left open") })
	return r
}

// Must returns the guard that a New function returned, and panics on its error.
func Must[G rebound.Guard](g G, err error) G {
	if err != nil {
		panic(err)
	}
	return g
}

// Script sets the replies of a host from now on. The last one repeats.
func (r *Rig) Script(host string, replies ...Reply) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.scripts[host] = replies
}

// RoundTrip plays the hosts.
func (r *Rig) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	r.mu.Lock()
	var reply Reply
	if script := r.scripts[req.URL.Host]; len(script) > 0 {
		reply, r.scripts[req.URL.Host] = script[0], script[min(1, len(script)-1):]
	}
	r.sent, r.times = append(r.sent, req), append(r.times, time.Since(r.start))
	r.mu.Unlock()

	select {
	case <-time.After(reply.After):
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
	if reply.Err != nil {
		return nil, reply.Err
	}
	r.open.Add(1)
	return &http.Response{
		StatusCode: cmp.Or(reply.Status, http.StatusOK), Header: reply.Header.Clone(), Request: req,
		Body: &Body{Reader: strings.NewReader(req.URL.Host), OnClose: func() { r.open.Add(-1) }},
	}, nil
}

// Sent returns the requests that have reached the hosts.
func (r *Rig) Sent() []*http.Request { return locked(r, &r.sent) }

// Times returns when they did, from the start of the rig.
func (r *Rig) Times() []time.Duration { return locked(r, &r.times) }

// Changes returns what listeners were told, each as "host state".
func (r *Rig) Changes() []string { return locked(r, &r.changes) }

// Path returns the hosts that requests have reached, as in "a a b".
func (r *Rig) Path() string {
	var hosts []string
	for _, req := range r.Sent() {
		hosts = append(hosts, req.URL.Host)
	}
	return strings.Join(hosts, " ")
}

// Forget clears Sent, Times and Path, and restarts the clock of Times.
func (r *Rig) Forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sent, r.times, r.start = nil, nil, time.Now()
}

func locked[T any](r *Rig, s *[]T) []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(*s)
}

// A Result is all that a caller gets, with the body read and closed.
type Result struct {
	rebound.Record
	Status int
	Header http.Header
	Body   string
	Err    error
	Took   time.Duration
}

// Get makes a GET.
func (r *Rig) Get(url string) Result { return r.Do(r.tb.Context(), http.MethodGet, url) }

// Do makes a call with no body.
func (r *Rig) Do(ctx context.Context, method, url string) Result {
	return Call(r.Client, Request(ctx, r.tb, method, url, nil))
}

// Request returns a new request.
func Request(ctx context.Context, tb testing.TB, method, url string, body io.Reader) *http.Request {
	tb.Helper()
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	require.NoError(tb, err)
	return req
}

// Call sends req and reads the response.
func Call(client *http.Client, req *http.Request) Result {
	began := time.Now()
	resp, err := client.Do(req)
	result := Result{Record: rebound.RecordOf(resp, err), Err: err, Took: time.Since(began)}
	if err == nil {
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		result.Status, result.Header, result.Body, result.Err = resp.StatusCode, resp.Header, string(body), err
	}
	return result
}

// Refusal checks that the call was refused for why, and returns the refusal.
func (r Result) Refusal(tb testing.TB, why error) rebound.RefusedError {
	tb.Helper()
	var refusal *rebound.RefusedError
	require.ErrorAs(tb, r.Err, &refusal)
	require.ErrorIs(tb, r.Err, why)
	return *refusal
}

// A Body tells when it is first closed.
type Body struct {
	io.Reader
	OnClose func()
	once    sync.Once
}

// Close calls OnClose, once.
func (b *Body) Close() error {
	b.once.Do(b.OnClose)
	return nil
}

// Base makes a function a transport.
type Base func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f Base) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// Bubble runs test as a subtest in virtual time.
func Bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// A Trickle is an upload that gives one byte after each Gap, Bytes times.
type Trickle struct {
	Gap   time.Duration
	Bytes int
}

func (t *Trickle) Read(p []byte) (int, error) {
	if t.Bytes == 0 {
		return 0, io.EOF
	}
	time.Sleep(t.Gap)
	t.Bytes--
	return copy(p, "x"), nil
}
