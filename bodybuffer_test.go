package rebound_test

import (
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/testenv"
)

func TestABodyThatCannotBeRecordedIsSentWholeAndOnce(t *testing.T) {
	const size = 3 << 20
	eachProtocol(t, func(t *testing.T, p protocol) {
		for name, option := range map[string]func(*testing.T) rebound.Option{
			"over the limit": func(*testing.T) rebound.Option { return rebound.WithBodyBuffer(1<<10, 1<<20) },
			"no disk": func(t *testing.T) rebound.Option {
				t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
				return rebound.Option{}
			},
		} {
			t.Run(name, func(t *testing.T) {
				srv := p.serve(t, unavailable, ok)

				r := do(clientOf(srv, option(t)), request(t, "PUT", srv.URL, noise(1, size)))

				r.is(t, 503, 1, rebound.ReasonBody)
				received(t, srv, 0, noise(1, size))
			})
		}
	})
}

func TestTheBodyBufferIsSharedByCallsAndGivenBack(t *testing.T) {
	const size = 3 << 20
	waiting, resume := make(chan struct{}), make(chan struct{})
	srv := h1.serve(t, unavailable, unavailable, ok, unavailable, ok)
	client := clientOf(srv, rebound.WithBodyBuffer(1<<20, 4<<20))
	held := rebound.Override(t.Context(), rebound.WithListener(rebound.Listener{
		OnRetry: func(context.Context, rebound.Attempt, time.Duration) { close(waiting); <-resume },
	}))
	first := make(chan result)
	req := request(t, "PUT", srv.URL, noise(1, size)).WithContext(held)
	go func() { first <- do(client, req) }()
	<-waiting

	do(client, request(t, "PUT", srv.URL, noise(2, size))).is(t, 503, 1, rebound.ReasonBody)
	close(resume)
	(<-first).is(t, 200, 2, rebound.ReasonAnswered)
	do(client, request(t, "PUT", srv.URL, noise(3, size))).is(t, 200, 2, rebound.ReasonAnswered)
}

// watchTempFiles returns a function that counts the temporary files that are open.
func watchTempFiles(t *testing.T) func() int {
	if runtime.GOOS != "linux" {
		t.Skip("looks for open files in /proc")
	}
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	return func() (n int) {
		fds, _ := filepath.Glob("/proc/self/fd/*")
		for _, fd := range fds {
			if target, _ := os.Readlink(fd); strings.HasPrefix(target, dir) {
				n++
			}
		}
		return n
	}
}

func TestNoTempFileIsVisibleOrOutlivesItsCall(t *testing.T) {
	open := watchTempFiles(t)
	during := rebound.WithListener(rebound.Listener{OnRetry: func(context.Context, rebound.Attempt, time.Duration) {
		names, _ := os.ReadDir(os.TempDir())
		assert.Empty(t, names)
		assert.Equal(t, 1, open())
	}})

	for _, end := range []step{ok, unavailable, reset} {
		srv := h1.serve(t, unavailable, end)
		do(clientOf(srv, during), request(t, "PUT", srv.URL, noise(1, 2<<20)))
		assert.Zero(t, open())
	}
}

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

var rampPattern = noiseText(9, 100_003)

// A ramp is a long stream that is cheap to make and has no power-of-two period.
type ramp struct{ left int64 }

func (r *ramp) Read(p []byte) (int, error) {
	if r.left == 0 {
		return 0, io.EOF
	}
	n := copy(p, rampPattern[len(rampPattern)-int((r.left-1)%int64(len(rampPattern)))-1:])
	r.left -= int64(n)
	return n, nil
}

type zeros struct{}

func (zeros) ReadAt(p []byte, _ int64) (int, error) { clear(p); return len(p), nil }

func TestLargeUploadsKeepTheHeapFlat(t *testing.T) {
	size := testenv.Size[int64](48<<20, 1<<30)
	sparse := fileWith(t, "")
	require.NoError(t, os.Truncate(sparse.Name(), size))
	for name, body := range map[string]io.Reader{"generator": &ramp{left: size}, "file": sparse, "section": io.NewSectionReader(zeros{}, 0, size)} {
		var got int64
		sink := baseFunc(func(req *http.Request) (*http.Response, error) {
			defer req.Body.Close()
			got, _ = io.Copy(io.Discard, req.Body)
			return respond(req, 200), nil
		})

		allocated := allocatedBy(func() { do(clientOn(sink), request(t, "PUT", anyURL, body)).is(t, 200, 1, rebound.ReasonAnswered) })

		assert.Equal(t, size, got, name)
		assert.Less(t, allocated, uint64(8<<20), name)
	}
}
