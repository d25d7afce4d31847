package sqlite_test

import (
	"bytes"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/queue"
	"github.com/rebound/rebound/queue/sqlite"
)

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func write(t *testing.T, path string, data []byte) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, data, 0o644))
}

// soundStore makes a store of some pages, and returns its bytes.
func soundStore(t *testing.T, path string) []byte {
	t.Helper()
	store := open(t, path)
	for i := range 40 {
		require.NoError(t, store.Add(t.Context(), entry(fmt.Sprint(i), "h")))
	}
	require.NoError(t, store.Close())
	return read(t, path)
}

func TestAFileThatIsNotASoundStoreIsRefusedAndLeftUntouched(t *testing.T) {
	bytesOf := func(data string) func(*testing.T, string) {
		return func(t *testing.T, path string) { write(t, path, []byte(data)) }
	}
	foreign := func(statements string) func(*testing.T, string) {
		return func(t *testing.T, path string) { execute(t, path, statements) }
	}
	altered := func(statements string) func(*testing.T, string) {
		return func(t *testing.T, path string) { soundStore(t, path); execute(t, path, statements) }
	}
	for name, c := range map[string]struct {
		make func(t *testing.T, path string)
		says string
	}{
		"one byte":                  {bytesOf("\n"), "not an SQLite file"},
		"text":                      {bytesOf(string(bytes.Repeat([]byte("notes\n"), 2000))), "not an SQLite file"},
		"another program's":         {foreign("CREATE TABLE entries (x)"), "another program"},
		"another's, with a log":     {foreign("PRAGMA journal_mode = WAL; CREATE TABLE t (x)"), "another program"},
		"another's, with no tables": {foreign("PRAGMA user_version = 7"), "another program"},
		"a later version":           {altered("PRAGMA user_version = 2"), "has version 2, and this program reads version 1"},
		"a table missing":           {altered("DROP TABLE hosts"), "damaged"},
		"cut short": {func(t *testing.T, path string) {
			data := soundStore(t, path)
			write(t, path, data[:len(data)/2])
		}, "damaged"},
		"a page overwritten": {func(t *testing.T, path string) {
			data := soundStore(t, path)
			copy(data[len(data)-4096:], bytes.Repeat([]byte{0xAB}, 4096))
			write(t, path, data)
		}, "damaged"},
	} {
		t.Run(name, func(t *testing.T) {
			path := newPath(t)
			c.make(t, path)
			before := read(t, path)
			infoBefore, _ := os.Stat(path)
			filesBefore, _ := filepath.Glob(path + "*")

			_, err := sqlite.Open(t.Context(), path)
			assert.ErrorIs(t, err, queue.ErrFormat)
			assert.ErrorContains(t, err, c.says)
			assert.ErrorContains(t, err, path)
			assert.Equal(t, before, read(t, path))
			info, _ := os.Stat(path)
			assert.Equal(t, infoBefore.Mode(), info.Mode())
			files, _ := filepath.Glob(path + "*")
			assert.Equal(t, filesBefore, files)
		})
	}
}

func TestTheLogThatAnotherProgramLeftIsNotAppliedToItsFile(t *testing.T) {
	live, crashed := newPath(t), newPath(t)
	db, err := sql.Open("sqlite", live)
	require.NoError(t, err)
	_, err = db.Exec("PRAGMA journal_mode = WAL; CREATE TABLE t (x)")
	require.NoError(t, err)
	file, log := read(t, live), read(t, live+"-wal")
	require.NoError(t, db.Close())
	write(t, crashed, file)
	write(t, crashed+"-wal", log)

	_, err = sqlite.Open(t.Context(), crashed)
	assert.ErrorIs(t, err, queue.ErrFormat)
	assert.Equal(t, file, read(t, crashed))
	assert.Equal(t, log, read(t, crashed+"-wal"))
}

func TestAMissingFolderOrAFolderIsAnError(t *testing.T) {
	_, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "none", "queue.db"))
	assert.ErrorIs(t, err, os.ErrNotExist)
	_, err = sqlite.Open(t.Context(), t.TempDir())
	assert.Error(t, err)
}

func TestManyCanCreateOneStoreAtOnce(t *testing.T) {
	for range 5 {
		path := newPath(t)
		var all sync.WaitGroup
		for i := range 8 {
			all.Go(func() {
				store, err := sqlite.Open(t.Context(), path)
				if assert.NoError(t, err) {
					assert.NoError(t, store.Add(t.Context(), entry(fmt.Sprint(i), "h")))
					assert.NoError(t, store.Close())
				}
			})
		}
		all.Wait()
		assert.Len(t, list(t, open(t, path)), 8)
	}
}
