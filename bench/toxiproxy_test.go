package bench

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/reboundtest"
)

// throughToxiproxy puts toxiproxy, with one toxic, in front of srv.
func throughToxiproxy(t *testing.T, srv *reboundtest.Server, toxic string) (*toxiproxy.Proxy, string) {
	target, err := url.Parse(srv.URL)
	require.NoError(t, err)
	proxy := toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), "proxy", "127.0.0.1:0", target.Host)
	require.NoError(t, proxy.Start())
	t.Cleanup(proxy.Stop)
	_, err = proxy.Toxics.AddToxicJson(strings.NewReader(toxic))
	require.NoError(t, err)
	return proxy, target.Scheme + "://" + proxy.Listen
}

func eachProtocol(t *testing.T, step reboundtest.Step, test func(*testing.T, *reboundtest.Server)) {
	for name, start := range map[string]func(...reboundtest.Step) *reboundtest.Server{"HTTP1": reboundtest.NewServer, "HTTP2": reboundtest.NewHTTP2Server} {
		t.Run(name, func(t *testing.T) {
			srv := start(step)
			defer srv.Close()
			test(t, srv)
		})
	}
}

func TestADownloadCrossesALinkThatDropsEvery300KB(t *testing.T) {
	file := reboundtest.Step{Header: http.Header{"ETag": {`"v1"`}}, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "file.bin", time.Time{}, bytes.NewReader(content))
	})}
	eachProtocol(t, file, func(t *testing.T, srv *reboundtest.Server) {
		_, url := throughToxiproxy(t, srv, `{"type":"limit_data","attributes":{"bytes":300000}}`)

		resp, err := (&http.Client{Transport: rebound.NewTransport(srv.Transport(), quick)}).Get(url)
		require.NoError(t, err)
		defer resp.Body.Close()
		got, err := io.ReadAll(resp.Body)

		require.NoError(t, err)
		assert.Equal(t, sha256.Sum256(content), sha256.Sum256(got))
		assert.GreaterOrEqual(t, len(srv.Requests()), len(content)/300_000)
	})
}

func TestUploadsCrossALinkThatMends(t *testing.T) {
	for name, toxic := range map[string]string{
		"reset":           `"type":"reset_peer","stream":"upstream"`,
		"cut upload":      `"type":"limit_data","stream":"upstream","attributes":{"bytes":200000}`,
		"lost answer":     `"type":"timeout","attributes":{"timeout":200}`,
		"black hole":      `"type":"timeout","attributes":{"timeout":0}`,
		"slow to respond": `"type":"latency","attributes":{"latency":2500}`,
	} {
		for _, method := range []string{http.MethodPut, http.MethodPost} {
			t.Run(fmt.Sprint(name, "/", method), func(t *testing.T) {
				t.Parallel()
				eachProtocol(t, reboundtest.Step{}, func(t *testing.T, srv *reboundtest.Server) {
					proxy, url := throughToxiproxy(t, srv, `{"name":"fault",`+toxic+`}`)
					mend := sync.OnceFunc(func() { assert.NoError(t, proxy.Toxics.RemoveToxic(t.Context(), "fault")) })
					var record rebound.Record
					rt := rebound.NewTransport(srv.Transport(), quick, rebound.WithAttemptTimeout(2*time.Second), rebound.WithListener(rebound.Listener{
						OnRetry: func(context.Context, rebound.Attempt, time.Duration) { mend() },
						OnDone:  func(_ context.Context, r rebound.Record) { record = r },
					}))
					body := content[:1<<20]

					resp, err := rt.RoundTrip(newRequest(method, url, io.MultiReader(bytes.NewReader(body))))

					if method == http.MethodPost {
						assert.Equal(t, rebound.ReasonUnsafe, record.Reason)
						assert.LessOrEqual(t, len(srv.Requests()), 1)
						return
					}
					require.NoError(t, err)
					resp.Body.Close()
					assert.Greater(t, len(record.Attempts), 1)
					got := srv.Requests()
					assert.Equal(t, sha256.Sum256(body), got[len(got)-1].SHA256)
				})
			})
		}
	}
}
