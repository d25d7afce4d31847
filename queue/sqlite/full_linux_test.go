package sqlite_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/queue"
)

const (
	onSmallDisks = "REBOUND_TEST_SMALL_DISKS"
	noMounting   = "cannot mount"
	patience     = time.Minute
)

// inOwnNamespace reports whether the test may mount disks. If not, it has run the
// test in a process that may, and whose mounts nobody else sees.
func inOwnNamespace(t *testing.T) bool {
	if os.Getenv(onSmallDisks) != "" {
		return true
	}
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), onSmallDisks+"=1")
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	out, err := child.CombinedOutput()
	if child.Process == nil || strings.Contains(string(out), noMounting) {
		testenv.Missing(t, "user namespaces, to mount a small disk")
	}
	assert.NoError(t, err, "%s", out)
	return false
}

func smallDisk(t *testing.T, megabytes int) (dir string) {
	dir = t.TempDir()
	require.NoError(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%dm", megabytes)), noMounting)
	t.Cleanup(func() { assert.NoError(t, syscall.Unmount(dir, 0)) })
	return dir
}

// fillDisk takes every free byte, as another program would.
func fillDisk(t *testing.T, dir string) {
	f, err := os.CreateTemp(dir, "filler")
	require.NoError(t, err)
	defer func() { assert.NoError(t, f.Close()) }()
	for block := make([]byte, 4096); err == nil; {
		_, err = f.Write(block)
	}
	require.ErrorIs(t, err, syscall.ENOSPC)
}

// A receiver fails each request once, with a long error, and then counts it.
type receiver struct {
	mu    sync.Mutex
	tries map[string]int
}

func (r *receiver) RoundTrip(req *http.Request) (*http.Response, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tries[req.URL.Path]++; r.tries[req.URL.Path] == 1 {
		return nil, errors.New(strings.Repeat("down ", 200))
	}
	return &http.Response{StatusCode: http.StatusOK}, nil
}

func TestAWorkerDrainsItsBacklogOnAFullDisk(t *testing.T) {
	testenv.Full(t)
	if !inOwnNamespace(t) {
		return
	}
	for name, c := range map[string]struct {
		megabytes, size, most int
		restart               bool
	}{
		"filled by small requests":          {megabytes: 5, size: 1000, most: 1e6},
		"filled by large requests":          {megabytes: 40, size: 3 << 20, most: 1e6},
		"filled by another program":         {megabytes: 20, size: 100, most: 2000},
		"filled while no worker ran":        {megabytes: 20, size: 1000, most: 500, restart: true},
		"filled by requests, and restarted": {megabytes: 8, size: 20_000, most: 1e6, restart: true},
	} {
		t.Run(name, func(t *testing.T) {
			dir := smallDisk(t, c.megabytes)
			path := filepath.Join(dir, "queue.db")
			server := &receiver{tries: map[string]int{}}
			cfg := queue.Config{Transport: rebound.NewTransport(server, rebound.WithBudget(nil)), Backoff: rebound.Constant(0)}
			store := open(t, path)
			q, err := queue.New(store, cfg)
			require.NoError(t, err)
			put := func(id string) error {
				req, _ := http.NewRequest(http.MethodPut, "http://a.test"+id, strings.NewReader(strings.Repeat("x", c.size)))
				_, err := q.Enqueue(req)
				return err
			}
			want := map[string]int{}
			for i := 0; i < c.most && put(fmt.Sprint("/", i)) == nil; i++ {
				want[fmt.Sprint("/", i)] = 2
			}
			require.NotEmpty(t, want)
			if c.restart {
				require.NoError(t, store.Close())
				fillDisk(t, dir)
				require.NoError(t, open(t, path).Close(), "a look at the store")
			}
			fillDisk(t, dir)
			if c.restart {
				q, err = queue.New(open(t, path), cfg)
				require.NoError(t, err)
			}

			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			require.NoError(t, q.Drain(ctx))
			assert.Equal(t, want, server.tries)
			assert.Eventually(t, func() bool { return put("/once there is room") == nil }, patience, 100*time.Millisecond)
		})
	}
}

// An older program kept no room, so there is only the little that someone has freed.
func TestAWorkerNeedsLittleRoomToDrainAFileThatHasNoSpare(t *testing.T) {
	testenv.Full(t)
	if !inOwnNamespace(t) {
		return
	}
	dir := smallDisk(t, 20)
	path := filepath.Join(dir, "queue.db")
	store := open(t, path)
	var entries []queue.Entry
	for i := range 3000 {
		entries = append(entries, secret(i, 1000))
	}
	addAll(t, store, entries)
	require.NoError(t, store.Close())
	execute(t, path, "DROP TABLE clock; PRAGMA auto_vacuum = NONE; VACUUM")
	require.NoError(t, os.Truncate(path+"-spare", 300_000))
	fillDisk(t, dir)
	require.NoError(t, os.Remove(path+"-spare"))

	c, err := open(t, path).Consume(t.Context(), 1000)
	require.NoError(t, err)
	defer c.Close()
	for left := len(entries); left > 0; {
		claims, err := c.Claim(t.Context(), func(string) bool { return true })
		require.NoError(t, err)
		require.NotEmpty(t, claims)
		var settling sync.WaitGroup
		for _, got := range claims {
			settling.Go(func() { assert.NoError(t, got.Settle(t.Context(), queue.Progress{State: queue.Delivered})) })
		}
		settling.Wait()
		left -= len(claims)
	}
}

func TestAnEmptiedFileShrinksOnAFullDisk(t *testing.T) {
	if !inOwnNamespace(t) {
		return
	}
	dir := smallDisk(t, 30)
	path := filepath.Join(dir, "queue.db")
	store := open(t, path)
	for i := range 8 {
		require.NoError(t, store.Add(t.Context(), secret(i, 1<<20)))
	}
	require.NoError(t, store.Close())
	execute(t, path, "DELETE FROM entries")
	reader, err := sql.Open("sqlite", path) // keeps the index of the log, so that the spare file stays whole
	require.NoError(t, err)
	require.NoError(t, reader.QueryRow("SELECT count(*) FROM entries").Scan(new(int)))
	defer func() { assert.NoError(t, reader.Close()) }()
	fillDisk(t, dir)

	require.NoError(t, open(t, path).Close())
	assert.Less(t, len(read(t, path)), 1<<20)
}
