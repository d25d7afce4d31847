package rebound_test

import (
	"context"
	"io"
	"net/http"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/testenv"
)

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// heldByWaitingCalls returns the MiB that n calls take while all of them wait to retry.
func heldByWaitingCalls(t *testing.T, n int, base baseFunc, body func() io.Reader, check func(result), opts ...rebound.Option) (held float64) {
	synctest.Test(t, func(t *testing.T) {
		client := clientOn(base, append(opts, everySecond, rebound.WithBudget(nil), rebound.WithMaxAttempts(2))...)
		before := liveHeap()
		var calls sync.WaitGroup
		for range n {
			calls.Go(func() { check(do(client, request(t, "PUT", anyURL, body()))) })
		}
		synctest.Wait()
		held = float64(liveHeap()-before) / (1 << 20)
		calls.Wait()
	})
	t.Logf("%d waiting calls hold %.0f MiB", n, held)
	return held
}

// limitedMemory returns the limit in MiB, and its option. A long run has the default.
func limitedMemory() (int, rebound.Option) {
	if limit := testenv.Scale(8, 256); limit != 256 {
		return limit, rebound.WithMemoryLimit(int64(limit) << 20)
	}
	return 256, rebound.Option{}
}

func TestUploadsTogetherKeepToTheMemoryLimit(t *testing.T) {
	const size = 400 << 10
	limit, option := limitedMemory()
	calls := testenv.Scale(100, 2500)
	held := heldByWaitingCalls(t, calls, func(req *http.Request) (*http.Response, error) {
		n, _ := io.Copy(io.Discard, req.Body)
		assert.EqualValues(t, size, n)
		return respond(req, 503), req.Body.Close()
	}, func() io.Reader { return &ramp{left: size} }, func(r result) { assert.Equal(t, rebound.ReasonAttempts, r.Reason) }, option)

	assert.Less(t, held, float64(limit)+float64(calls)/64, "16 KiB for each call besides")
}

func TestFailedResponsesTogetherKeepToTheMemoryLimit(t *testing.T) {
	const size = 256 << 10
	limit, option := limitedMemory()
	calls, page := testenv.Scale(100, 4000), make([]byte, size)
	_, _ = io.ReadFull(&ramp{left: size}, page)
	refusesRetries := withCustomGuard(rebound.StageBreaker, func(req *http.Request, next rebound.Next) rebound.Attempt {
		if next.Number() > 1 {
			return next.Refuse(req, assert.AnError, 0)
		}
		return next.Send(req)
	})
	held := heldByWaitingCalls(t, calls, func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: 503, Body: io.NopCloser(&ramp{left: size})}, nil
	}, func() io.Reader { return nil }, func(r result) { assert.True(t, r.body == string(page)) }, option, refusesRetries) //nolint:testifylint // Equal would print them.

	assert.Less(t, held, float64(limit)+float64(calls)/64, "16 KiB for each call besides")
}

func TestMemoryComesBackHoweverACallEnds(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing")) // so only memory can keep a body
	page := step{Status: 503, Body: noiseText(1, 200<<10)}
	eachProtocol(t, func(t *testing.T, p protocol) {
		limit := rebound.WithMemoryLimit(1 << 20)
		for range 3 {
			for _, end := range []step{ok, page, reset} {
				srv := p.serve(t, page, end)
				ctx, cancel := context.WithCancel(t.Context())
				_, _ = clientOf(srv, limit).Do(request(t, "PUT", srv.URL, noise(1, 300<<10)).WithContext(ctx)) // never closed
				cancel()
				assert.Greater(t, len(srv.Requests()), 1)
				received(t, srv, 1, noise(1, 300<<10))
			}
		}
	})
}

func TestWithNeitherMemoryNorDiskAFailedResponseIsStillWhole(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	page := noiseText(1, 100<<10)
	srv := h1.serve(t, step{Status: 503, Body: page})
	req := request(t, "PUT", srv.URL, streamOf("data"))
	req.GetBody = func() (io.ReadCloser, error) { return nil, assert.AnError }

	r := do(clientOf(srv, rebound.WithMemoryLimit(0), rebound.WithBackoff(rebound.Constant(time.Millisecond))), req)

	r.is(t, 503, 2, rebound.ReasonBody)
	sameBytes(t, page, r.body)
}

func TestABufferedResponseThatFitsInMemoryCostsNoFile(t *testing.T) {
	open := watchTempFiles(t)
	synctest.Test(t, func(t *testing.T) {
		endsLate, w := io.Pipe()
		go func() { _, _ = io.WriteString(w, "hello"); time.Sleep(5 * time.Second); _ = w.Close() }()
		for length, body := range map[int64]io.ReadCloser{-1: endsLate, 40 << 10: streamOf(noiseText(1, 40<<10))} {
			resp, err := clientOn(baseFunc(func(*http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: 200, ContentLength: length, Body: body}, nil
			}), rebound.WithBufferedResponse(1<<20), rebound.WithMemoryLimit(40<<10)).Get(anyURL)
			require.NoError(t, err)
			time.Sleep(10 * time.Second)

			assert.Zero(t, open(), "length %d", length)
			require.NoError(t, resp.Body.Close())
		}
	})
}
