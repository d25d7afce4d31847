package request

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rebound/rebound/internal/cli/exit"
)

const (
	stdinName = "-"

	// MaxData is the most that the data flags hold in memory. It is curl's limit too.
	MaxData = 1 << 30

	// maxText is the most that is read from a file of headers, or of a format.
	maxText = 1 << 20
)

// A dataPart is the argument of one data flag. They are sent in their order.
type dataPart struct {
	kind dataKind
	arg  string
}

type dataKind int

const (
	dataText dataKind = iota
	dataBinary
	dataRaw
	dataJSON
	dataEncoded
)

// file returns the file that p stands for, if it does.
func (p dataPart) file() (path string, ok bool) {
	path, ok = strings.CutPrefix(p.arg, "@")
	return path, ok && p.kind != dataRaw
}

// content returns the bytes that p stands for. It reads at most limit from a file.
func (p dataPart) content(in *inputs, limit int64) ([]byte, error) {
	if p.kind == dataEncoded {
		return encodeField(p.arg, in, limit)
	}
	path, ok := p.file()
	if !ok {
		return []byte(p.arg), nil
	}
	data, err := in.read(path, limit)
	if p.kind == dataText {
		data = slices.DeleteFunc(data, func(b byte) bool { return b == '\r' || b == '\n' })
	}
	return data, err
}

// encodeField reads the argument of --data-urlencode. The name is sent as it is.
func encodeField(arg string, in *inputs, limit int64) ([]byte, error) {
	name, value, isText := strings.Cut(arg, "=")
	if before, path, isFile := strings.Cut(arg, "@"); isFile && !isText {
		data, err := in.read(path, limit)
		if len(data) == 0 {
			return nil, err // curl leaves out the name of an empty file too
		}
		name, value = before, string(data)
	} else if !isText {
		name, value = "", arg
	}
	if name != "" {
		name += "="
	}
	return []byte(name + url.QueryEscape(value)), nil
}

func (f *Flags) addData(kind dataKind) func(string) error {
	return func(arg string) error {
		f.data = append(f.data, dataPart{kind, arg})
		return nil
	}
}

// HasBody reports whether any flag gives the request a body.
func (f *Flags) HasBody() bool { return f.upload != "" || f.HasData() }

// HasData reports whether the body comes from the data flags, and not from -T.
func (f *Flags) HasData() bool { return len(f.data) > 0 && !f.inQuery }

func (f *Flags) sendsJSON() bool {
	return slices.ContainsFunc(f.data, func(p dataPart) bool { return p.kind == dataJSON })
}

func (f *Flags) setBody(req *http.Request, in *inputs) error {
	if f.inQuery {
		data, err := f.joinData(in)
		if err = cmp.Or(err, addQuery(req.URL, string(data))); err != nil {
			return err
		}
	}
	switch {
	case f.upload != "":
		return setUpload(req, f.upload, in)
	case !f.HasData():
		return nil
	case len(f.data) == 1 && (f.data[0].kind == dataBinary || f.data[0].kind == dataJSON):
		if path, ok := f.data[0].file(); ok && sizeOf(path) > 0 {
			return setUpload(req, path, in) // the same bytes, but never in memory
		}
	}
	data, err := f.joinData(in)
	setBytes(req, data)
	return err
}

func (f *Flags) joinData(in *inputs) ([]byte, error) {
	var data []byte
	for _, part := range f.data {
		switch piece, err := part.content(in, max(MaxData-int64(len(data)), 0)); {
		case err != nil:
			return nil, err
		case len(data) == 0:
			data = piece
		case part.kind == dataJSON:
			data = append(data, piece...)
		default:
			data = append(append(data, '&'), piece...)
		}
	}
	return data, nil
}

func setBytes(req *http.Request, data []byte) {
	if len(data) == 0 {
		return
	}
	req.ContentLength = int64(len(data))
	req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	req.Body, _ = req.GetBody()
}

func setUpload(req *http.Request, path string, in *inputs) error {
	size := sizeOf(path)
	if size == 0 { // empty, or made as it is read, like the files in /proc
		data, err := in.read(path, MaxData)
		setBytes(req, data)
		return err
	}
	body, err := in.open(path)
	if err != nil {
		return err
	}
	req.Body, req.ContentLength = body, size
	if size > 0 {
		req.GetBody = func() (io.ReadCloser, error) { return in.open(path) }
	}
	return nil
}

// sizeOf returns the size of a regular file, and -1 for anything else.
func sizeOf(path string) int64 {
	if info, err := os.Stat(path); path != stdinName && err == nil && info.Mode().IsRegular() {
		return info.Size()
	}
	return -1
}

// CloseBody closes the body of req, if it has one.
func CloseBody(req *http.Request) {
	if req.Body != nil {
		req.Body.Close()
	}
}

// inputs opens the files that flags name.
type inputs struct {
	stdin io.Reader // nil once a flag has taken it
}

func (in *inputs) open(path string) (io.ReadCloser, error) {
	if path == stdinName {
		stdin := in.stdin
		if in.stdin = nil; stdin == nil {
			return nil, exit.Errorf(exit.Usage, "only one flag can read stdin")
		}
		return io.NopCloser(stdin), nil
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, exit.Errorf(exit.Read, "cannot read %s: it is a directory", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, exit.Wrap(exit.Read, err)
	}
	return file, nil
}

// ReadText returns a short file as an editor has saved it, in UTF-8. The path - is stdin.
func ReadText(path string, stdin io.Reader) (string, error) { return (&inputs{stdin}).readText(path) }

func (in *inputs) readText(path string) (string, error) {
	text, err := in.read(path, maxText)
	if err != nil {
		return "", err
	}
	if text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text); err != nil {
		return "", exit.Errorf(exit.Read, "@%s: %w", path, err)
	}
	return string(text), nil
}

func (in *inputs) read(path string, limit int64) ([]byte, error) {
	tooLarge := exit.Errorf(exit.Read, "@%s is over the %s that can be held in memory; -T sends a body of any size",
		path, humanize.IBytes(uint64(limit)))
	if sizeOf(path) > limit {
		return nil, tooLarge
	}
	file, err := in.open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err != nil {
		return nil, exit.Wrap(exit.Read, err)
	}
	if int64(len(data)) > limit {
		return nil, tooLarge
	}
	return data, nil
}
