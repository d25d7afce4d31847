package bench

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/h2test"
)

func onXNet(t *testing.T, srv *h2test.Server) *http.Client {
	base := &http2.Transport{TLSClientConfig: srv.Pool.TLSClientConfig} //nolint:staticcheck // Deprecated, but programs still use it.
	t.Cleanup(base.CloseIdleConnections)                                //nolint:staticcheck // As above.
	return &http.Client{Transport: rebound.NewTransport(base)}
}

func TestAnInvalidRequestOnXNetsTransportIsNotRetried(t *testing.T) {
	srv := h2test.Start(t, h2test.Fault{}, 0)
	for text, spoil := range map[string]func(*http.Request){
		"unsupported scheme":             func(r *http.Request) { r.URL.Scheme = "gopher" },
		"unencrypted HTTP/2 not enabled": func(r *http.Request) { r.URL.Scheme = "http" },
		"invalid :protocol header":       func(r *http.Request) { r.Header.Set(":protocol", "websocket") },
		"invalid HTTP header":            func(r *http.Request) { r.Header.Set("X-Name", "a\r\nb") },
		"invalid HTTP trailer":           func(r *http.Request) { r.Trailer = http.Header{"X-Name": {"a\nb"}} },
	} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, srv.URL, nil)
		require.NoError(t, err)
		spoil(req)

		resp, err := onXNet(t, srv).Do(req)

		assert.ErrorContains(t, err, text)
		assert.Equal(t, "1 attempt (other), the failure is permanent", rebound.RecordOf(resp, err).String(), text)
	}
}

func TestXNetsTransportNeitherDoublesNorLosesAPost(t *testing.T) {
	for _, fault := range []h2test.Fault{h2test.ProtocolError, h2test.GoAway} {
		for _, body := range []string{"", "pay"} {
			srv := h2test.Start(t, fault, 1)

			resp, err := onXNet(t, srv).Post(srv.URL, "text/plain", strings.NewReader(body))

			if fault.Unprocessed {
				require.NoError(t, err)
				resp.Body.Close()
			} else {
				assert.Error(t, err)
				assert.Equal(t, 1, srv.Requests())
			}
		}
	}
}
