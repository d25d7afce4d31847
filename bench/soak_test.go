package bench

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rebound/rebound"
)

var (
	soakCalls = flag.Int("soak.calls", 1500, "calls of the soak test, for each protocol")
	soakSeed  = flag.Uint64("soak.seed", 1, "seed of the soak test")
	soakPeers = flag.Bool("soak.peers", false, "put the peers through the soak test too")
)

var soakProtocols = []struct {
	name  string
	start func(*httptest.Server)
}{{"HTTP/1.1", (*httptest.Server).Start}, {"HTTP/2", startHTTP2}}

// soakBody returns data as one of the kinds of request body.
func soakBody(t *testing.T, kind int, data []byte, dir string) io.Reader {
	feed := func(w io.WriteCloser) {
		_, _ = w.Write(data)
		_ = w.Close()
	}
	switch kind % 5 {
	case 0:
		return bytes.NewReader(data)
	case 1:
		return io.MultiReader(bytes.NewReader(data))
	case 2:
		r, w := io.Pipe()
		go feed(w)
		return r
	case 3:
		r, w, err := os.Pipe()
		assert.NoError(t, err)
		go feed(w)
		return r
	}
	file, err := os.CreateTemp(dir, "")
	assert.NoError(t, err)
	_, _ = fmt.Fprintf(file, "skip%s", data)
	_, _ = file.Seek(int64(len("skip")), io.SeekStart)
	assert.NoError(t, os.Remove(file.Name()))
	return file
}

func methodOf(id int) string { return []string{http.MethodGet, http.MethodPut, http.MethodPost}[id%3] }

// soak has 32 callers make all the calls of s, and returns the failure of each.
func soak(t *testing.T, rt http.RoundTripper, url string, s *faultyService) []error {
	dir := t.TempDir()
	call := func(id int) error {
		want := bodyOf(id)
		var body io.Reader
		if methodOf(id) != http.MethodGet {
			body, want = soakBody(t, id/3, want, dir), nil
		}
		resp, err := rt.RoundTrip(newRequest(methodOf(id), fmt.Sprint(url, "/", id), body))
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		got, err := io.ReadAll(resp.Body)
		switch {
		case err != nil:
			return err
		case resp.StatusCode >= http.StatusMultipleChoices:
			return fmt.Errorf("%s: %v", resp.Status, rebound.RecordOf(resp, nil))
		case !bytes.Equal(got, want), body != nil && s.calls[id].applied.Load() == 0:
			s.damaged.Add(1)
		}
		return nil
	}
	failures := make([]error, len(s.calls))
	var next atomic.Int64
	var callers sync.WaitGroup
	for range 32 {
		callers.Go(func() {
			for id := int(next.Add(1)) - 1; id < len(failures); id = int(next.Add(1)) - 1 {
				failures[id] = call(id)
			}
		})
	}
	callers.Wait()
	return failures
}

type soakResult struct {
	idempotent, doubled, damaged int
	failed                       []error // idempotent calls
	lost                         []error // POSTs that failed though no server failed them
}

// result is for when the servers have stopped.
func (s *faultyService) result(failures []error) soakResult {
	r := soakResult{damaged: int(s.damaged.Load())}
	for id, err := range failures {
		post := methodOf(id) == http.MethodPost
		if !post {
			r.idempotent++
		} else if s.calls[id].applied.Load() > 1 {
			r.doubled++
		}
		switch {
		case err == nil:
		case !post:
			r.failed = append(r.failed, fmt.Errorf("%s %d: %w", methodOf(id), id, err))
		case !s.calls[id].failed.Load():
			r.lost = append(r.lost, fmt.Errorf("POST %d: %w", id, err))
		}
	}
	return r
}

func (r soakResult) checkWrites(t *testing.T) {
	assert.NoError(t, errors.Join(r.lost...), "POSTs lost")
	assert.Zero(t, r.doubled, "POSTs doubled")
	assert.Zero(t, r.damaged, "bodies damaged")
}

func stopSoakServer(srv *httptest.Server) {
	srv.CloseClientConnections()
	srv.Close()
}

// descriptors returns the number of open files, or 0 on a system with no /proc.
func descriptors() int {
	open, _ := filepath.Glob("/proc/self/fd/*")
	return len(open)
}

// watchLeaks returns a check that no goroutine, descriptor or temporary file has been added.
func watchLeaks(t *testing.T) (check func()) {
	spool := t.TempDir()
	t.Setenv("TMPDIR", spool)
	sink(t, (*httptest.Server).Start) // the runtime opens descriptors of its own for the first socket
	goroutines, open := goleak.IgnoreCurrent(), descriptors()
	return func() {
		assert.Eventually(t, func() bool { return descriptors() <= open }, 5*time.Second, 10*time.Millisecond, "descriptors are left")
		goleak.VerifyNone(t, goroutines)
		left, err := os.ReadDir(spool)
		require.NoError(t, err)
		assert.Empty(t, left)
	}
}

func soakOneHost(t *testing.T, c client, start func(*httptest.Server)) soakResult {
	service := &faultyService{calls: make([]ledger, *soakCalls)}
	srv := startSoakServer(service, start)
	pool := rebound.NewPool()
	pool.TLSClientConfig = trust(srv)
	defer pool.CloseIdleConnections()

	failures := soak(t, c.on(pool, job{wait: 5 * time.Millisecond}), srv.URL, service)
	stopSoakServer(srv)
	return service.result(failures)
}

func TestSoakOfOneHost(t *testing.T) {
	out := newTable(t, fmt.Sprintf("Soak: %d calls, seed %d, %.0f%% of attempts faulty.", *soakCalls, *soakSeed, 100*faultShare),
		"client", "protocol", "idempotent calls failed", "POSTs doubled", "bodies damaged")
	run := func(c client) (results []soakResult) {
		for _, protocol := range soakProtocols {
			r := soakOneHost(t, c, protocol.start)
			out.row(c.name, protocol.name, fmt.Sprintf("%d of %d (%.3f%%)", len(r.failed), r.idempotent, 100*float64(len(r.failed))/float64(r.idempotent)),
				fmt.Sprint(r.doubled), fmt.Sprint(r.damaged))
			results = append(results, r)
		}
		return results
	}
	checkLeaks := watchLeaks(t)

	for _, r := range run(ours) {
		// A call may meet five faults in a row.
		assert.LessOrEqual(t, len(r.failed), r.idempotent/1000, errors.Join(r.failed...))
		r.checkWrites(t)
	}
	checkLeaks()

	if *soakPeers {
		for _, c := range []client{retryable, failsafeGo, oras} {
			run(c)
		}
	}
}
