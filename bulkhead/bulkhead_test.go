package bulkhead_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/bulkhead"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/reboundtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	reply = guardtest.Reply
	step  = reboundtest.Step
)

const target = "http://a/"

var oneSlot = bulkhead.Config{MaxInFlight: 1, MaxQueue: bulkhead.NoQueue}

type rig struct {
	*guardtest.Rig
	*bulkhead.Bulkhead
}

func newRig(t *testing.T, cfg bulkhead.Config) rig {
	b := guardtest.Must(bulkhead.New(cfg))
	return rig{guardtest.New(t, rebound.WithGuard(b)), b}
}

// hold takes a slot until the body that it returns is done.
func (r rig) hold(ctx context.Context, t *testing.T) io.ReadCloser {
	resp, err := r.Client.Do(guardtest.Request(ctx, t, "GET", target, nil))
	require.NoError(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	return resp.Body
}

func TestASlotIsHeldUntilTheBodyIsDone(t *testing.T) {
	for name, end := range map[string]func(io.ReadCloser, context.CancelFunc){
		"read":      func(body io.ReadCloser, _ context.CancelFunc) { _, _ = io.ReadAll(body) },
		"closed":    func(body io.ReadCloser, _ context.CancelFunc) { body.Close() },
		"cancelled": func(_ io.ReadCloser, cancel context.CancelFunc) { cancel() },
	} {
		guardtest.Bubble(t, name, func(t *testing.T) {
			r := newRig(t, oneSlot)
			ctx, cancel := context.WithCancel(t.Context())
			body := r.hold(ctx, t)
			r.Get(target).Refusal(t, bulkhead.ErrFull)
			assert.Equal(t, 200, r.Get("http://b/").Status, "each host has its own slots")

			end(body, cancel)
			synctest.Wait()
			assert.Equal(t, 200, r.Get(target).Status)

			cancel()
			body.Close()
			synctest.Wait()
			assert.Zero(t, r.Hosts()[0].InFlight, "it is released only once")
			assert.Equal(t, []string{"a full", "a free"}, r.Changes())
		})
	}
}

func TestTheQueueIsBoundedAndServedInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, bulkhead.Config{MaxInFlight: 1, MaxQueue: 3})
		body := r.hold(t.Context(), t)
		r.Forget()
		var wg sync.WaitGroup
		for i := range 3 {
			wg.Go(func() { assert.Equal(t, 200, r.Get(fmt.Sprint(target, i)).Status) })
			synctest.Wait()
		}
		got := r.Get(target)
		got.Refusal(t, bulkhead.ErrFull)
		assert.Zero(t, got.Took)
		assert.Equal(t, []bulkhead.Status{{Host: "a", State: bulkhead.Full, InFlight: 1, Waiting: 3}}, r.Hosts())

		body.Close()
		wg.Wait()
		for i, req := range r.Sent() {
			assert.Equal(t, fmt.Sprint("/", i), req.URL.Path)
		}
	})
}

func TestAWaitEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, bulkhead.Config{MaxInFlight: 1})
		r.hold(t.Context(), t)

		got := r.Get(target)
		got.Refusal(t, bulkhead.ErrFull)
		assert.Equal(t, 5*time.Second, got.Took, "at MaxWait")

		got = r.Do(rebound.Override(t.Context(), rebound.WithMaxElapsed(time.Second)), "GET", target)
		got.Refusal(t, bulkhead.ErrFull)
		assert.Equal(t, time.Second, got.Took, "at WithMaxElapsed")

		for range 20 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			assert.ErrorIs(t, r.Do(ctx, "GET", target).Err, context.DeadlineExceeded)
			cancel()
		}

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		assert.ErrorIs(t, r.Do(ctx, "GET", target).Err, context.Canceled)
		assert.Zero(t, r.Hosts()[0].Waiting)
	})
}

func TestACallHoldsNoSlotDuringItsBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, oneSlot)
		r.Script("a", reply{Status: 503}, reply{}, reply{Err: errors.New("reset")}, reply{})
		time.AfterFunc(guardtest.Backoff/2, func() { assert.Equal(t, 200, r.Get(target).Status) })
		assert.Equal(t, 200, r.Get(target).Status)
		assert.Len(t, r.Sent(), 4)
	})
}

func TestACallNeverWaitsForItsOwnSlot(t *testing.T) {
	long, etag := strings.Repeat("x", 1<<20), http.Header{"Etag": {`"1"`}}
	for name, first := range map[string]step{
		"a failure too long to keep": {Status: 503, Body: long},
		"a failure that stalls":      {Status: 503, Body: long, CutAfter: 1, Stall: true},
		"a redirect":                 {Status: 302, Header: http.Header{"Location": {"/next"}}, Body: long},
		"a download that breaks":     {Header: etag, Body: long, CutAfter: 1000},
	} {
		for proto, serve := range map[string]func(...step) *reboundtest.Server{"HTTP1": reboundtest.NewServer, "HTTP2": reboundtest.NewHTTP2Server} {
			t.Run(name+"/"+proto, func(t *testing.T) {
				srv := serve(first, step{Header: etag, Body: long})
				defer srv.Close()
				b := guardtest.Must(bulkhead.New(oneSlot))
				client := &http.Client{Transport: rebound.NewTransport(srv.Transport(), rebound.WithGuard(b), rebound.WithBackoff(rebound.Constant(0)))}
				got := guardtest.Call(client, guardtest.Request(t.Context(), t, "GET", srv.URL, nil))
				require.NoError(t, got.Err)
				assert.Equal(t, 200, got.Status)
				assert.Len(t, got.Body, len(long))
				assert.Zero(t, b.Hosts()[0].InFlight)
			})
		}
	}
}

func TestAnUpgradedConnectionStaysWritableAndHoldsItsSlot(t *testing.T) {
	srv := reboundtest.NewServer(step{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if conn, rw, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
			defer func() { _ = conn.Close() }()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			_, _ = io.Copy(conn, rw)
		}
	})})
	defer srv.Close()
	b := guardtest.Must(bulkhead.New(oneSlot))
	ctx, cancel := context.WithCancel(t.Context())
	req := guardtest.Request(ctx, t, "GET", srv.URL, nil)
	req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
	resp, err := rebound.NewTransport(srv.Transport(), rebound.WithGuard(b)).RoundTrip(req)
	cancel() // as dialers of WebSockets do
	require.NoError(t, err)

	conn, ok := resp.Body.(io.ReadWriteCloser)
	require.True(t, ok)
	fmt.Fprint(conn, "hi")
	_, err = io.ReadFull(conn, make([]byte, 2))
	assert.NoError(t, err)
	assert.Equal(t, 1, b.Hosts()[0].InFlight)
	conn.Close()
	assert.Zero(t, b.Hosts()[0].InFlight)
}

func TestAPanicReleasesTheSlot(t *testing.T) {
	r := newRig(t, oneSlot)
	ctx := rebound.Override(t.Context(), rebound.WithBeforeAttempt(func(*http.Request, rebound.Attempt) error { panic("hook") }))
	assert.PanicsWithValue(t, "hook", func() { r.Do(ctx, "GET", target) })
	assert.Equal(t, 200, r.Get(target).Status)
}

func TestManyHostsTakeBoundedMemoryAndNoHeldSlotIsForgotten(t *testing.T) {
	r := newRig(t, oneSlot)
	r.hold(t.Context(), t)
	for i := range hostkey.Limit + 100 {
		r.Get(fmt.Sprint("http://host", i))
	}
	assert.Less(t, len(r.Hosts()), hostkey.Limit)
	r.Get(target).Refusal(t, bulkhead.ErrFull)
}

func TestABadConfigNamesTheField(t *testing.T) {
	for want, cfg := range map[string]bulkhead.Config{
		"MaxInFlight is -1": {MaxInFlight: -1},
		"MaxQueue is -2":    {MaxQueue: -2},
		"MaxWait is -1s":    {MaxWait: -time.Second},
	} {
		_, err := bulkhead.New(cfg)
		assert.ErrorContains(t, err, "bulkhead: "+want)
	}
}
