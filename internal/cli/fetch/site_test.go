package fetch

import (
	"compress/gzip"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
)

var percentEscape = regexp.MustCompile(`%..`)

// A site answers by path, in every way that a test needs, and notes what it got.
type site struct {
	url, otherURL, tlsURL string // one handler at many origins
	mutualURL             string // wants a client certificate
	socket, proxy, socks  string
	files                 map[string]string // that the cases name

	mu   sync.Mutex
	seen []string
}

func newSite(t *testing.T) *site {
	s := &site{socket: filepath.Join(shortTempDir(t), "socket")}
	start := func(start func(*httptest.Server)) *httptest.Server {
		server := httptest.NewUnstartedServer(s)
		server.EnableHTTP2 = true
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		start(server)
		t.Cleanup(server.Close)
		return server
	}
	secure := start((*httptest.Server).StartTLS)
	s.url, s.otherURL, s.tlsURL = start((*httptest.Server).Start).URL, start((*httptest.Server).Start).URL, secure.URL
	s.proxy = start((*httptest.Server).Start).Listener.Addr().String()
	s.socks = s.startSOCKS(t)
	s.mutualURL = start(func(server *httptest.Server) {
		server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
		server.StartTLS()
	}).URL
	start(func(server *httptest.Server) {
		listener, err := net.Listen("unix", s.socket)
		require.NoError(t, err)
		require.NoError(t, server.Listener.Close())
		server.Listener = listener
		server.Start()
	})

	key, err := x509.MarshalPKCS8PrivateKey(secure.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	certText := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}))
	keyText := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	s.files = map[string]string{
		"lines": "a=1\r\nb=2\n", "empty": "", "old": strings.Repeat("old", 99), "a b+é.gz": "\x1f\x8b\x00\xff",
		"headers": "X-One: 1\r\n\r\nX-Two:2\nAccept:\n", "format": "code:\r\n %{http_code}\\n\n",
		"ca.pem": certText, "client.pem": certText, "client.key": keyText, "both.pem": keyText + certText,
	}
	return s
}

// shortTempDir is for a socket, whose path has about 100 bytes at most.
func shortTempDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "") //nolint:usetesting // TempDir holds the name of the test.
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// tunnel serves CONNECT, to the site's own TLS server only.
func (s *site) tunnel(w http.ResponseWriter, r *http.Request) {
	s.note("CONNECT " + r.Host + " " + r.Header.Get("Proxy-Authorization") + r.Header.Get("Authorization"))
	client, _, _ := http.NewResponseController(w).Hijack()
	fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
	s.relayToTLS(client)
	_ = client.Close()
}

func (s *site) relayToTLS(client net.Conn) {
	server, err := net.Dial("tcp", strings.TrimPrefix(s.tlsURL, "https://"))
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}

func (s *site) note(request string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen = append(s.seen, request)
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodConnect {
		s.tunnel(w, r)
		return
	}
	body, _ := io.ReadAll(r.Body)
	header := r.Header.Clone()
	header.Del("Expect")           // curl adds it to some uploads
	header.Del("Proxy-Connection") // and this for a proxy
	if header.Get("Content-Length") == "0" {
		header.Del("Content-Length") // net/http adds it to a POST or PUT with no body
	}
	if agent := header.Get("User-Agent"); strings.HasPrefix(agent, "curl/") || strings.HasPrefix(agent, "rebound/") {
		header.Set("User-Agent", "its own")
	}
	if strings.Contains(header.Get("Accept-Encoding"), "gzip") {
		header.Set("Accept-Encoding", "gzip") // curl knows more
	}
	uri := percentEscape.ReplaceAllStringFunc(r.RequestURI, strings.ToUpper)
	s.note(fmt.Sprintf("%s %s %s host=%s %v %q body=%q", r.Method, uri, r.Proto, r.Host, r.TransferEncoding, header, body))

	w.Header()["Date"], w.Header()["Content-Type"] = nil, nil
	query := r.URL.Query()
	if status, err := strconv.Atoi(r.URL.Path[1:]); err == nil {
		if query.Has("to") {
			w.Header().Set("Location", query.Get("to"))
		}
		w.Header().Set("Content-Length", "4")
		w.WriteHeader(status)
		fmt.Fprint(w, "page")
		return
	}
	switch r.URL.Path {
	case "/loop":
		http.Redirect(w, r, "/loop", http.StatusFound)
	case "/gzip":
		w.Header().Set("Content-Encoding", "gzip")
		zip := gzip.NewWriter(w)
		fmt.Fprint(zip, "unzipped")
		_ = zip.Close()
	case "/hang":
		<-r.Context().Done()
	case "/raw", "/reset":
		conn, _, _ := http.NewResponseController(w).Hijack()
		if tcp, ok := conn.(*net.TCPConn); ok && r.URL.Path == "/reset" {
			_ = tcp.SetLinger(0)
		}
		fmt.Fprint(conn, strings.ReplaceAll(query.Get("say"), "|", "\r\n"))
		_ = conn.Close()
	default:
		fmt.Fprint(w, "hello")
	}
}

// An observation is all that can be seen of a run but its stderr.
type observation struct {
	code     int
	stdout   string
	files    map[string]string // made or changed
	requests []string
}

// dir returns a new directory with the files of s.
func (s *site) dir(t *testing.T) string {
	dir := t.TempDir()
	for name, content := range s.files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

// observe runs c with env, and with no proxy or authorities from the test's own environment.
func (s *site) observe(t *testing.T, c *clitest.Child, env []string) observation {
	c.Dir, c.Stdin = s.dir(t), strings.NewReader("from\r\nstdin\n")
	c.Env = append(slices.DeleteFunc(c.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
		return strings.HasSuffix(name, "_PROXY") || name == "CURL_CA_BUNDLE"
	}), env...)
	result := c.Finish(t)
	t.Log(result.Stderr)
	got := observation{code: result.Code, stdout: result.Stdout, files: filesIn(t, c.Dir)}
	for name, content := range s.files {
		if got.files[name] == content {
			delete(got.files, name)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	got.requests, s.seen = s.seen, nil
	return got
}
