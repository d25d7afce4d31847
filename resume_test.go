package rebound_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/testenv"
)

var (
	document = noiseText(7, 100_000)
	strong   = header("ETag", `"v1"`)
	lastYear = time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC)
)

// ranged serves content as a file server does, and cuts each answer after so many bytes.
func ranged(content string, h http.Header, cutAfter int64) step {
	return step{Header: h, CutAfter: cutAfter, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "file.bin", lastYear, strings.NewReader(content))
	})}
}

func gzipped(content string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	feed(w, content)
	return b.String()
}

func TestADownloadSurvivesMoreCutsThanItHasAttempts(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for validator, h := range map[string]http.Header{`"v1"`: strong, lastYear.Format(http.TimeFormat): nil} {
			srv := p.serve(t, ranged(document, h, 10_000))
			var w waits

			r := get(t, clientOf(srv, w.option()), srv.URL)

			r.is(t, 200, 1, rebound.ReasonAnswered)
			sameBytes(t, document, r.body)
			require.Len(t, srv.Requests(), 10)
			assert.Len(t, w.list, 9, "listeners hear of each")
			assert.Equal(t, "bytes=90000-", srv.Requests()[9].Header.Get("Range"))
			assert.Equal(t, validator, srv.Requests()[9].Header.Get("If-Range"))
		}
	})
}

func TestResumeCoversOtherServersAndRequests(t *testing.T) {
	whole := func(body string, h http.Header, cut int64) step { return step{Body: body, Header: h, CutAfter: cut} }
	chunked := header("ETag", `"v1"`, "Transfer-Encoding", "chunked")
	zipped, zip := gzipped(document), header("ETag", `"v1"`, "Content-Encoding", "gzip")
	allButTheEnd := step{Header: strong, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, document)
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	})}
	piece := func(from, to int) step {
		return step{Status: 206, Body: document[from:to], Header: header("ETag", `"v1"`, "Content-Range", fmt.Sprintf("bytes %d-%d/100000", from, to-1))}
	}
	cut, rest := ranged(document, strong, 30_000), ranged(document, strong, 0)
	for name, tc := range map[string]struct {
		header http.Header
		script []step
		want   string
	}{
		"the caller's range":       {header("Range", "bytes=100-79999"), []step{cut}, document[100:80000]},
		"the caller's suffix":      {header("Range", "bytes=-70000"), []step{cut}, document[30000:]},
		"Range ignored":            {nil, []step{whole(document, strong, 30_000), whole(document, strong, 10_000), whole(document, strong, 0)}, document},
		"Range ignored later":      {header("Range", "bytes=100-79999"), []step{cut, whole(document, strong, 0)}, document[100:80000]},
		"unzipped transparently":   {nil, []step{whole(zipped, zip, 70_000), whole(zipped, zip, 0)}, document},
		"zipped for the caller":    {header("Accept-Encoding", "gzip"), []step{ranged(zipped, zip, 30_000)}, zipped},
		"no length":                {nil, []step{whole(document, chunked, 30_000), cut}, document},
		"no length, nothing left":  {nil, []step{allButTheEnd, rest}, document},
		"pieces short and early":   {nil, []step{cut, piece(20_000, 50_000), piece(50_000, 100_000)}, document},
		"failures between pieces":  {nil, []step{cut, unavailable, cut, unavailable, rest}, document},
		"after a retry of its own": {nil, []step{unavailable, cut}, document},
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, p protocol) {
				for _, opts := range [][]rebound.Option{nil, {retryOnCode, rebound.WithAttemptTimeout(time.Minute)}} {
					srv := p.serve(t, tc.script...)
					req := request(t, "GET", srv.URL, nil)
					if tc.header != nil {
						req.Header = tc.header
					}

					r := do(clientOf(srv, opts...), req)

					require.NoError(t, r.err)
					require.NoError(t, r.readErr)
					sameBytes(t, tc.want, r.body)
					assert.Greater(t, len(srv.Requests()), 1)
				}
			})
		})
	}
}

func TestWhatCannotBeResumedIsNotWrapped(t *testing.T) {
	wrapped := func(method string, status int, h http.Header, opts ...rebound.Option) bool {
		body := streamOf("data")
		resp, err := rebound.NewTransport(baseFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: status, Header: h, Body: body, ContentLength: -1}, nil
		}), opts...).RoundTrip(request(t, method, anyURL, nil))
		require.NoError(t, err)
		return resp.Body != io.ReadCloser(body)
	}

	assert.True(t, wrapped("GET", 200, strong))
	assert.True(t, wrapped("GET", 200, nil))

	assert.False(t, wrapped("GET", 200, header("Content-Type", "application/x-ndjson")))
	assert.False(t, wrapped("GET", 302, nil))
	assert.False(t, wrapped("GET", 200, header("ETag", `"v1"`, "Content-Type", "text/event-stream")))
	assert.False(t, wrapped("GET", 206, header("ETag", `"v1"`, "Content-Type", "multipart/byteranges; boundary=b")))
	assert.False(t, wrapped("GET", 404, strong))
	assert.False(t, wrapped("HEAD", 200, strong))
	assert.False(t, wrapped("POST", 200, strong))
	assert.False(t, wrapped("GET", 200, strong, rebound.WithResume(false)))
	assert.False(t, wrapped("GET", 200, strong, rebound.WithMaxAttempts(1)))
}

func TestOnlyAStrongValidatorAsksForARange(t *testing.T) {
	now := lastYear.Format(http.TimeFormat)
	later := lastYear.Add(time.Second).Format(http.TimeFormat)
	asksForRange := func(pairs ...string) bool {
		srv := h1.serve(t, step{Body: "data", Header: header(pairs...), CutAfter: 2}, step{Body: "data", Header: header(pairs...)})
		require.Equal(t, "data", get(t, clientOf(srv), srv.URL).body)
		return srv.Requests()[1].Header.Get("Range") != ""
	}

	assert.True(t, asksForRange("ETag", `"v1"`))
	assert.True(t, asksForRange("ETag", "9e107d9d372bb6826bd81d3542a419d6"))
	assert.True(t, asksForRange("Last-Modified", now, "Date", later))

	assert.False(t, asksForRange("ETag", `W/"v1"`, "Last-Modified", now, "Date", later))
	assert.False(t, asksForRange("ETag", "undefined"))
	assert.False(t, asksForRange("ETag", `""`))
	assert.False(t, asksForRange("Last-Modified", now, "Date", now))
	assert.False(t, asksForRange("Last-Modified", now, "Date", "soon"))
}

func TestTheReadTimeoutTurnsAStallIntoAResume(t *testing.T) {
	stalling := ranged(document, strong, 60_000)
	stalling.Stall = true
	eachInVirtualTime(t, func(t *testing.T, p protocol) {
		srv := p.serve(t, stalling)
		sameBytes(t, document, get(t, clientOf(srv, rebound.WithReadTimeout(300*ms)), srv.URL).body)
	})
}

func TestCloseAndCancellationInterruptAResume(t *testing.T) {
	for _, byClose := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			srv := memory.serve(t, ranged(document, strong, 30_000))
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			resp, err := clientOf(srv, rebound.WithBackoff(rebound.Constant(time.Hour))).Do(request(t, "GET", srv.URL, nil).WithContext(ctx))
			require.NoError(t, err)
			defer resp.Body.Close()
			time.AfterFunc(time.Second, func() {
				if byClose {
					resp.Body.Close()
				} else {
					cancel()
				}
			})
			start := time.Now()

			n, err := io.Copy(io.Discard, resp.Body)

			assert.ErrorIs(t, err, context.Canceled)
			assert.EqualValues(t, 30_000, n, "what had arrived is delivered before the wait")
			assert.Equal(t, time.Second, time.Since(start))
		})
	}
}

func TestResumeObeysTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := memory.serve(t, ranged(document, strong, 30_000), unavailable)
		budget := rebound.NewBudget(rebound.BudgetConfig{Burst: 1, PerSecond: 0.001})

		r := get(t, clientOf(srv, rebound.WithBudget(budget)), srv.URL)

		assert.Equal(t, rebound.ReasonBudget, rebound.RecordOf(nil, r.readErr).Reason)
		assert.ErrorIs(t, r.readErr, io.ErrUnexpectedEOF)
		assert.Len(t, srv.Requests(), 2)
	})
}

func TestStackedTransportsResumeOnce(t *testing.T) {
	srv := h1.serve(t, ranged(document, strong, 30_000), unavailable)
	timed := rebound.WithAttemptTimeout(time.Minute) // hides the inner wrapper from the outer

	assert.Error(t, get(t, rebound.Wrap(clientOf(srv), quick(timed)...), srv.URL).readErr)
	assert.Len(t, srv.Requests(), 3)
}

// patterned is endless content in which no two nearby pieces are alike.
type patterned struct{ served *atomic.Int64 }

func (p patterned) ReadAt(b []byte, offset int64) (int, error) {
	for n := 0; n < len(b); {
		n += copy(b[n:], rampPattern[(offset+int64(n))%int64(len(rampPattern)):])
	}
	p.served.Add(int64(len(b)))
	return len(b), nil
}

func hashOf(t *testing.T, r io.Reader) []byte {
	hash := sha256.New()
	_, err := io.Copy(hash, r)
	require.NoError(t, err)
	return hash.Sum(nil)
}

func TestALargeDownloadCutFiftyTimesArrivesWhole(t *testing.T) {
	t.Parallel()
	size := testenv.Size[int64](128<<20, 1<<30)
	var served atomic.Int64
	srv := h1.serve(t, step{Header: strong, CutAfter: size/51 + 1, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "file.bin", time.Time{}, io.NewSectionReader(patterned{&served}, 0, size))
	})})

	resp, err := clientOf(srv).Get(srv.URL)
	require.NoError(t, err)
	defer resp.Body.Close()

	assert.Equal(t, hashOf(t, io.NewSectionReader(patterned{new(atomic.Int64)}, 0, size)), hashOf(t, resp.Body))
	assert.Len(t, srv.Requests(), 51)
	extra := float64(served.Load())/float64(size) - 1
	t.Logf("%.3f%% extra bytes", 100*extra)
	assert.Less(t, extra, 0.05)
}

func TestADownloadFromNginxSurvivesItsRestartsButNotANewFile(t *testing.T) {
	t.Parallel()
	const size = 64 << 20 // more than the socket buffers hold
	nginx := testenv.StartNginx(t, "", "root .; sendfile on;")
	path := filepath.Join(nginx.Dir, "file.bin")
	content := noiseText(1, size)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	download := func(atEachRestart func()) (string, int, error) {
		var w waits
		resp, err := rebound.NewClient(quick(w.option())...).Get("http://" + nginx.Addr + "/file.bin")
		require.NoError(t, err)
		defer resp.Body.Close()
		var got strings.Builder
		for err == nil {
			_, err = io.CopyN(&got, resp.Body, size/5)
			nginx.Kill()
			atEachRestart()
			nginx.Start()
		}
		return got.String(), len(w.list), err
	}

	got, resumes, err := download(func() {})
	require.Equal(t, io.EOF, err)
	sameBytes(t, content, got)
	assert.Positive(t, resumes)

	_, _, err = download(func() { require.NoError(t, os.Chtimes(path, lastYear, lastYear)) })
	assert.ErrorContains(t, err, "the content has changed")
}

func TestTheTrailersOfTheLastPieceArrive(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		srv := p.serve(t, ranged(document, strong, 30_000), step{Header: strong, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, document)
			_ = http.NewResponseController(w).Flush()
			time.Sleep(20 * ms)
			w.Header().Set(http.TrailerPrefix+"X-Sum", "whole")
		})})

		assert.Equal(t, "whole", get(t, clientOf(srv), srv.URL).Trailer.Get("X-Sum"))
	})
}
