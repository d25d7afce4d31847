package fetch

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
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

	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/redact"
)

// descriptorPath matches the names of files that are already open. Whoever
// opened one would not see a file that was renamed over it.
var descriptorPath = regexp.MustCompile(`^/dev/std(out|err)$|^/(dev|proc/[^/]+)/fd/\d+$`)

// An output is where a response goes. A regular file is written under another
// name, and gets its own only at commit.
type output struct {
	w        io.Writer
	terminal bool
	textOnly bool // the terminal was not asked for by name

	file     *os.File // nil for stdout
	target   string   // what file is renamed to, if it is temporary
	replaces bool     // target exists
}

func openOutput(ctx context.Context, path string, stdout io.Writer) (*output, error) {
	if path == "" || path == "-" {
		terminal := isTerminal(stdout)
		return &output{w: stdout, terminal: terminal, textOnly: terminal && path == ""}, nil
	}
	out, err := openOutputFile(ctx, path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // its path may be that of the temporary file
	}
	if err != nil {
		return nil, exit.Errorf(exit.Write, "cannot write %s: %w", path, err)
	}
	return out, nil
}

func openOutputFile(ctx context.Context, path string) (*output, error) {
	old, err := os.Stat(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	target := followLinks(path)
	perm := fs.FileMode(0o666) // less the umask
	if old != nil {
		// This also refuses a read-only file, which a rename would not.
		file, err := cli.Await(ctx, func() (*os.File, error) { return os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0) })
		if err != nil {
			return nil, err
		}
		if !old.Mode().IsRegular() || descriptorPath.MatchString(target) {
			return &output{w: file, file: file, terminal: isTerminal(file)}, nil
		}
		_ = file.Close()
		perm = 0o600
	}

	dir, _ := filepath.Split(target)
	file, err := os.OpenFile(dir+".rebound-"+rand.Text()[:10]+".part", os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return nil, err
	}
	if old != nil {
		// Some file systems have neither, and only root may give a file away.
		copyOwner(file, old)
		_ = file.Chmod(old.Mode().Perm())
	}
	return &output{w: file, file: file, target: target, replaces: old != nil}, nil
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
	if o.textOnly && bytes.IndexByte(p, 0) >= 0 {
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
	lines := headLines(resp, func(_, value string) string { return value })
	if o.terminal {
		for i, line := range lines {
			lines[i] = redact.Printable(line)
		}
	}
	_, err := io.WriteString(o, strings.Join(lines, "\r\n")+"\r\n")
	return err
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
func (o *output) commit() error {
	if o.file == nil {
		return nil
	}
	var err error
	if o.replaces {
		err = o.file.Sync() // or a crash could lose the old file and the new one
	}
	if err = cmp.Or(err, o.file.Close()); err == nil && o.target != "" {
		err = os.Rename(o.file.Name(), o.target)
	}
	if err != nil {
		return exit.Wrap(exit.Write, err)
	}
	return nil
}

// discard removes the temporary file, if commit has not renamed it.
func (o *output) discard() {
	if o.file != nil {
		_ = o.file.Close()
	}
	if o.target != "" {
		_ = os.Remove(o.file.Name())
	}
}
