package fetch

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/cli/request"
	"github.com/rebound/rebound/internal/readahead"
	"github.com/rebound/rebound/internal/spool"
)

// bufferSize is eight times what io.Copy takes, for fewer system calls.
const bufferSize = 256 << 10

// A transfer takes a request through its redirects, and its answer to the output.
type transfer struct {
	*command
	*wire
	transport    *rebound.Transport
	out, headers *output

	// Of the latest request.
	lastHop *http.Request
	plan    rebound.Plan
	gaveUp  rebound.Record // empty if it did not fail
}

// downloadOnce sends req, and writes the answer. It does not commit the output.
func (t *transfer) downloadOnce(req *http.Request) (*http.Response, error) {
	send := t.send
	if t.out.part != nil && t.out.part.journal != nil {
		send = t.resume
	}
	resp, err := send(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	switch {
	case t.fail && resp.StatusCode >= http.StatusBadRequest:
		return nil, statusFailure(resp)
	case !t.succeeded(resp) && (t.checksum.given() || t.out.part.kept() > 0):
		return nil, statusFailure(resp) // an error page can neither match nor be the rest
	}
	return resp, t.receive(resp)
}

// succeeded looks beyond the status, since a fallback may say 200.
func (t *transfer) succeeded(resp *http.Response) bool {
	return resp.StatusCode < http.StatusMultipleChoices && t.gaveUp.Reason == ""
}

// send sends req, follows its redirects if asked to, and returns the last response.
func (t *transfer) send(req *http.Request) (*http.Response, error) {
	chain := redirectChain{first: req, flags: &t.request}
	for redirects := 0; ; redirects++ {
		resp, err := t.sendHop(req, redirects)
		if err != nil || !t.follow || !isRedirect(resp) {
			return resp, err
		}
		// A short body is read, so that the next hop can have its connection.
		keeper := readahead.Keeper{Memory: spool.NewLimit(bufferSize)}
		keeper.Hold(resp, time.Second).Body.Close()
		if redirects == t.maxRedirects {
			return nil, exit.Errorf(exit.Redirects, "stopped after %d redirects; --max-redirs allows more", redirects)
		}
		if req, err = chain.next(req, resp); err != nil {
			return nil, err
		}
	}
}

// sendHop makes one call, and writes the headers of its answer.
func (t *transfer) sendHop(req *http.Request, redirects int) (*http.Response, error) {
	t.meter.sending(req, redirects)
	if t.connection.forbidden[req.URL.Scheme] {
		request.CloseBody(req)
		return nil, exit.Errorf(exit.Scheme, "--proto does not allow %s", req.URL.Scheme)
	}
	t.lastHop, t.gaveUp = req, rebound.Record{}
	t.plan, _ = t.transport.Explain(req) // RoundTrip has the same error
	t.stalls.prepare(t.plan)
	resp, err := t.transport.RoundTrip(req)
	if err != nil {
		return nil, t.tls.explain(sendFailure(err, t.gaveUp))
	}
	t.meter.answered(req, resp)
	if err = t.headers.writeHead(resp); err == nil && t.writesHead() {
		err = t.out.writeHead(resp)
	}
	if err != nil {
		resp.Body.Close()
		return nil, err
	}
	return resp, nil
}

// receive writes the body of resp, and checks it.
func (t *transfer) receive(resp *http.Response) error {
	body, before := t.meter.countDownload(resp.Body), t.out.part.kept()
	if t.progress && !t.out.terminal {
		body = t.stderr.track("downloading", body, before, resp.ContentLength)
	}
	held, sink := newHeldBody(), io.Writer(t.out)
	defer held.Free()
	if t.checksum.given() && t.out.part == nil && t.output != os.DevNull {
		sink = held
	}

	n, err := io.CopyBuffer(io.MultiWriter(sink, &t.checksum), body, make([]byte, bufferSize))
	if err != nil && !is[*exit.Error](err) {
		err = downloadFailure(err, before+n)
	}
	if err != nil {
		return err
	}
	if err := t.checksum.check(); err != nil {
		t.out.part.disown()
		return err
	}
	return held.copyTo(t.out)
}

// conclude decides what becomes of a response that has arrived whole. An error page is not
// the download, so it takes the place of a file only if it was asked for.
func (t *transfer) conclude(resp *http.Response) error {
	status, replaces := resp.StatusCode, t.out.part.replacesContent()
	var failure error
	if t.failWithBody && status >= http.StatusBadRequest {
		failure = statusFailure(resp)
	}
	// A fallback's 200 would not tell a script that the call failed.
	errorWanted := failure != nil || t.writesHead() || t.showsStatus && status >= http.StatusMultipleChoices
	switch {
	case status == http.StatusNotModified && replaces && !t.head:
		t.stderr.notef("%s is kept: the server answered %s", t.output, cli.StatusText(status))
		return nil
	case status == http.StatusNotModified && !t.writesHead():
		return nil // an empty file would pass for the content
	case replaces && !t.succeeded(resp) && !errorWanted:
		return fmt.Errorf("%s is not replaced: %w", t.output, statusFailure(resp))
	}
	return cmp.Or(t.out.commit(), failure)
}
