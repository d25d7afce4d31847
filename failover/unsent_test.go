package failover_test

import (
	"crypto/sha256"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/reboundtest"
)

var serverOf = map[string]func(...reboundtest.Step) *reboundtest.Server{"HTTP1": reboundtest.NewServer, "HTTP2": reboundtest.NewHTTP2Server}

func post(t *testing.T, base http.RoundTripper, body io.Reader, endpoints ...string) guardtest.Result {
	pool := guardtest.Must(failover.New(failover.Config{Service: "orders", Endpoints: endpoints}))
	client := &http.Client{Transport: rebound.NewTransport(base, rebound.WithGuard(pool), rebound.WithBackoff(rebound.Constant(time.Millisecond)))}
	defer client.CloseIdleConnections()
	return guardtest.Call(client, guardtest.Request(t.Context(), t, "POST", service, body))
}

func TestAPOSTThatWasNeverSentMovesOn(t *testing.T) {
	long := strings.Repeat("order ", 1<<20)
	for version, serve := range serverOf {
		for name, c := range map[string]struct {
			body io.Reader
			want string
		}{
			"no body":       {nil, ""},
			"bytes":         {strings.NewReader("order"), "order"},
			"a long stream": {io.MultiReader(strings.NewReader(long)), long},
		} {
			t.Run(version+"/"+name, func(t *testing.T) {
				srv := serve()
				defer srv.Close()
				got := post(t, srv.Transport(), c.body, "http://"+testenv.FreeAddr(t), "https://"+testenv.FreeAddr(t), srv.URL)
				require.NoError(t, got.Err)
				assert.Len(t, got.Attempts, 3)
				require.Len(t, srv.Requests(), 1)
				assert.Equal(t, sha256.Sum256([]byte(c.want)), srv.Requests()[0].SHA256)
			})
		}
	}
}

func TestAPOSTThatMayHaveArrivedStays(t *testing.T) {
	for version, serve := range serverOf {
		t.Run(version, func(t *testing.T) {
			srv := serve(reboundtest.Step{Reset: true}, reboundtest.Step{})
			defer srv.Close()
			got := post(t, srv.Transport(), strings.NewReader("order"), "http://"+testenv.FreeAddr(t), srv.URL+"/a", srv.URL+"/b")
			assert.Equal(t, rebound.ReasonUnsafe, got.Reason)
			assert.Len(t, srv.Requests(), 1)
		})
	}
}

func TestAPOSTToALoneEndpointIsTriedOnce(t *testing.T) {
	pool := guardtest.Must(failover.New(failover.Config{Service: "orders", Endpoints: []string{"http://" + testenv.FreeAddr(t)}}))
	var attempts int
	client := rebound.NewClient(rebound.WithGuard(pool), rebound.WithBeforeAttempt(func(*http.Request, rebound.Attempt) error { attempts++; return nil }))
	require.Error(t, guardtest.Call(client, guardtest.Request(t.Context(), t, "POST", service, nil)).Err)
	assert.Equal(t, 1, attempts)
}
