package reuse_test

import (
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/reuse"
	"github.com/rebound/rebound/internal/sendonce"
)

// A stalePool offers its first request two stale connections, which stops it, and then has
// a fresh one.
type stalePool struct {
	stopped, whenStopped, answered http.Header
}

func (*stalePool) PoolFor(*http.Request) *http.Transport { return new(http.Transport) }

func (p *stalePool) RoundTrip(req *http.Request) (*http.Response, error) {
	offer := httptrace.ContextClientTrace(req.Context()).GotConn
	if p.stopped == nil {
		for range 2 {
			offer(httptrace.GotConnInfo{Reused: true, WasIdle: true, IdleTime: time.Hour})
		}
		p.stopped, p.whenStopped = req.Header, req.Header.Clone()
		return nil, req.Context().Err()
	}
	offer(httptrace.GotConnInfo{})
	p.answered = req.Header
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

// HTTP/2 returns from a stopped send while its goroutine may yet read the header.
func TestTheHeaderOfAStoppedSendIsLeftAlone(t *testing.T) {
	pool := new(stalePool)
	sender := sendonce.Sender{Base: pool, Hosts: hostkey.NewMemo(pool)}
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://service.test", strings.NewReader("pay"))
	require.NoError(t, err)
	req.Body = struct{ io.ReadCloser }{req.Body} // one that a Close may end

	resp, _, err := reuse.NewTracker(sender.Hosts).Plan(req, time.Minute, false).Send(&sender, req)

	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	assert.Contains(t, pool.whenStopped, "Connection")
	assert.Equal(t, pool.whenStopped, pool.stopped)
	assert.Empty(t, pool.answered)
}
