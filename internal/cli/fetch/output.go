package fetch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/redact"
)

const stdoutName = "-"

// descriptorPath matches the names of files that are already open. Whoever
// opened one would not see a file that was renamed over it.
var descriptorPath = regexp.MustCompile(`^/dev/std(out|err)$|^/(dev|proc/[^/]+)/fd/\d+$`)

// An output is where a response goes. A regular file is written as a part, and gets its
// own name only at commit.
type output struct {
	w        io.Writer
	terminal bool
	text     io.WriteCloser // set for a terminal that was not asked for by name

	file *os.File // if one is written in place
	part *part
}

// streams are the command's own outputs.
type streams struct{ stdout, stderr io.Writer }

// named returns the stream that path stands for, or nil. Opened afresh, a redirected stream
// would have two positions, and what is written at one would cover the other's.
func (s streams) named(path string) io.Writer {
	switch path {
	case "", stdoutName, "/dev/stdout", "/dev/fd/1":
		return s.stdout
	case "/dev/stderr", "/dev/fd/2":
		return s.stderr
	}
	return nil
}

// openOutput leaves what an earlier run has downloaded only if resume is set.
func openOutput(ctx context.Context, path string, std streams, resume bool) (*output, error) {
	if w := std.named(path); w != nil {
		out := &output{w: w, terminal: isTerminal(w)}
		if out.terminal && path == "" {
			out.text = transform.NewWriter(w, runes.Map(harmless))
			out.w = out.text
		}
		return out, nil
	}
	out, err := openOutputFile(ctx, path, resume)
	return out, cannotWrite(path, err)
}

// harmless keeps a body from giving orders to a terminal.
func harmless(r rune) rune {
	if unicode.IsControl(r) && r != '\n' && r != '\r' && r != '\t' {
		return unicode.ReplacementChar
	}
	return r
}

func cannotWrite(path string, err error) error {
	if err == nil {
		return nil
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // its path may be that of the part
	}
	return exit.Errorf(exit.Write, "cannot write %s: %w", path, err)
}

func openOutputFile(ctx context.Context, path string, resume bool) (*output, error) {
	old, err := os.Stat(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	target := followLinks(path)
	if old != nil {
		// This also refuses a read-only file, which a rename would not.
		out, err := openInPlace(ctx, path, os.O_APPEND)
		if err != nil || !old.Mode().IsRegular() || descriptorPath.MatchString(target) {
			return out, err
		}
		out.close()
	}
	part, err := openPart(target, old, resume)
	if err != nil {
		return nil, err
	}
	return &output{w: part, part: part}, nil
}

func openInPlace(ctx context.Context, path string, flag int) (*output, error) {
	file, err := cli.Await(ctx, func() (*os.File, error) { return os.OpenFile(path, os.O_WRONLY|flag, 0o666) })
	if err != nil {
		return nil, err
	}
	return &output{w: file, file: file, terminal: isTerminal(file)}, nil
}

// openHeaderFile opens the file of -D. It tells of this run, whatever becomes of that, so
// it is written in place.
func openHeaderFile(ctx context.Context, path string, std streams) (*output, error) {
	flag := os.O_CREATE | os.O_TRUNC
	switch {
	case path == "":
		return &output{w: io.Discard}, nil
	case std.named(path) != nil:
		return openOutput(ctx, path, std, false)
	case descriptorPath.MatchString(followLinks(path)):
		flag = os.O_APPEND
	}
	out, err := openInPlace(ctx, path, flag)
	return out, cannotWrite(path, err)
}

// createDirs makes the directories above each file, with curl's permissions.
func createDirs(paths ...string) error {
	for _, path := range paths {
		if dir, _ := filepath.Split(path); dir != "" {
			if err := os.MkdirAll(dir, 0o750); err != nil {
				return cannotWrite(path, err)
			}
		}
	}
	return nil
}

// followLinks returns the file that path leads to, which need not exist yet.
// Nothing is cleaned, since ".." after a linked directory is not its parent.
func followLinks(path string) string {
	const maxLinks = 255
	for range maxLinks {
		link, err := os.Readlink(path)
		if err != nil || descriptorPath.MatchString(path) {
			break
		}
		if dir, _ := filepath.Split(path); !filepath.IsAbs(link) {
			link = dir + link
		}
		path = link
	}
	return path
}

func (o *output) Write(p []byte) (int, error) {
	if o.text != nil && bytes.IndexByte(p, 0) >= 0 {
		return 0, exit.Errorf(exit.Write, "the response is binary and would garble the terminal; save it with -o FILE, or insist with -o -")
	}
	n, err := o.w.Write(p)
	if err != nil {
		return n, exit.Wrap(exit.Write, err)
	}
	return n, nil
}

// writeHead writes the status line and the headers of resp.
func (o *output) writeHead(resp *http.Response) error {
	_, err := io.WriteString(o, headText(resp, o.terminal))
	return err
}

func headText(resp *http.Response, forTerminal bool) string {
	lines := headLines(resp, func(_, value string) string { return value })
	if forTerminal {
		for i, line := range lines {
			lines[i] = redact.Printable(line)
		}
	}
	return strings.Join(lines, "\r\n") + "\r\n"
}

// headLines returns the head of resp as curl spells it, with the empty line that
// ends it. net/http does not keep the order of headers, so they are sorted.
func headLines(resp *http.Response, show func(name, value string) string) []string {
	lines := []string{resp.Proto + " " + resp.Status}
	spell := func(name string) string { return name }
	if resp.ProtoMajor == 2 {
		lines[0], spell = fmt.Sprintf("HTTP/2 %d ", resp.StatusCode), strings.ToLower
	}
	header := http.Header{"Transfer-Encoding": resp.TransferEncoding}
	maps.Copy(header, resp.Header)
	for _, name := range slices.Sorted(maps.Keys(header)) {
		for _, value := range header[name] {
			lines = append(lines, spell(name)+": "+show(name, value))
		}
	}
	return append(lines, "")
}

// commit makes what was written the result.
func (o *output) commit() (err error) {
	switch {
	case o.part != nil:
		err = o.part.commit()
	case o.file != nil:
		err = o.file.Close()
	case o.text != nil:
		err = o.text.Close()
	}
	if err != nil {
		return exit.Wrap(exit.Write, err)
	}
	return nil
}

func (o *output) close() {
	switch {
	case o.part != nil:
		o.part.close()
	case o.file != nil:
		_ = o.file.Close()
	}
}
