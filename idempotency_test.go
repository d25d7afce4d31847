package rebound_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/internal/h2test"
)

func TestAPostIsSentOnceWhateverTheFailure(t *testing.T) {
	sentOnce := func(t *testing.T, p protocol, failure step, opts ...rebound.Option) {
		for _, body := range []io.Reader{nil, strings.NewReader("pay"), streamOf("pay")} {
			srv := p.serve(t, ok, failure)
			get(t, clientOf(srv), srv.URL) // net/http is bolder on a warm connection

			r := do(clientOf(srv, opts...), request(t, "POST", srv.URL, body))

			assert.Equal(t, rebound.ReasonUnsafe, r.Reason)
			assert.Len(t, srv.Requests(), 2)
		}
	}
	eachProtocol(t, func(t *testing.T, p protocol) {
		sentOnce(t, p, reset)
		sentOnce(t, p, step{Status: 502})
	})
	always := rebound.WithStrategy(func(rebound.Attempt) rebound.Decision { return rebound.Retry() })
	eachInVirtualTime(t, func(t *testing.T, p protocol) {
		sentOnce(t, p, step{Delay: time.Minute}, always, rebound.WithAttemptTimeout(time.Second))
	})
}

func TestAStreamedPostGetsNoGetBodyForNetHTTPToResendWith(t *testing.T) {
	hook := rebound.WithBeforeAttempt(func(*http.Request, rebound.Attempt) error { return nil })
	for _, fault := range h2test.Faults {
		for _, option := range []rebound.Option{{}, hook} {
			srv := h2test.Start(t, fault, 100)

			do(clientOn(srv.Pool, option), request(t, "POST", srv.URL, streamOf("pay"))).fails(t, 1, rebound.ReasonUnsafe)

			assert.Equal(t, 1, srv.Requests(), fault.Name)
		}
	}
}

func TestOnlyIdempotentMethodsAreRepeated(t *testing.T) {
	for attempts, methods := range map[int]string{
		3: "GET HEAD PUT DELETE OPTIONS TRACE QUERY PROPFIND MKCOL UNLOCK",
		1: "POST PATCH CONNECT LOCK PURGE get",
	} {
		for method := range strings.FieldsSeq(methods) {
			assert.Len(t, do(clientOn(statuses(503)), request(t, method, anyURL, nil)).Attempts, attempts, method)
		}
	}
}

func TestPermissionsToRepeatAPost(t *testing.T) {
	type options = []rebound.Option
	for name, tc := range map[string]struct {
		options  options
		header   http.Header
		attempts int
	}{
		"allowed":              {options: options{rebound.AllowMethods("post")}, attempts: 3},
		"allowed earlier":      {options: options{rebound.AllowMethods("POST"), rebound.AllowMethods("PATCH")}, attempts: 3},
		"another is allowed":   {options: options{rebound.AllowMethods("PATCH")}, attempts: 1},
		"withdrawn":            {options: options{rebound.AllowMethods("POST"), rebound.AllowMethods()}, attempts: 1},
		"key":                  {header: header("Idempotency-Key", "k"), attempts: 3},
		"X- key":               {header: header("X-Idempotency-Key", "k"), attempts: 3},
		"key in lower case":    {header: http.Header{"idempotency-key": {"k"}}, attempts: 3},
		"key that is not sent": {header: http.Header{"Idempotency-Key": nil}, attempts: 3},
		"blank key":            {header: header("Idempotency-Key", " "), attempts: 1},
		"generated key":        {options: options{rebound.WithIdempotencyKeys(true)}, attempts: 3},
		"key from a hook": {attempts: 1, options: options{rebound.WithBeforeAttempt(func(r *http.Request, _ rebound.Attempt) error {
			r.Header.Set("Idempotency-Key", "may differ each time")
			return nil
		})}},
	} {
		t.Run(name, func(t *testing.T) {
			srv := h1.serve(t, unavailable)
			req := request(t, "POST", srv.URL, streamOf("pay"))
			if tc.header != nil {
				req.Header = tc.header
			}

			do(clientOf(srv, tc.options...), req)

			require.Len(t, srv.Requests(), tc.attempts)
			received(t, srv, tc.attempts-1, strings.NewReader("pay"))
		})
	}
}

func TestAGeneratedKeyIsOnePerCall(t *testing.T) {
	srv := h1.serve(t, unavailable, ok)
	client := clientOf(srv, rebound.WithIdempotencyKeys(true))
	own := request(t, "POST", srv.URL, nil)
	own.Header.Set("Idempotency-Key", "mine")

	for _, req := range []*http.Request{request(t, "POST", srv.URL, nil), request(t, "POST", srv.URL, nil), own, request(t, "GET", srv.URL, nil)} {
		do(client, req)
	}

	var keys []string
	for _, got := range srv.Requests() {
		keys = append(keys, got.Header.Get("Idempotency-Key"))
	}
	assert.Regexp(t, `^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`, keys[0])
	assert.Equal(t, keys[0], keys[1])
	assert.NotEqual(t, keys[0], keys[2])
	assert.Equal(t, []string{"mine", ""}, keys[3:])
}

func TestNeverSentNeedsProof(t *testing.T) {
	allow := rebound.AllowWhen(rebound.NeverSent)
	post := func(base http.RoundTripper, url string) result {
		return do(clientOn(base, allow), request(t, "POST", url, streamOf("pay")))
	}

	post(rebound.NewPool(), "http://"+refusedAddr(t)).fails(t, 3, rebound.ReasonAttempts)

	eachProtocol(t, func(t *testing.T, p protocol) {
		srv := p.serve(t, reset)
		post(srv.Transport(), srv.URL).fails(t, 1, rebound.ReasonUnsafe)
	})

	silent := baseFunc(func(*http.Request) (*http.Response, error) { return nil, io.EOF })
	post(silent, anyURL).fails(t, 1, rebound.ReasonUnsafe)
}

func TestAllowWhenJudgesEachFailure(t *testing.T) {
	client := clientOn(statuses(401, 503, 200), rebound.WithStatusCodes(401, 503),
		rebound.AllowWhen(func(a rebound.Attempt) bool { return a.StatusCode == 401 }))

	do(client, request(t, "POST", anyURL, streamOf("pay"))).is(t, 503, 2, rebound.ReasonUnsafe)
}

func TestABlankKeyDoesNotLetNetHTTPResendAPost(t *testing.T) {
	srv := h1.serve(t, ok, reset)
	get(t, clientOf(srv), srv.URL)
	req := request(t, "POST", srv.URL, strings.NewReader("pay"))
	req.Header.Set("Idempotency-Key", "")

	do(clientOf(srv), req).fails(t, 1, rebound.ReasonUnsafe)

	assert.Len(t, srv.Requests(), 2)
}

func TestOverHTTP2APostIsResentOnlyIfTheServerDidNotProcessIt(t *testing.T) {
	post := func(t *testing.T, srv *h2test.Server) result {
		return do(clientOn(srv.Pool), request(t, "POST", srv.URL, strings.NewReader("pay")))
	}
	for _, fault := range h2test.Faults {
		t.Run(fault.Name, func(t *testing.T) {
			srv := h2test.Start(t, fault, 1)
			r := post(t, srv)
			if !fault.Unprocessed {
				r.fails(t, 1, rebound.ReasonUnsafe)
				assert.Equal(t, 1, srv.Requests())
				return
			}
			r.is(t, 200, 1, rebound.ReasonAnswered)
			assert.Equal(t, "pay", r.body)

			// Not in parallel: the answers of another test's host could earn it more resends.
			guardtest.Bubble(t, "for good", func(t *testing.T) {
				srv := h2test.StartInMemory(t, fault, 100)
				post(t, srv).fails(t, 1, rebound.ReasonUnsafe)
				assert.Equal(t, 5, srv.Requests())
			})
		})
	}
}

func TestAHooksOwnRequestsAreNoEvidenceOfWhatWasSent(t *testing.T) {
	post := func(base http.RoundTripper, url, tokenURL string) result {
		return do(clientOn(base, rebound.AllowWhen(rebound.NeverSent), rebound.WithBeforeAttempt(func(req *http.Request, _ rebound.Attempt) error {
			do(&http.Client{Transport: rebound.NewPool()}, request(t, "GET", tokenURL, nil).WithContext(req.Context()))
			return nil
		})), request(t, "POST", url, nil))
	}
	refused := "http://" + refusedAddr(t)

	post(rebound.NewPool(), refused, h1.serve(t).URL).fails(t, 3, rebound.ReasonAttempts)
	post(baseFunc(func(*http.Request) (*http.Response, error) { return nil, io.EOF }), anyURL, refused).fails(t, 1, rebound.ReasonUnsafe)
}

// staleConn fails its writes once told to, as one that the server has closed may.
type staleConn struct {
	net.Conn
	stale *atomic.Bool
}

func (c staleConn) Write(p []byte) (int, error) {
	if c.stale.Swap(false) {
		return 0, syscall.EPIPE
	}
	return c.Conn.Write(p)
}

func TestOverHTTP1APostThatCouldNotBeWrittenStillArrives(t *testing.T) {
	srv := quietTLSServer(t, nil)
	var stale atomic.Bool
	pool := srv.Client().Transport.(*http.Transport)
	pool.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return staleConn{conn, &stale}, err
	}
	get(t, clientOn(pool), srv.URL)
	stale.Store(true)

	do(clientOn(pool), request(t, "POST", srv.URL, strings.NewReader("pay"))).is(t, 404, 1, rebound.ReasonAnswered)
}

func TestNotAppliedRepeatsAPostOnlyWhenTheServerDidNotAct(t *testing.T) {
	allow := rebound.AllowWhen(rebound.NotApplied)
	post := func(failure step, opts ...rebound.Option) int {
		srv := h1.serve(t, failure, ok)
		do(clientOf(srv, opts...), request(t, "POST", srv.URL, streamOf("pay")))
		return len(srv.Requests())
	}
	for _, failure := range []step{
		{Status: 408}, {Status: 425}, {Status: 429}, {Status: 529}, {Status: 500, Header: header("X-Should-Retry", "true")},
		{Status: 403, Header: header("X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "0")},
	} {
		assert.Equal(t, 2, post(failure, allow), failure)
		assert.Equal(t, 1, post(failure), "it stays opt-in")
	}
	for _, failure := range []step{
		reset, unavailable, {Status: 500, Header: header("Stripe-Should-Retry", "true")}, {Status: 429, Header: header("X-Should-Retry", "false")},
	} {
		assert.Equal(t, 1, post(failure, allow), failure)
	}
	do(clientOn(rebound.NewPool(), allow), request(t, "POST", "http://"+refusedAddr(t), nil)).fails(t, 3, rebound.ReasonAttempts)
}

func TestRulesAddUpWithinALevelAndReplaceThoseOfAnother(t *testing.T) {
	after := func(status int) rebound.Option {
		return rebound.AllowWhen(func(a rebound.Attempt) bool { return a.StatusCode == status })
	}
	attempts := func(ctx context.Context, opts ...rebound.Option) int {
		return len(do(clientOn(statuses(502, 503, 200), opts...), request(t, "POST", anyURL, nil).WithContext(ctx)).Attempts)
	}
	ctx := t.Context()
	assert.Equal(t, 3, attempts(ctx, after(502), after(503)))
	assert.Equal(t, 3, attempts(rebound.Override(ctx, after(502), after(503))))
	assert.Equal(t, 1, attempts(ctx, after(502), rebound.AllowWhen(nil), after(503)))
	assert.Equal(t, 1, attempts(ctx, after(502), rebound.WithRoute(rebound.Route{}, after(503))))
	assert.Equal(t, 1, attempts(rebound.Override(rebound.Override(ctx, after(502)), after(503))))
}
