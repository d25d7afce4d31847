package replay

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"os"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
)

var errFileChanged = errors.New("the file changed")

// getBodySource replays through Request.GetBody. Without that function it
// stands for a body that was sent as it came, and is spent.
type getBodySource struct {
	getBody func() (io.ReadCloser, error)

	mu    sync.Mutex
	first io.ReadCloser // the caller's body, until an attempt takes it
}

func (s *getBodySource) takeFirst() io.ReadCloser {
	s.mu.Lock()
	defer s.mu.Unlock()
	first := s.first
	s.first = nil
	return first
}

func (s *getBodySource) open(context.Context) (io.ReadCloser, error) {
	if first := s.takeFirst(); first != nil {
		return first, nil
	}
	body, err := s.getBody()
	if body == nil && err == nil {
		err = errors.New("GetBody returned no body")
	}
	return body, err
}

func (s *getBodySource) replayable() bool { return s.getBody != nil }

func (s *getBodySource) close() {
	if first := s.takeFirst(); first != nil {
		_ = first.Close()
	}
}

// failsWith reports whether reading the body to its end gives the error in failure.
// It compares texts, since net/http flattens some errors.
func (s *getBodySource) failsWith(ctx context.Context, failure error) bool {
	if s.getBody == nil {
		return false
	}
	body, err := s.open(ctx)
	if err != nil {
		return false // the retry will meet this error, and report it
	}
	closeOnce := sync.OnceFunc(func() { _ = body.Close() })
	defer closeOnce()
	defer context.AfterFunc(ctx, closeOnce)()
	_, err = io.Copy(io.Discard, body)
	return err != nil && strings.Contains(failure.Error(), err.Error())
}

// sectionSource replays a file or a reader of memory by offset, with no copy.
type sectionSource struct {
	body   io.Closer
	data   io.ReaderAt
	start  int64
	file   *os.File    // if it is one,
	before os.FileInfo // and its state at the first attempt
	opened atomic.Bool
}

// newSectionSource returns nil unless body is of a type whose ReadAt is known to
// give what its Read would. A type that embeds a file may change what it reads.
func newSectionSource(body io.ReadCloser) *sectionSource {
	var file *os.File
	var info os.FileInfo
	var data interface {
		io.ReaderAt
		io.Seeker
	}
	switch r := withoutNopCloser(body).(type) {
	case *bytes.Buffer:
		data = bytes.NewReader(r.Bytes())
	case *bytes.Reader:
		data = r
	case *strings.Reader:
		data = r
	case *io.SectionReader:
		data = r
	case *os.File:
		var err error
		if info, err = r.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
			return nil // a pipe, a device, or a file under /proc that is made as it is read
		}
		data, file = r, r
	default:
		return nil
	}
	start, err := data.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	return &sectionSource{body: body, data: data, start: start, file: file, before: info}
}

var nopClosers = [...]reflect.Type{
	reflect.TypeOf(io.NopCloser(nil)),
	reflect.TypeOf(io.NopCloser(http.NoBody)), // for readers with WriteTo
}

func survivesClose(body io.ReadCloser) bool {
	t := reflect.TypeOf(body)
	return t == nopClosers[0] || t == nopClosers[1]
}

// withoutNopCloser undoes the wrapping that http.NewRequest gives a plain reader.
func withoutNopCloser(body io.ReadCloser) io.Reader {
	if survivesClose(body) {
		if inner, ok := reflect.TypeAssert[io.Reader](reflect.ValueOf(body).Field(0)); ok {
			return inner
		}
	}
	return body
}

func (s *sectionSource) open(context.Context) (io.ReadCloser, error) {
	if s.file != nil && !s.opened.Swap(true) {
		return sharedFile{s.file}, nil // sendfile needs the file's own offset
	}
	if !s.replayable() {
		return nil, errFileChanged
	}
	return io.NopCloser(io.NewSectionReader(s.data, s.start, math.MaxInt64-s.start)), nil
}

func (s *sectionSource) replayable() bool {
	if s.file == nil {
		return true
	}
	now, err := s.file.Stat()
	return err == nil && now.Size() == s.before.Size() && now.ModTime().Equal(s.before.ModTime())
}

func (s *sectionSource) close() { _ = s.body.Close() }

// sharedFile is a file that later attempts still need.
type sharedFile struct{ *os.File }

func (sharedFile) Close() error { return nil }
