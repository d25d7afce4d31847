package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	rereadAfter = time.Second
	maxPath     = 1024
)

// A secret is something that a file only points to: a variable, a token or a certificate.
// It is read when it is first needed, and again when it is needed and a second has passed.
type secret[T any] struct {
	read    func() (T, error) // one call at a time
	reading sync.Mutex
	latest  atomic.Pointer[reading[T]]
}

type reading[T any] struct {
	value T
	at    time.Time
}

// get fails only until a read has succeeded. After that a file that is missing or invalid
// is most likely being replaced, and the last good value serves.
func (s *secret[T]) get() (T, error) {
	switch last := s.latest.Load(); {
	case last == nil:
		s.reading.Lock()
	case time.Since(last.at) < rereadAfter || !s.reading.TryLock():
		return last.value, nil
	}
	defer s.reading.Unlock()
	value, err := s.read()
	if err != nil {
		last := s.latest.Load()
		if last == nil {
			return value, err
		}
		value = last.value
	}
	s.latest.Store(&reading[T]{value, time.Now()})
	return value, nil
}

// A need is a secret, and the first place in the file that names it.
type need struct {
	line  int
	key   string
	check func() error
}

// needSecret notes that the file depends on what read returns, and gives the way to get it.
func needSecret[T any](v value, read func() (T, error)) func() (T, error) {
	s, key := &secret[T]{read: read}, v.key
	v.doc.needs = append(v.doc.needs, need{v.line, key, func() error {
		_, err := s.get()
		return err
	}})
	where := fmt.Sprintf("%s:%d: %s", v.doc.name, v.line, key)
	return func() (T, error) {
		value, err := s.get()
		if err != nil {
			// Not wrapped: an errno must not pass for a failure of the network.
			err = errors.New(where + ": " + err.Error())
		}
		return value, err
	}
}

// checkNeeds reports each secret that cannot be read.
func (d *document) checkNeeds() {
	for _, n := range d.needs {
		if err := n.check(); err != nil {
			d.report(problem{line: n.line, key: n.key, text: err.Error()})
		}
	}
}

// path reads the name of a file, and makes it absolute: a relative one starts at the folder
// of the configuration. It quotes nothing, as people paste the secret itself here.
func (v value) path() string {
	path := v.name()
	switch {
	case path == "":
	case len(path) > maxPath || strings.Contains(path, "\n") || strings.Contains(path, "-----BEGIN"):
		v.failf("want the path of a file, not what it holds")
	case strings.HasPrefix(path, "~/") || v.doc.hasVariable(path):
		v.failf("~ and environment variables are not expanded; write the path in full, or from the folder of this file")
	case !filepath.IsAbs(path):
		var err error
		if path, err = filepath.Abs(filepath.Join(filepath.Dir(v.doc.name), path)); err != nil {
			v.failf("%v", err)
		}
	}
	return path
}

// readText returns a file of up to limit bytes as UTF-8, with no byte order mark.
func readText(path string, limit int64) (string, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a plain file", path) // a pipe would block, and cannot be read again
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), limit+1))
	if int64(len(data)) > limit {
		return "", fmt.Errorf("%s is larger than the limit of %s", path, humanize.IBytes(uint64(limit)))
	}
	return string(data), err
}
