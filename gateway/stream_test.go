package gateway_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/gateway"
	"github.com/rebound/rebound/reboundtest"
)

// brief is a ClientTimeout that tests can outlast, and that a loaded machine meets.
const brief = 750 * time.Millisecond

func echoLines(w http.ResponseWriter, req *http.Request) {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	w.Header().Set("Connection", "close")
	for lines := bufio.NewScanner(req.Body); lines.Scan(); _ = control.Flush() {
		fmt.Fprintln(w, lines.Text())
	}
}

func echoUpgraded(w http.ResponseWriter, _ *http.Request) {
	conn, in, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	_, _ = io.Copy(conn, in)
}

// events returns a handler that sends an event at once, and then one for each next.
func events(next <-chan struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for more := true; more; {
			fmt.Fprintln(w, "data: tick")
			_ = http.NewResponseController(w).Flush()
			select {
			case _, more = <-next:
			case <-req.Context().Done():
				return
			}
		}
	}
}

func (g *running) upgrade(t *testing.T, path string) (net.Conn, *bufio.Reader) {
	t.Helper()
	conn, in := g.dial(t, "GET "+path+" HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	resp, err := http.ReadResponse(in, nil)
	require.NoError(t, err)
	require.Equal(t, 101, resp.StatusCode)
	return conn, in
}

func TestBodiesStreamBothWaysAtOnce(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, speak func(*running) *running) {
		g := speak(start(t, oneRoute(t, upstream(t, echoLines), ""), gateway.Config{}))
		for _, method := range []string{"POST", "PUT"} { // only a PUT is recorded
			body, say := io.Pipe()
			go fmt.Fprintln(say, "one")
			hear := bufio.NewReader(g.open(t, method, "/", body).Body)

			assert.Equal(t, "one\n", readLine(t, hear))
			fmt.Fprintln(say, "two")
			assert.Equal(t, "two\n", readLine(t, hear))
			require.NoError(t, say.Close())
			assert.Empty(t, readAll(t, hear))
		}
	})
}

func TestAQuietEventStreamOutlivesEveryTimeout(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, speak func(*running) *running) {
		next := make(chan struct{})
		g := speak(start(t, oneRoute(t, upstream(t, events(next)), "attempt_timeout: "+brief.String()), gateway.Config{ClientTimeout: brief}))
		stream := bufio.NewReader(g.open(t, "PUT", "/", strings.NewReader("subscribe")).Body)

		assert.Equal(t, "data: tick\n", readLine(t, stream))
		time.Sleep(brief * 3 / 2)
		next <- struct{}{}
		assert.Equal(t, "data: tick\n", readLine(t, stream))
		time.Sleep(brief * 3 / 2)
		close(next)
		assert.Empty(t, readAll(t, stream))
	})
}

func TestAnUpgradedConnectionPassesEveryGuardAndMayFallSilent(t *testing.T) {
	t.Parallel()
	f := oneRoute(t, upstream(t, echoUpgraded), "h2c: true, attempt_timeout: 20s, read_timeout: 1ms, breaker: on, bulkhead: on, ratelimit: on, hedge: on")
	g := start(t, f, gateway.Config{ClientTimeout: brief})
	conn, in := g.upgrade(t, "/")

	time.Sleep(brief * 3 / 2)
	fmt.Fprintln(conn, "still here")
	require.NoError(t, conn.(*net.TCPConn).CloseWrite())

	assert.Equal(t, "still here\n", readAll(t, in))
	g.awaitLog(t, "status=101")
}

func TestHTTP2Upstreams(t *testing.T) {
	secure := reboundtest.NewHTTP2Server(reboundtest.Step{Reset: true}, reboundtest.Step{Body: "over TLS"})
	t.Cleanup(secure.Close)
	plain := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprint(w, req.Proto)
		_ = http.NewResponseController(w).Flush()
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
	}))
	plain.Config.Protocols = new(http.Protocols)
	plain.Config.Protocols.SetUnencryptedHTTP2(true)
	plain.Start()
	t.Cleanup(plain.Close)
	g := start(t, file(t, "routes: [{match: {path_prefix: /h2c}, endpoints: %q, h2c: true}, {endpoints: %q}]", plain.URL, secure.URL),
		gateway.Config{TLS: secure.Transport().TLSClientConfig})

	assert.Equal(t, "over TLS", readAll(t, g.open(t, "PUT", "/", strings.NewReader("twice")).Body))
	assert.Equal(t, "HTTP/2.0", secure.Requests()[1].Proto)
	assert.Equal(t, "twice", string(secure.Requests()[1].Body))

	resp := g.open(t, "GET", "/h2c", nil)
	assert.Equal(t, "HTTP/2.0", readAll(t, resp.Body))
	assert.Equal(t, "0", resp.Trailer.Get("Grpc-Status"))
}

func TestRequestTrailersReachEveryAttempt(t *testing.T) {
	endpoint := scripted(t, reboundtest.Step{Status: 503}, reboundtest.Step{})
	g := start(t, oneRoute(t, endpoint.URL, ""), gateway.Config{})

	g.raw(t, "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\nTrailer: Digest\r\n\r\n2\r\nhi\r\n0\r\nDigest: d\r\n\r\n")

	require.Len(t, endpoint.Requests(), 2)
	for _, req := range endpoint.Requests() {
		assert.Equal(t, "d", req.Trailer.Get("Digest"))
	}
}

func TestABrokenDownloadIsResumedOrElseFailsForTheClientToo(t *testing.T) {
	content := strings.Repeat("0123456789", 10_000)
	serve := func(etag string) http.HandlerFunc {
		return func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("Etag", etag)
			http.ServeContent(w, req, "", time.Time{}, strings.NewReader(content))
		}
	}
	resumable := scripted(t, reboundtest.Step{Handler: serve(`"1"`), CutAfter: 60_000})
	cut := reboundtest.Step{Body: content, CutAfter: 60_000}
	unvalidated := scripted(t, cut, reboundtest.Step{Body: content})
	signed := scripted(t, reboundtest.Step{Handler: serve(`"1"`), CutAfter: 60_000}, reboundtest.Step{Status: 403}, reboundtest.Step{Handler: serve(`"1"`)})
	changed := scripted(t, cut, reboundtest.Step{Body: "x" + content[1:]})

	for _, endpoint := range []*reboundtest.Server{resumable, unvalidated, signed} {
		_, body := start(t, oneRoute(t, endpoint.URL, ""), gateway.Config{}).get(t, "/")
		assert.Equal(t, content, body)
	}

	_, err := io.ReadAll(start(t, oneRoute(t, changed.URL, ""), gateway.Config{}).open(t, "GET", "/", nil).Body)
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
}

func TestAWatchPassesThroughABufferedRoute(t *testing.T) {
	t.Parallel()
	endpoint := scripted(t, reboundtest.Step{Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, "{}\n")
		_ = http.NewResponseController(w).Flush()
		<-req.Context().Done()
	})})

	resp := start(t, oneRoute(t, endpoint.URL, "buffered_response: 1MiB"), gateway.Config{}).open(t, "GET", "/", nil)

	event, err := io.ReadAll(io.LimitReader(resp.Body, 3))
	require.NoError(t, err)
	assert.Equal(t, "{}\n", string(event))
	require.NoError(t, resp.Body.Close())
}

func TestABadUploadIsTheClientsFaultAndNeverArrivesWhole(t *testing.T) {
	t.Parallel()
	for rest, want := range map[string]int{
		"Content-Length: 10\r\n\r\nhalf":                      408,
		"Content-Length: 10\r\n\r\n":                          408,
		"Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\nzz\r\n": 400,
	} {
		for _, method := range []string{"POST", "PUT"} {
			endpoint := scripted(t)
			g := start(t, oneRoute(t, endpoint.URL, "breaker: {min_calls: 1}"), gateway.Config{ClientTimeout: brief})

			assert.Equal(t, want, g.raw(t, method+" / HTTP/1.1\r\nHost: a\r\n"+rest).StatusCode)

			assert.LessOrEqual(t, len(endpoint.Requests()), 1)
			for _, req := range endpoint.Requests() {
				assert.False(t, req.Complete)
			}
			status, _ := g.get(t, "/")
			assert.Equal(t, 200, status, "the breaker holds nothing against the endpoint")
		}
	}
}

func TestASlowButSteadyUploadIsNotCut(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, speak func(*running) *running) {
		endpoint := scripted(t)
		g := speak(start(t, oneRoute(t, endpoint.URL, ""), gateway.Config{ClientTimeout: brief}))
		body, out := io.Pipe()
		go func() {
			for range 30 {
				fmt.Fprint(out, "x")
				time.Sleep(brief / 20)
			}
			_ = out.Close()
		}()

		assert.Equal(t, 200, g.open(t, "POST", "/", body).StatusCode)
		assert.EqualValues(t, 30, endpoint.Requests()[0].Size)
	})
}

func TestAnEarlyAnswerDoesNotWaitForAStalledUpload(t *testing.T) {
	t.Parallel()
	endpoint := upstream(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close")
		w.WriteHeader(http.StatusRequestEntityTooLarge)
	})
	g := start(t, file(t, "routes: [{match: {path_prefix: /a}, endpoints: %q}]", endpoint), gateway.Config{ClientTimeout: time.Hour})

	for line, want := range map[string]string{"PUT /a": "413", "POST /a": "413", "POST /b": "404"} {
		_, in := g.dial(t, line+" HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n")
		assert.Contains(t, readAll(t, in), "HTTP/1.1 "+want, "and the connection is closed")
	}
}

func TestAClientThatStopsReadingIsDropped(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, speak func(*running) *running) {
		released := make(chan struct{})
		endless := upstream(t, func(w http.ResponseWriter, _ *http.Request) {
			defer close(released)
			for piece, err := make([]byte, 1<<16), error(nil); err == nil; {
				_, err = w.Write(piece)
			}
		})
		g := speak(start(t, oneRoute(t, endless, ""), gateway.Config{ClientTimeout: brief}))
		g.client.Timeout = 0

		g.open(t, "GET", "/", nil)

		await(t, released)
	})
}

func TestHeadersAreLimitedInSizeAndTime(t *testing.T) {
	t.Parallel()
	g := start(t, oneRoute(t, scripted(t).URL, ""), gateway.Config{ClientTimeout: brief})

	for size, want := range map[int]int{60 << 10: 200, 80 << 10: 431} {
		assert.Equal(t, want, g.raw(t, "GET / HTTP/1.1\r\nHost: a\r\nCookie: "+strings.Repeat("x", size)+"\r\n\r\n").StatusCode)
	}
	for _, text := range []string{"", "GET / HTTP/1.1\r\nHost: a\r\n"} {
		_, in := g.dial(t, text)
		assert.NotContains(t, readAll(t, in), "200 OK", "the connection is closed")
	}
}

func TestAClientThatLeavesEndsItsRetries(t *testing.T) {
	endpoint := scripted(t, reboundtest.Step{Status: 503})
	g := start(t, file(t, "routes: [{endpoints: %q, backoff: {kind: constant, initial: 1h}}]", endpoint.URL), gateway.Config{})
	conn, in := g.dial(t, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	g.awaitLog(t, "retrying")

	require.NoError(t, conn.(*net.TCPConn).CloseWrite())

	assert.Empty(t, readAll(t, in))
	g.awaitLog(t, "status=499")
	assert.Len(t, endpoint.Requests(), 1)
}

// The server cancels a request as its read deadline passes, and only then does the
// Read fail. lateBody widens that gap.
type lateBody struct{ io.ReadCloser }

func (b lateBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		time.Sleep(brief / 4)
	}
	return n, err
}

func TestAStalledUploadIsNotTakenForAClientThatLeft(t *testing.T) {
	t.Parallel()
	g := start(t, oneRoute(t, scripted(t).URL, ""), gateway.Config{ClientTimeout: brief})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		req = new(*req)
		req.Body = lateBody{req.Body}
		g.ServeHTTP(w, req)
	}))
	t.Cleanup(front.Close)
	late := &running{addr: front.Listener.Addr().String()}

	assert.Equal(t, 408, late.raw(t, "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\nhalf").StatusCode)
}
