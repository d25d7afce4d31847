package fetch

import (
	"bytes"
	"errors"
	"io"
	"net/http"

	"github.com/dustin/go-humanize"

	"github.com/rebound/rebound/internal/ranges"
)

// overlap is how much of a part is asked for again. So there is a range to ask for when the
// part is complete, and a server that gives one validator to two contents is found out.
const overlap = 4 << 10

// resume is [transfer.send] for -C. It returns an answer whose body is what the part lacks.
func (t *transfer) resume(req *http.Request) (*http.Response, error) {
	p := t.out.part
	if p.journal.load(); p.kept() == 0 {
		return t.sendAfresh(req)
	}
	t.checksum.reset()
	switch {
	case p.journal.subject.Request != digestOf(req):
		return t.startAgain(req, errors.New("the part is from another URL, or other headers"))
	case !p.journal.verify(p.file, &t.checksum):
		p.disown()
		return t.startAgain(req, errors.New("the part is damaged"))
	}

	mark, offset := p.journal.subject.Mark, max(p.kept()-overlap, 0)
	forRest := req.Clone(req.Context())
	mark.Ask(forRest.Header, offset)
	resp, err := t.send(forRest)
	if err != nil || t.gaveUp.Reason != "" {
		return resp, err
	}
	from, refusal := mark.Locate(t.lastHop, resp, offset)
	switch {
	case refusal == nil && resp.StatusCode == http.StatusPartialContent:
		return t.join(req, resp, from)
	case resp.StatusCode == http.StatusOK:
		if refusal == nil {
			refusal = errors.New("the server sends no ranges")
		}
		t.noteRestart(refusal)
		return t.begin(req, resp)
	}
	resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		return t.sendAfresh(req) // it may be Range that the server objects to, or that breaks a signature
	}
	return t.startAgain(req, refusal)
}

// join reads resp, which starts at from, as far as the end of the part.
func (t *transfer) join(req *http.Request, resp *http.Response, from int64) (*http.Response, error) {
	p := t.out.part
	size := min(p.kept(), overlap)
	ours, theirs := make([]byte, size), make([]byte, size)
	_, err := io.CopyN(io.Discard, resp.Body, p.kept()-size-from)
	if err == nil {
		_, err = io.ReadFull(resp.Body, theirs)
	}
	if err != nil && resp.ContentLength >= p.kept()-from {
		resp.Body.Close()
		return nil, downloadFailure(err, p.kept())
	}
	if _, readErr := p.file.ReadAt(ours, p.kept()-size); err != nil || readErr != nil || !bytes.Equal(ours, theirs) {
		resp.Body.Close()
		return t.startAgain(req, errors.New("the content has changed"))
	}
	if err := p.cut(p.kept()); err != nil {
		resp.Body.Close()
		return nil, err
	}
	t.stderr.notef("resuming %s after %s", t.output, humanize.IBytes(uint64(p.kept())))
	rest := new(*resp)
	if rest.ContentLength > 0 {
		rest.ContentLength -= p.kept() - from
	}
	return rest, nil
}

func (t *transfer) noteRestart(why error) {
	t.stderr.notef("%s starts from the beginning: %v", t.output, why)
}

func (t *transfer) startAgain(req *http.Request, why error) (*http.Response, error) {
	t.noteRestart(why)
	return t.sendAfresh(req)
}

func (t *transfer) sendAfresh(req *http.Request) (*http.Response, error) {
	resp, err := t.send(req)
	if err != nil {
		return nil, err
	}
	return t.begin(req, resp)
}

// begin empties the part for resp, unless that is a failure and the part is of use.
func (t *transfer) begin(req *http.Request, resp *http.Response) (*http.Response, error) {
	p := t.out.part
	if p.kept() > 0 && !t.succeeded(resp) {
		return resp, nil
	}
	var s *subject
	if mark, ok := ranges.MarkOf(t.lastHop, resp); ok && t.succeeded(resp) {
		s = &subject{digestOf(req), mark}
	}
	t.checksum.reset()
	if err := errors.Join(cannotWrite(t.output, p.journal.begin(s)), p.cut(0)); err != nil {
		resp.Body.Close()
		return nil, err
	}
	return resp, nil
}
