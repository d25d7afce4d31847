package sqlite

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/rebound/rebound/queue"
)

const (
	applicationID = 0x72626e64 // "rbnd"
	formatVersion = 1

	smallestDatabase = 512
	maxCheckedSize   = 32 << 20 // reading every page of more would make Open slow
	lockPatience     = 30 * time.Second
)

//go:embed schema.sql
var schema string

// locate returns the real file at path, beside which SQLite keeps the log. It
// creates one that is missing.
func locate(path string) (string, error) {
	if err := create(path); err != nil {
		return "", err
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// openDatabase returns the database at path, which it has found to be a queue or
// has made one.
func openDatabase(ctx context.Context, path string) (*sql.DB, error) {
	blank, err := inspect(ctx, path)
	if err == nil && blank {
		err = os.Chmod(path, 0o600) // SQLite gives the log and its index the same mode
	}
	if err != nil {
		return nil, err
	}
	db, err := connect(path, "mode=rw&_txlock=immediate&_synchronous=FULL&_pragma=fullfsync(1)&_pragma=journal_size_limit(67108864)"+
		"&_pragma=secure_delete(ON)&_pragma=temp_store(MEMORY)") // no request goes to a temporary file
	if err != nil {
		return nil, err
	}
	if err = useLog(ctx, db); err == nil && blank {
		err = initialize(ctx, db)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// creating keeps this process from locking a file that create is about to close:
// closing any descriptor of a file drops all the POSIX locks of a process on it.
// For the same reason, nothing but SQLite opens a file that exists.
var creating sync.Mutex

func create(path string) error {
	creating.Lock()
	defer creating.Unlock()
	f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return f.Close()
}

func connect(path, params string) (*sql.DB, error) {
	uri := url.URL{
		Scheme:   "file",
		Path:     "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"),
		RawQuery: fmt.Sprintf("%s&_busy_timeout=%d", params, lockPatience.Milliseconds()),
	}
	return sql.Open("sqlite", uri.String())
}

// inspect changes nothing. It reports whether the file is blank, and fails unless
// it is that or a sound queue.
func inspect(ctx context.Context, path string) (blank bool, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return false, err
	}
	if !info.Mode().IsRegular() || info.Size() > 0 && info.Size() < smallestDatabase {
		return false, fmt.Errorf("%w: it is not an SQLite file", queue.ErrFormat)
	}
	// On closing, a writable connection would move a log into the file, and a
	// read-only one would leave a new, empty log behind.
	params := "mode=rw&_query_only=1"
	if _, err := os.Stat(path + "-wal"); err == nil {
		params = "mode=ro"
	}
	db, err := connect(path, params)
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()

	if blank, err = identify(ctx, db); blank || err != nil || info.Size() > maxCheckedSize {
		return blank, err
	}
	var verdict string
	if err := db.QueryRowContext(ctx, "PRAGMA quick_check(1)").Scan(&verdict); err != nil || verdict == "ok" {
		return false, err
	}
	return false, fmt.Errorf("%w: it is damaged: %s", queue.ErrFormat, strings.Join(strings.Fields(verdict), " "))
}

type querier interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

func identify(ctx context.Context, db querier) (blank bool, err error) {
	var application, version, objects, tables int
	err = db.QueryRowContext(ctx, `
		SELECT application_id, user_version,
			(SELECT count(*) FROM sqlite_schema),
			(SELECT count(*) FROM sqlite_schema WHERE name IN ('entries', 'requests', 'hosts'))
		FROM pragma_application_id, pragma_user_version`).Scan(&application, &version, &objects, &tables)
	switch {
	case err != nil:
		return false, err
	case application == 0 && version == 0 && objects == 0:
		return true, nil
	case application != applicationID:
		return false, fmt.Errorf("%w: it is the database of another program", queue.ErrFormat)
	case version != formatVersion:
		return false, fmt.Errorf("%w: it has version %d, and this program reads version %d", queue.ErrFormat, version, formatVersion)
	case tables != 3:
		return false, fmt.Errorf("%w: it is damaged: a table is missing", queue.ErrFormat)
	}
	return false, nil
}

// useLog turns on the write-ahead log. When two processes try that at once, SQLite
// fails one of them without waiting, lest they deadlock.
func useLog(ctx context.Context, db *sql.DB) error {
	for deadline := time.Now().Add(lockPatience); ; time.Sleep(10 * time.Millisecond) {
		_, err := db.ExecContext(ctx, "PRAGMA journal_mode = WAL")
		if codeOf(err) != codes.SQLITE_BUSY || time.Now().After(deadline) {
			return err
		}
	}
}

func initialize(ctx context.Context, db *sql.DB) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // It fails after a commit.
	if blank, err := identify(ctx, tx); !blank {
		return err // another process came first
	}
	stamp := fmt.Sprintf("PRAGMA application_id = %d; PRAGMA user_version = %d;", applicationID, formatVersion)
	if _, err := tx.ExecContext(ctx, schema+stamp); err != nil {
		return err
	}
	return tx.Commit()
}

func codeOf(err error) int { return extendedCodeOf(err) & 0xff }

func extendedCodeOf(err error) int {
	if e, ok := errors.AsType[*driver.Error](err); ok {
		return e.Code()
	}
	return codes.SQLITE_OK
}

// explain names the file in err, and marks what SQLite says of a bad one.
func explain(path string, err error) error {
	switch code := codeOf(err); {
	case err == nil:
		return nil
	case code == codes.SQLITE_NOTADB:
		err = fmt.Errorf("%w: it is not an SQLite file", queue.ErrFormat)
	case code == codes.SQLITE_CORRUPT:
		err = fmt.Errorf("%w: it is damaged: %w", queue.ErrFormat, err)
	}
	return fmt.Errorf("%s: %w", path, err)
}
