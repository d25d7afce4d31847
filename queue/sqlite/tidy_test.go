package sqlite_test

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/queue"
)

// secret returns an entry whose request repeats its id, for about so many bytes.
func secret(n, size int) queue.Entry {
	e := entry(fmt.Sprintf("%06d", n), fmt.Sprint("host", n%7))
	e.Request = []byte(strings.Repeat("<"+e.ID+">", size/8))
	return e
}

var secretPattern = regexp.MustCompile(`<(\d{6})>`)

// onDisk returns the ids of the secrets that can be read in the files of a store,
// and the size of those files.
func onDisk(t *testing.T, path string) (ids map[string]bool, size int) {
	t.Helper()
	files, err := filepath.Glob(path + "*")
	require.NoError(t, err)
	ids = map[string]bool{}
	for _, file := range files {
		data := read(t, file)
		size += len(data)
		for _, match := range secretPattern.FindAllSubmatch(data, -1) {
			ids[string(match[1])] = true
		}
	}
	return ids, size
}

func addAll(t *testing.T, store queue.Store, entries []queue.Entry) {
	var adding sync.WaitGroup
	for _, e := range entries {
		adding.Go(func() { assert.NoError(t, store.Add(t.Context(), e)) })
	}
	adding.Wait()
}

// Requests leave in any order, so SQLite moves the others from page to page.
func TestOnlyStoredRequestsCanBeReadInTheFiles(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		path := newPath(t)
		store := open(t, path)
		stored := map[string]bool{}
		for round := range 6 {
			var entries []queue.Entry
			for i := range 1500 {
				entries = append(entries, secret(round*1500+i, []int{100, 300, 700, 1500}[random.IntN(4)]+i%100/99*9000))
			}
			addAll(t, store, entries)
			for range 3 {
				var leaving []string
				for _, e := range list(t, store) {
					if stored[e.ID] = true; random.IntN(3) == 0 {
						leaving = append(leaving, e.ID)
						delete(stored, e.ID)
					}
				}
				_, err := store.Remove(t.Context(), queue.Filter{IDs: leaving})
				require.NoError(t, err)
			}
			time.Sleep(10 * time.Second)
			readable, _ := onDisk(t, path)
			for id := range stored {
				delete(readable, id)
			}
			assert.Empty(t, readable)
		}
	})
}

func TestADeliveredRequestIsErasedAndTheFilesShrink(t *testing.T) {
	t.Parallel()
	for name, finish := range map[string]func(t *testing.T, closeStore func() error){
		"while the store is open": func(*testing.T, func() error) { time.Sleep(2 * time.Second) },
		"when one of two closes":  func(t *testing.T, closeStore func() error) { require.NoError(t, closeStore()) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path := newPath(t)
				store := open(t, path)
				open(t, path)
				for i := range 20 {
					require.NoError(t, store.Add(t.Context(), secret(i, 500_000)))
				}
				c := consume(t, store)
				for range 19 {
					require.NoError(t, claim(t, c)[0].Settle(t.Context(), queue.Progress{State: queue.Delivered}))
				}
				left := list(t, store)[0].ID
				finish(t, store.Close)
				readable, size := onDisk(t, path)
				assert.Equal(t, map[string]bool{left: true}, readable)
				assert.Less(t, size, 2<<20)
			})
		})
	}
}

func TestAnOlderFileIsClearedOfWhatWasDeliveredFromIt(t *testing.T) {
	path := newPath(t)
	require.NoError(t, os.WriteFile(path, read(t, "../testdata/v1.db"), 0o600))
	execute(t, path, `INSERT INTO requests VALUES (99, CAST(replace(hex(zeroblob(500000)), '00', '<123456>') AS BLOB));
		DELETE FROM requests WHERE seq = 99;
		UPDATE requests SET data = zeroblob(250000)`)
	readable, _ := onDisk(t, path)
	require.NotEmpty(t, readable)

	assert.Len(t, list(t, open(t, path)), 3)
	readable, size := onDisk(t, path)
	assert.Empty(t, readable)
	assert.Less(t, size, 2<<20)
}

func TestALongReaderOnlyPutsOffTheErasing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		store := open(t, path)
		require.NoError(t, store.Add(t.Context(), secret(1, 100)))
		backup, err := sql.Open("sqlite", path)
		require.NoError(t, err)
		defer func() { assert.NoError(t, backup.Close()) }()
		reading, err := backup.Begin()
		require.NoError(t, err)
		require.NoError(t, reading.QueryRow("SELECT count(*) FROM requests").Scan(new(int)))

		_, err = store.Remove(t.Context(), queue.Filter{State: queue.Pending})
		require.NoError(t, err)
		time.Sleep(2 * time.Second)
		require.NoError(t, store.Add(t.Context(), secret(2, 100)))
		require.NoError(t, reading.Rollback())
		time.Sleep(2 * time.Second)
		readable, _ := onDisk(t, path)
		assert.Equal(t, map[string]bool{"000002": true}, readable)
	})
}
