package config_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/config"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func parse(t *testing.T, text string) *config.File {
	t.Helper()
	f, err := config.Parse("test.yaml", []byte(text))
	require.NoError(t, err)
	return f
}

func planFor(t *testing.T, f *config.File, method, url string) rebound.Plan {
	t.Helper()
	plan, err := rebound.NewTransport(nil, f.Options()...).Explain(httptest.NewRequest(method, url, nil))
	require.NoError(t, err)
	return plan
}

func settings(plan rebound.Plan) map[string]string {
	values := map[string]string{}
	for _, s := range plan.Settings {
		values[s.Name] = s.Value
	}
	return values
}

// A network stands for every host, and answers with the status set for it or 200.
// A negative status is a refused connection.
type network struct {
	status map[string]int
	seen   []string
}

func (n *network) RoundTrip(req *http.Request) (*http.Response, error) {
	n.seen = append(n.seen, req.URL.Host+req.URL.Path)
	if n.status[req.URL.Host] < 0 {
		return nil, &net.OpError{Op: "dial", Err: errors.New("refused")}
	}
	return &http.Response{StatusCode: cmp.Or(n.status[req.URL.Host], 200), Header: http.Header{}, Body: http.NoBody, Request: req}, nil
}

// call returns where the attempts of one call went.
func (n *network) call(transport http.RoundTripper, method, url string) ([]string, error) {
	n.seen = nil
	req, err := http.NewRequest(method, url, nil)
	if err == nil {
		_, err = transport.RoundTrip(req)
	}
	return n.seen, err
}

// A folder holds a configuration and the files that it names.
type folder struct {
	t   *testing.T
	dir string
}

func newFolder(t *testing.T) folder { return folder{t, t.TempDir()} }

func (f folder) write(name, text string) (path string) {
	path = filepath.Join(f.dir, name)
	require.NoError(f.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (f folder) load(format string, args ...any) *config.File {
	f.t.Helper()
	file, err := config.Load(f.write("rebound.yaml", fmt.Sprintf(format, args...)))
	require.NoError(f.t, err)
	return file
}

func (f folder) reload(old *config.File, format string, args ...any) *config.File {
	f.t.Helper()
	file, err := old.Reload(f.write("rebound.yaml", fmt.Sprintf(format, args...)))
	require.NoError(f.t, err)
	return file
}

// clientOf returns a client on base, or on a pool of its own, that is closed with the test.
func clientOf(t *testing.T, f *config.File, base http.RoundTripper, more ...rebound.Option) *http.Client {
	if base == nil {
		base = rebound.NewPool()
	}
	client := &http.Client{Transport: rebound.NewTransport(base, append(f.Options(), more...)...)}
	t.Cleanup(client.CloseIdleConnections)
	return client
}

// get returns the body of the response. header is names and values in turn.
func get(t *testing.T, client *http.Client, url string, header ...string) string {
	t.Helper()
	req, err := http.NewRequest(http.MethodGet, url, nil)
	require.NoError(t, err)
	for pair := range slices.Chunk(header, 2) {
		req.Header[pair[0]] = pair[1:]
	}
	resp, err := client.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return string(body)
}

// everyHost is a base that has one handler answer for all hosts, with no network.
type everyHost http.HandlerFunc

func (handle everyHost) RoundTrip(req *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	handle(w, req)
	resp := w.Result()
	resp.Request = req
	return resp, nil
}

// echoKey answers with the X-Key of a request, or redirects to its parameter "to".
func echoKey(w http.ResponseWriter, req *http.Request) {
	if _, to, ok := strings.Cut(req.URL.RawQuery, "to="); ok {
		http.Redirect(w, req, to, http.StatusTemporaryRedirect)
		return
	}
	fmt.Fprint(w, req.Header.Get("X-Key"))
}
