package gateway_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/gateway"
)

const hint = "</style.css>; rel=preload"

// hintingEcho asks for the body, sends hints at the same moment, and echoes it.
func hintingEcho(t *testing.T, hints int) string {
	return upstream(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Expect") != "" {
			w.WriteHeader(http.StatusContinue)
		}
		w.Header().Set("Link", hint)
		for range hints {
			w.WriteHeader(http.StatusEarlyHints)
		}
		w.Header().Del("Link")
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
}

func readResponse(t *testing.T, in *bufio.Reader) *http.Response {
	t.Helper()
	resp, err := http.ReadResponse(in, nil)
	require.NoError(t, err)
	return resp
}

func TestAClientGetsOneContinueAndEveryHintIntact(t *testing.T) {
	const hints = 5
	g := start(t, oneRoute(t, hintingEcho(t, hints), ""), gateway.Config{})
	conn, in := g.dial(t, "")
	for range 200 {
		_, err := io.WriteString(conn, "PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n")
		require.NoError(t, err)
		seen := map[string]int{}
		resp := readResponse(t, in)
		for ; resp.StatusCode < http.StatusOK; resp = readResponse(t, in) {
			seen[fmt.Sprint(resp.StatusCode, resp.Header)]++
			if resp.StatusCode == http.StatusContinue {
				_, err = io.WriteString(conn, "body")
				require.NoError(t, err)
			}
		}
		require.Equal(t, map[string]int{"100 map[]": 1, "103 map[Link:[" + hint + "]]": hints}, seen)
		require.Equal(t, "body", readAll(t, resp.Body))
		require.Empty(t, resp.Header["Link"])
	}
}

func TestAHintDoesNotAskForABodyThatTheEndpointRefuses(t *testing.T) {
	g := start(t, oneRoute(t, upstream(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(http.StatusForbidden)
	}), ""), gateway.Config{})
	_, in := g.dial(t, "POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n")
	assert.Equal(t, http.StatusEarlyHints, readResponse(t, in).StatusCode)
	assert.Equal(t, http.StatusForbidden, readResponse(t, in).StatusCode)
}

func TestAnHTTP10ClientGetsNoInformationalResponse(t *testing.T) {
	g := start(t, oneRoute(t, hintingEcho(t, 1), ""), gateway.Config{})
	resp := g.raw(t, "PUT / HTTP/1.0\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\nbody")
	assert.Equal(t, http.StatusOK, resp.StatusCode)
	assert.Equal(t, "body", readAll(t, resp.Body))

	g = start(t, oneRoute(t, eagerUpgrader(t), ""), gateway.Config{})
	resp = g.raw(t, "GET / HTTP/1.0\r\nConnection: Upgrade\r\nUpgrade: chat\r\n\r\n")
	assert.Equal(t, http.StatusOK, resp.StatusCode)
}

// eagerUpgrader switches protocols if it is asked to, without reading the body.
func eagerUpgrader(t *testing.T) string {
	return upstream(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") == "" {
			return
		}
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			defer func() { _ = conn.Close() }()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: chat\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
		}
	})
}

func TestATunnelDoesNotShareAConnectionWithAnUnfinishedBody(t *testing.T) {
	g := start(t, oneRoute(t, eagerUpgrader(t), ""), gateway.Config{})
	resp := g.raw(t, "POST / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: chat\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n")
	assert.Equal(t, http.StatusBadGateway, resp.StatusCode)
}

func TestAHintThatComesFirstDoesNotSwallowTheContinue(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, speak func(*running) *running) {
		hintAtOnce := rebound.WithBeforeAttempt(func(req *http.Request, _ rebound.Attempt) error {
			return httptrace.ContextClientTrace(req.Context()).Got1xxResponse(http.StatusEarlyHints, nil)
		})
		g := speak(start(t, oneRoute(t, hintingEcho(t, 0), ""), gateway.Config{Options: []rebound.Option{hintAtOnce}}))
		g.client.Transport.(*http.Transport).ExpectContinueTimeout = 2 * patience
		resp := g.open(t, "PUT", "/", strings.NewReader("body"), "Expect", "100-continue")
		assert.Equal(t, "body", readAll(t, resp.Body))
	})
}

func TestAHintLeavesTheHeadersOfMiddlewareToTheFinalResponse(t *testing.T) {
	g := start(t, oneRoute(t, hintingEcho(t, 1), ""), gateway.Config{})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Frame-Options", "DENY")
		g.ServeHTTP(w, r)
	}))
	defer front.Close()

	var hints sync.Map
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(status int, h textproto.MIMEHeader) error {
		hints.Store(status, h)
		return nil
	}})
	req, err := http.NewRequestWithContext(ctx, "GET", front.URL, nil)
	require.NoError(t, err)
	resp, err := front.Client().Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, "DENY", resp.Header.Get("X-Frame-Options"))
	got, _ := hints.Load(http.StatusEarlyHints)
	assert.Equal(t, textproto.MIMEHeader{"Link": {hint}}, got)
}
