package fetch

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/cli/request"
	"github.com/rebound/rebound/internal/redact"
)

// A report is what -w can tell of a transfer. Its times count from the start.
type report struct {
	url, lastURL, redirectURL string
	method, scheme, file      string
	version                   string
	status                    int
	header                    http.Header
	local, remote             net.Addr

	redirects, retries, connections int64
	headerSize, uploaded, received  int64

	redirected, lookedUp, connected, secured, ready, firstByte, total time.Duration

	exitCode int
	failure  string
}

// A meter fills in a report. A nil one measures nothing.
type meter struct {
	start time.Time

	mu       sync.Mutex // net/http traces on goroutines of its own
	report   report
	awaiting bool // the requests for the rest of a body do not count as the answer
}

func newMeter(rawURL, file string) *meter {
	return &meter{start: time.Now(), report: report{url: rawURL, lastURL: rawURL, file: file, version: "0"}}
}

func (m *meter) update(change func(r *report)) {
	if m != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		change(&m.report)
	}
}

func (m *meter) traced(ctx context.Context) context.Context {
	if m == nil {
		return ctx
	}
	stamp := func(moment *time.Duration) {
		m.update(func(*report) {
			if m.awaiting {
				*moment = time.Since(m.start)
			}
		})
	}
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		DNSDone: func(httptrace.DNSDoneInfo) { stamp(&m.report.lookedUp) },
		ConnectDone: func(_, _ string, err error) {
			if err == nil {
				stamp(&m.report.connected)
				m.update(func(r *report) { r.connections++ })
			}
		},
		TLSHandshakeDone: func(_ tls.ConnectionState, err error) {
			if err == nil {
				stamp(&m.report.secured)
			}
		},
		GotConn: func(info httptrace.GotConnInfo) {
			stamp(&m.report.ready)
			m.update(func(r *report) { r.local, r.remote = info.Conn.LocalAddr(), info.Conn.RemoteAddr() })
		},
		GotFirstResponseByte: func() { stamp(&m.report.firstByte) },
	})
}

func (m *meter) listener() rebound.Listener {
	return rebound.Listener{OnRetry: func(context.Context, rebound.Attempt, time.Duration) {
		m.update(func(r *report) { r.retries++ })
	}}
}

func (m *meter) sending(req *http.Request, redirects int) {
	m.update(func(r *report) {
		target := *req.URL
		if target.Path == "" {
			target.Path = "/"
		}
		r.lastURL, r.method, r.scheme = target.String(), req.Method, target.Scheme
		r.redirects, r.redirectURL, r.uploaded, m.awaiting = int64(redirects), "", 0, true
		if redirects > 0 {
			r.redirected = time.Since(m.start)
		}
	})
}

func (m *meter) answered(req *http.Request, resp *http.Response) {
	m.update(func(r *report) {
		r.status, r.header, m.awaiting = resp.StatusCode, resp.Header.Clone(), false
		r.version = strings.TrimSuffix(strings.TrimPrefix(resp.Proto, "HTTP/"), ".0")
		r.headerSize += int64(len(headText(resp, false)))
		if target, err := request.ResolveURL(req.URL, resp.Header.Get("Location")); err == nil && isRedirect(resp) {
			r.redirectURL = target.String()
		}
	})
}

func (m *meter) countUpload(body io.ReadCloser) io.ReadCloser {
	return m.count(body, func(r *report) *int64 { return &r.uploaded })
}

func (m *meter) countDownload(body io.ReadCloser) io.ReadCloser {
	return m.count(body, func(r *report) *int64 { return &r.received })
}

// count starts a size afresh, so that it is that of the last attempt.
func (m *meter) count(body io.ReadCloser, size func(*report) *int64) io.ReadCloser {
	if m == nil {
		return body
	}
	m.update(func(r *report) { *size(r) = 0 })
	return countedBody{body, func(n int) { m.update(func(r *report) { *size(r) += int64(n) }) }}
}

type countedBody struct {
	io.ReadCloser
	add func(n int)
}

func (b countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.add(n)
	return n, err
}

// finish returns the report of a transfer that has ended in err.
func (m *meter) finish(err error) (final report) {
	m.update(func(r *report) { final = *r })
	final.total, final.exitCode = time.Since(m.start), exitCode(err)
	if err != nil {
		line, _, _ := strings.Cut(err.Error(), "\n")
		final.failure = redact.Error(errors.New(line))
	}
	return final
}
