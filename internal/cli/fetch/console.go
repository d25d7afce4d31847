package fetch

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/neterr"
	"github.com/rebound/rebound/internal/redact"
)

// progressDelay keeps the bar away from transfers that are over at once.
const progressDelay = 500 * time.Millisecond

// A console is the stderr of a fetch: lines of text, with a progress bar under them.
type console struct {
	w     io.Writer
	quiet bool

	mu     sync.Mutex // net/http uploads and traces on goroutines of its own
	bar    *progressbar.ProgressBar
	closed bool
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func (c *console) println(line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.quiet && !c.closed {
		c.eraseBar()
		fmt.Fprintln(c.w, redact.Printable(line))
	}
}

func (c *console) notef(format string, args ...any) {
	c.println("rebound: " + fmt.Sprintf(format, args...))
}

// close silences whatever a fetch that timed out has left running.
func (c *console) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.eraseBar()
	c.closed = true
}

// eraseBar clears the line until the next progress. The caller holds c.mu.
func (c *console) eraseBar() {
	if c.bar != nil {
		_ = c.bar.Clear()
		c.bar = nil
	}
}

func (c *console) listener() rebound.Listener {
	return rebound.Listener{OnRetry: c.retrying, OnGiveUp: c.givingUp}
}

func (c *console) retrying(_ context.Context, a rebound.Attempt, wait time.Duration) {
	met := cli.StatusText(a.StatusCode)
	if a.Err != nil {
		met = redact.Error(inPlainWords(a.Err))
	}
	when := "in " + wait.Round(time.Millisecond).String()
	if a.RetryAfter > 0 && wait >= a.RetryAfter {
		when += fmt.Sprintf(" (the server asked for %v)", a.RetryAfter.Round(time.Millisecond))
	}
	if a.Resume {
		c.notef("download interrupted: %s; resuming %s", met, when)
	} else {
		c.notef("attempt %d failed: %s; retrying %s", a.Number, met, when)
	}
}

func (c *console) givingUp(_ context.Context, r rebound.Record) {
	switch r.Reason {
	case rebound.ReasonCanceled:
		return
	case rebound.ReasonAttempts, rebound.ReasonPermanent:
		if len(r.Attempts) <= 1 {
			return // retries were off or beside the point
		}
	}
	c.notef("giving up after %v", r)
	switch r.Reason {
	case rebound.ReasonUnsafe:
		method := r.Final.Request.Method
		if r.Final.Err != nil && neterr.Of(r.Final.Err).BeforeRequest() {
			c.notef("a %s is sent only once; --allow-unsent repeats one that never had a connection", method)
			return
		}
		if rebound.NotApplied(r.Final) {
			c.notef("a %s is sent only once; --allow-not-applied repeats one that the server did not act on", method)
			return
		}
		c.notef("the server may have applied this %s; to repeat it, add --idempotency-key "+
			"if the server honours that header, or --allow-method %[1]s if twice does no harm", method)
	case rebound.ReasonRetryAfter:
		c.notef("it asked for %v; --max-retry-after allows a longer wait", r.Final.RetryAfter.Round(time.Second))
	case rebound.ReasonBody:
		c.notef("a file must not change while it is sent, and a stream must fit in --body-buffer")
	}
}

// track returns body with a progress bar. done bytes came before it, and its size is -1 if
// that is unknown.
func (c *console) track(what string, body io.ReadCloser, done, size int64) io.ReadCloser {
	if size > 0 {
		size += done
	}
	bar := progressbar.NewOptions64(cmp.Or(size, -1),
		progressbar.OptionSetWriter(c.w),
		progressbar.OptionSetDescription(what),
		progressbar.OptionSetWidth(15),
		progressbar.OptionShowBytes(true),
		progressbar.OptionUseIECUnits(true),
		progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionSetSpinnerChangeInterval(0), // no goroutine that draws by itself
		progressbar.OptionClearOnFinish(),
	)
	bar.StartWithoutRender()
	return &trackedBody{ReadCloser: body, console: c, bar: bar, done: done, showAt: time.Now().Add(progressDelay)}
}

type trackedBody struct {
	io.ReadCloser
	console *console
	bar     *progressbar.ProgressBar
	showAt  time.Time
	done    int64
}

func (b *trackedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.done += int64(n)
	c := b.console
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.eraseBar()
	} else if !c.closed && time.Now().After(b.showAt) {
		c.bar = b.bar
		_ = b.bar.Set64(b.done)
	}
	return n, err
}
