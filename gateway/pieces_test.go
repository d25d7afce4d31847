package gateway_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/gateway"
)

func TestAnEndpointMaySpeakBeforeASmallBodyHasBegun(t *testing.T) {
	endpoint := upstream(t, func(w http.ResponseWriter, req *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		fmt.Fprintln(w, "go on")
		_ = control.Flush()
		_, _ = io.Copy(w, req.Body)
	})
	g := start(t, oneRoute(t, endpoint, ""), gateway.Config{ClientTimeout: time.Hour})

	conn, in := g.dial(t, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\n\r\n")
	body := bufio.NewReader(readResponse(t, in).Body)
	assert.Equal(t, "go on\n", readLine(t, body))
	fmt.Fprint(conn, "order")

	assert.Equal(t, "order", readAll(t, body))
}

func TestASmallBodyThatMiddlewareLengthenedIsNotCutToFit(t *testing.T) {
	g := start(t, oneRoute(t, scripted(t).URL, ""), gateway.Config{})
	req, w := httptest.NewRequest(http.MethodPost, "/", strings.NewReader("pay 1000")), httptest.NewRecorder()
	req.ContentLength = int64(len("pay 10"))

	g.ServeHTTP(w, req)

	assert.Equal(t, 502, w.Code)
}

// A deadlineRecorder notes the most that was written under one deadline.
type deadlineRecorder struct {
	*httptest.ResponseRecorder
	since, most int
}

func (r *deadlineRecorder) SetWriteDeadline(time.Time) error {
	r.since = 0
	return nil
}

func (r *deadlineRecorder) Write(p []byte) (int, error) {
	r.since += len(p)
	r.most = max(r.most, r.since)
	return r.ResponseRecorder.Write(p)
}

func TestASlowClientHasItsTimeoutForEach32KiB(t *testing.T) {
	download := strings.Repeat("0123456789", 400_000)
	g := start(t, oneRoute(t, upstream(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(len(download)))
		fmt.Fprint(w, download)
	}), ""), gateway.Config{})
	w := &deadlineRecorder{ResponseRecorder: httptest.NewRecorder()}

	g.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))

	assert.LessOrEqual(t, w.most, 32<<10)
	assert.Zero(t, strings.Compare(download, w.Body.String()))
}

func TestAnEventStreamIsFlushedEvenIfItHasALength(t *testing.T) {
	g := start(t, oneRoute(t, upstream(t, func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", "Text/Event-Stream; charset=utf-8")
		w.Header().Set("Content-Length", "1000000")
		fmt.Fprint(w, "data: 1\n\n")
		assert.NoError(t, http.NewResponseController(w).Flush())
		<-req.Context().Done()
	}), ""), gateway.Config{})

	resp := g.open(t, "GET", "/", nil)

	assert.Equal(t, "data: 1\n", readLine(t, bufio.NewReader(resp.Body)))
	require.NoError(t, resp.Body.Close())
}
