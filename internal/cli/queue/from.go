package queue

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/semaphore"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/queue"
)

const (
	maxLine  = 64 << 20 // JSON may need six bytes for each of a body
	maxBatch = 500
)

// A line is a request that has been read, or the error that ends the input.
type line struct {
	number, size int
	req          *http.Request
	err          error
}

// A lineReader reads ahead while a batch is being stored, so that the next batch is
// as large as the input allows, and no line waits for a later one.
type lineReader struct {
	lines chan line
	room  *semaphore.Weighted // for the bytes of lines that are not stored yet
}

func (c *command) addFrom(ctx context.Context, cmd *cobra.Command, path string) error {
	in := cmd.InOrStdin()
	if path != "-" {
		file, err := cli.Await(ctx, func() (*os.File, error) { return os.Open(path) })
		if err != nil {
			return exit.Wrap(exit.Read, err)
		}
		defer file.Close() //nolint:errcheck // Nothing was written.
		in = file
	}
	return c.use(ctx, true, func(q *queue.Queue) error {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		r := lineReader{make(chan line, maxBatch), semaphore.NewWeighted(maxLine)}
		go r.read(ctx, in)
		for next := 1; ; {
			batch, more := r.nextBatch(ctx)
			if !more && ctx.Err() != nil {
				return stoppedAt(next, exit.Interrupted, errors.New("interrupted"))
			}
			if !more {
				return nil
			}
			if err := storeBatch(ctx, q, batch, cmd.OutOrStdout()); err != nil {
				return err
			}
			for _, l := range batch {
				r.room.Release(int64(l.size))
				next = l.number + 1
			}
		}
	})
}

func (r lineReader) read(ctx context.Context, in io.Reader) {
	defer close(r.lines)
	send := func(l line) bool {
		select {
		case r.lines <- l:
			return l.err == nil
		case <-ctx.Done():
			return false
		}
	}
	scanner := bufio.NewScanner(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
	scanner.Buffer(nil, maxLine)
	scanner.Split(scanLongLines())
	number := 1
	for ; scanner.Scan(); number++ {
		// Files that were joined have a byte order mark each.
		text := bytes.TrimSpace(bytes.TrimPrefix(scanner.Bytes(), []byte("\ufeff")))
		if len(text) == 0 {
			continue
		}
		if r.room.Acquire(ctx, int64(len(text))) != nil {
			return
		}
		req, err := parseLine(ctx, text)
		if !send(line{number, len(text), req, err}) {
			return
		}
	}
	if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
		send(line{number: number, err: fmt.Errorf("it is over %d MiB", maxLine>>20)})
	} else if err != nil {
		send(line{number: number, err: err})
	}
}

// scanLongLines is [bufio.ScanLines], which by itself searches a line from its start after
// each read, and so takes minutes over the longest.
func scanLongLines() bufio.SplitFunc {
	searched := 0
	return func(data []byte, atEOF bool) (int, []byte, error) {
		if !atEOF && bytes.IndexByte(data[searched:], '\n') < 0 {
			searched = len(data)
			return 0, nil, nil
		}
		searched = 0
		return bufio.ScanLines(data, atEOF)
	}
}

// nextBatch waits for one line, and adds those that have been read since.
func (r lineReader) nextBatch(ctx context.Context) (batch []line, more bool) {
	select {
	case l, open := <-r.lines:
		if !open || ctx.Err() != nil {
			return nil, false
		}
		for batch = append(batch, l); len(batch) < maxBatch && len(r.lines) > 0; {
			batch = append(batch, <-r.lines)
		}
		return batch, true
	case <-ctx.Done():
		return nil, false
	}
}

// storeBatch stores the lines before the first bad one, and prints their ids. A signal
// does not cut it short, which would leave requests that have no printed id.
func storeBatch(ctx context.Context, q *queue.Queue, batch []line, out io.Writer) error {
	var reqs []*http.Request
	for _, l := range batch {
		if l.err == nil { // only the last can have one
			reqs = append(reqs, l.req)
		}
	}
	ids, err := q.EnqueueAll(context.WithoutCancel(ctx), reqs)
	last := batch[len(batch)-1]
	if len(ids) > 0 {
		if _, err := io.WriteString(out, strings.Join(ids, "\n")+"\n"); err != nil {
			return stoppedAt(batch[len(ids)-1].number+1, exit.Failure, fmt.Errorf("cannot print the ids of earlier lines: %w", err))
		}
	}
	switch {
	case errors.Is(err, queue.ErrStore):
		return fmt.Errorf("%w\nthe lines before %d are stored, those from there to %d may be, and the rest are not",
			err, batch[len(ids)].number, last.number)
	case err != nil:
		refused := batch[len(ids)]
		return stoppedAt(refused.number, exit.Usage, inTermsOfFlags(err, refused.req))
	case last.err != nil:
		return stoppedAt(last.number, exit.Usage, last.err)
	}
	return nil
}

func stoppedAt(number, code int, why error) error {
	return exit.Errorf(code, "line %d: %s\nthe lines before it are stored; this one and those after it are not",
		number, strings.TrimPrefix(why.Error(), "queue: "))
}
