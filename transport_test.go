package rebound_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
)

func TestAttemptLimitCountsTheFirst(t *testing.T) {
	for limit, want := range map[int]int{0: 0, 1: 1, 2: 2, 3: 3} {
		srv := h1.serve(t, unavailable)
		var w waits
		r := get(t, clientOf(srv, rebound.WithMaxAttempts(limit), w.option()), srv.URL)

		assert.Len(t, srv.Requests(), want)
		assert.Len(t, w.list, max(want-1, 0))
		if limit == 0 {
			assert.ErrorContains(t, r.err, "WithMaxAttempts")
		}
	}
}

func TestDefaultsMakeFiveAttemptsOnADoublingSchedule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w waits
		client := &http.Client{Transport: rebound.NewTransport(statuses(503), w.option())}

		r := get(t, client, anyURL)

		r.is(t, 503, 5, rebound.ReasonAttempts)
		var total time.Duration
		for i, wait := range w.list {
			nominal := 200 * time.Millisecond << i
			assert.InDelta(t, nominal, wait, float64(nominal/2))
			total += wait
		}
		assert.Equal(t, total, r.took)
	})
}

func TestTheLastResponseIsReturnedWhole(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, size := range []int64{1, 64 << 10, 1 << 20} {
			last := noiseText(3, size)
			srv := p.serve(t, step{Status: 429, Body: noiseText(1, size)}, step{Status: 429, Body: noiseText(2, size)}, step{Status: 429, Body: last})

			r := get(t, clientOf(srv), srv.URL)

			r.is(t, 429, 3, rebound.ReasonAttempts)
			sameBytes(t, last, r.body)
		}
	})
}

func TestFailedResponsesGiveTheirConnectionBack(t *testing.T) {
	srv := h1.serve(t, unavailable, unavailable, ok)
	srv.Transport().MaxConnsPerHost = 1

	get(t, clientOf(srv), srv.URL).is(t, 200, 3, rebound.ReasonAnswered)

	got := srv.Requests()
	assert.Equal(t, got[0].RemoteAddr, got[2].RemoteAddr)
}

func TestAFailedResponseThatStallsOrNeverEndsIsAbandoned(t *testing.T) {
	t.Parallel()
	endless := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
		_, _ = io.Copy(w, noise(1, 1<<30))
	})
	eachProtocol(t, func(t *testing.T, p protocol) {
		srv := p.serve(t, step{Status: 503, Body: "more to come", CutAfter: 1, Stall: true}, step{Handler: endless}, ok)
		srv.Transport().MaxConnsPerHost = 1

		get(t, clientOf(srv), srv.URL).is(t, 200, 3, rebound.ReasonAnswered)
	})
}

func TestAFailingHostLeavesTheConnectionsOfOthersAlone(t *testing.T) {
	healthy, failing := h1.serve(t, ok), h1.serve(t, unavailable)
	client := rebound.NewClient(quick()...)

	for _, url := range []string{healthy.URL, failing.URL, healthy.URL} {
		require.NoError(t, get(t, client, url).err)
	}

	got := healthy.Requests()
	assert.Equal(t, got[0].RemoteAddr, got[1].RemoteAddr)
}

func TestCancellationEndsTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := memory.serve(t, unavailable)
		ctx, cancel := context.WithCancelCause(t.Context())
		shutdown := errors.New("shutting down")
		time.AfterFunc(50*time.Millisecond, func() { cancel(shutdown) })
		client := clientOf(srv, rebound.WithBackoff(rebound.Constant(10*time.Second)))

		r := do(client, request(t, "GET", srv.URL, nil).WithContext(ctx))

		r.fails(t, 1, rebound.ReasonCanceled)
		assert.ErrorIs(t, r.err, context.Canceled)
		assert.ErrorIs(t, r.err, shutdown)
		assert.Equal(t, 50*time.Millisecond, r.took)
	})
}

func TestCancellationDuringAnAttemptIsNotRetried(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		ctx, cancel := context.WithCancel(t.Context())
		srv := p.serve(t, unavailable, step{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			cancel()
			<-r.Context().Done()
		})})

		r := do(clientOf(srv), request(t, "GET", srv.URL, nil).WithContext(ctx))

		r.fails(t, 2, rebound.ReasonCanceled)
		assert.ErrorIs(t, r.err, context.Canceled)
	})
}

func TestNoWaitBeginsThatWouldPassTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := memory.serve(t, step{Status: 429, Header: header("Retry-After", "10"), Body: "later"})
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		timed := clientOf(srv)
		timed.Timeout = 2 * time.Second

		for _, r := range []result{do(clientOf(srv), request(t, "GET", srv.URL, nil).WithContext(ctx)), get(t, timed, srv.URL)} {
			r.is(t, 429, 1, rebound.ReasonDeadline)
			assert.Equal(t, "later", r.body)
			assert.Zero(t, r.took)
		}
	})
}

func TestMaxElapsedStopsBeforeAWaitThatWouldPassIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := memory.serve(t, step{Status: 503, Delay: time.Second})
		client := clientOf(srv, rebound.WithMaxAttempts(100),
			rebound.WithBackoff(rebound.Constant(time.Second)), rebound.WithMaxElapsed(4500*time.Millisecond))

		r := get(t, client, srv.URL)

		r.is(t, 503, 3, rebound.ReasonElapsed)
		assert.Equal(t, 5*time.Second, r.took, "the last attempt is not interrupted")
	})
}

func TestStackedTransportsDoNotMultiplyAttempts(t *testing.T) {
	for name, failure := range map[string]step{"status": unavailable, "error": reset} {
		t.Run(name, func(t *testing.T) {
			srv := h1.serve(t, failure)
			var w waits
			req := request(t, "PUT", srv.URL, streamOf("data"))

			r := do(rebound.Wrap(clientOf(srv), quick()...), req.WithContext(rebound.Override(t.Context(), rebound.WithMaxAttempts(4), w.option())))

			assert.Len(t, srv.Requests(), 4)
			assert.Len(t, r.Attempts, 4)
			assert.Equal(t, rebound.ReasonAttempts, r.Reason)
		})
	}
}

func TestAnOverridesHooksRunOnceInStackedTransports(t *testing.T) {
	srv := h1.serve(t, ok)
	ctx := rebound.Override(t.Context(), rebound.WithBeforeAttempt(func(req *http.Request, _ rebound.Attempt) error {
		req.Header.Add("X-Signature", "signed")
		return nil
	}))

	do(rebound.Wrap(clientOf(srv)), request(t, "GET", srv.URL, nil).WithContext(ctx))

	assert.Equal(t, []string{"signed"}, srv.Requests()[0].Header["X-Signature"])
}

func TestAnOuterTransportRetriesWhatAnInnerOneLeftAlone(t *testing.T) {
	inner := clientOn(statuses(409, 200))
	get(t, rebound.Wrap(inner, quick(rebound.WithStatusCodes(409))...), anyURL).is(t, 200, 2, rebound.ReasonAnswered)
}

func TestCarelessBasesAreForgiven(t *testing.T) {
	bare := baseFunc(func(*http.Request) (*http.Response, error) { return &http.Response{StatusCode: 503}, nil })
	get(t, clientOn(bare, everyWrapper()...), anyURL).is(t, 503, 3, rebound.ReasonAttempts)

	nothing := baseFunc(func(*http.Request) (*http.Response, error) { return nil, nil })
	get(t, clientOn(nothing), anyURL).fails(t, 1, rebound.ReasonPermanent)
}
