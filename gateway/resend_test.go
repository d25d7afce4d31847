package gateway_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/gateway"
	"github.com/rebound/rebound/internal/h2test"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/reboundtest"
)

func postStatus(g *running, query, body string) (int, error) {
	resp, err := g.client.Post("http://"+g.addr+"/?"+query, "text/plain", strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return resp.StatusCode, err
}

func TestAnEndpointsGoAwaysLoseAndDoubleNoPost(t *testing.T) {
	for _, more := range []string{"", "allow_when: [never_sent]"} {
		t.Run(more, func(t *testing.T) {
			srv := h2test.StartRenewing(t)
			g := start(t, oneRoute(t, srv.URL, more), gateway.Config{TLS: srv.Client().Transport.(*http.Transport).TLSClientConfig})
			g.client.Transport.(*http.Transport).MaxIdleConnsPerHost = 32

			srv.Check(t, testenv.Scale(testenv.Size(300, 1600), 100_000), func(id string) error {
				body := id
				if strings.HasSuffix(id, "0") {
					body = ""
				}
				if status, err := postStatus(g, id, body); status != http.StatusOK {
					return fmt.Errorf("status %d: %w", status, err)
				}
				return nil
			})
		})
	}
}

func TestAPostIsPassedOnAgainOnlyIfTheEndpointDidNotProcessIt(t *testing.T) {
	for _, fault := range []h2test.Fault{h2test.GoAway, h2test.RefusedStream, h2test.ProtocolError} {
		for _, body := range []string{"", "pay"} {
			srv := h2test.StartCleartext(t, fault, 1)
			g := start(t, oneRoute(t, srv.URL, "h2c: true"), gateway.Config{})

			status, err := postStatus(g, "", body)

			require.NoError(t, err)
			want := map[bool][]int{true: {200, 2}, false: {502, 1}}[fault.Unprocessed]
			assert.Equal(t, want, []int{status, srv.Requests()}, "%s, %q", fault.Name, body)
		}
	}
}

func TestAClientIsToldNotToRetryOnlyAfterTheGatewayHas(t *testing.T) {
	for _, failure := range []reboundtest.Step{{Status: 503}, {Reset: true}} {
		g := start(t, oneRoute(t, scripted(t, failure).URL, "max_attempts: 2"), gateway.Config{})
		for method, want := range map[string]string{"PUT": "false", "POST": ""} {
			req, err := http.NewRequestWithContext(t.Context(), method, "http://"+g.addr, nil)
			require.NoError(t, err)
			resp, err := g.client.Do(req)
			require.NoError(t, err)
			resp.Body.Close()
			assert.Equal(t, want, resp.Header.Get("X-Should-Retry"), method)
		}
	}
}

func TestARouteWithAPlaceholderCanAllowWhatWasNotApplied(t *testing.T) {
	srv := scripted(t, reboundtest.Step{Status: 429}, reboundtest.Step{Status: 201})
	g := start(t, oneRoute(t, srv.URL, "match: {path_prefix: '/{id}'}, allow_when: [not_applied]"), gateway.Config{})

	resp, err := g.client.Post("http://"+g.addr+"/7", "text/plain", strings.NewReader("pay"))

	require.NoError(t, err)
	resp.Body.Close()
	assert.Equal(t, 201, resp.StatusCode)
}

func TestASmallBodyIsSentWholeEachTimeHoweverItArrives(t *testing.T) {
	const head = "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n"
	for _, pieces := range [][2]string{{"all of it", ""}, {"all", " of it"}, {"", "all of it"}} {
		srv := scripted(t, reboundtest.Step{Status: 503}, reboundtest.Step{})
		g := start(t, oneRoute(t, srv.URL, ""), gateway.Config{})

		conn, in := g.dial(t, head+pieces[0])
		require.Eventually(t, func() bool { return len(srv.Requests()) > 0 }, patience, tick, "the request does not wait for the rest")
		fmt.Fprint(conn, pieces[1])

		assert.Equal(t, 200, readResponse(t, in).StatusCode)
		require.Len(t, srv.Requests(), 2)
		for _, req := range srv.Requests() {
			assert.Equal(t, "all of it", string(req.Body))
		}
	}
}
