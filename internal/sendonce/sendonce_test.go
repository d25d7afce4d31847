package sendonce_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/h2test"
	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/sendonce"
)

// When this fails, net/http no longer resends after PROTOCOL_ERROR: see the package comment.
func TestNetHTTPStillNeedsThis(t *testing.T) {
	for sent, send := range map[int]func(*h2test.Server, *http.Request){
		2: func(srv *h2test.Server, req *http.Request) {
			resp, err := srv.Pool.RoundTrip(req)
			require.NoError(t, err)
			resp.Body.Close()
		},
		1: func(srv *h2test.Server, req *http.Request) {
			sender := sendonce.Sender{Base: srv.Pool, Hosts: hostkey.NewMemo(srv.Pool)}
			_, unsent, err := sender.Send(req)
			assert.ErrorContains(t, err, "PROTOCOL_ERROR")
			assert.False(t, unsent)
		},
	} {
		srv := h2test.Start(t, h2test.ProtocolError, 1)
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, srv.URL, strings.NewReader("pay"))
		require.NoError(t, err)

		send(srv, req)

		assert.Equal(t, sent, srv.Requests())
	}
}

// The memo may be wrong: that of a nil base stays with the default transport of its time.
func TestAPoolThatSpeaksOnlyHTTP2IsBelievedOverItsMemo(t *testing.T) {
	srv := h2test.StartCleartext(t, h2test.ProtocolError, 1)
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, srv.URL, strings.NewReader("pay"))
	require.NoError(t, err)
	sender := sendonce.Sender{Base: srv.Pool, Hosts: hostkey.NewMemo(srv.Pool)}
	sender.Hosts.Note(req, &http.Response{ProtoMajor: 1})

	_, _, err = sender.Send(req)

	require.Error(t, err)
	assert.Equal(t, 1, srv.Requests())
}
