package fetch

import (
	"compress/gzip"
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

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/testenv"
)

var percentEscape = regexp.MustCompile(`%..`)

// A site answers by path, in every way that a test needs, and notes what it got.
type site struct {
	url, otherURL, tlsURL string // one handler at three origins
	dir                   string // holds the files that the cases name

	mu   sync.Mutex
	seen []string
}

func newSite(t *testing.T) *site {
	s := &site{dir: t.TempDir()}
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
	for name, content := range map[string]string{
		"lines":    "a=1\r\nb=2\n",
		"empty":    "",
		"a b+é.gz": "\x1f\x8b\x00\xff",
		"headers":  "X-One: 1\r\n\r\nX-Two:2\nAccept:\n",
		"ca.pem":   string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o600))
	}
	return s
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	header := r.Header.Clone()
	header.Del("Expect") // curl adds it to some uploads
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
	s.mu.Lock()
	s.seen = append(s.seen, fmt.Sprintf("%s %s %s host=%s %v %q body=%q", r.Method, uri, r.Proto, r.Host, r.TransferEncoding, header, body))
	s.mu.Unlock()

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

// observe runs c and returns all that can be seen of it but its stderr.
func (s *site) observe(t *testing.T, c *clitest.Child) (got clitest.Result, requests []string) {
	c.Dir, c.Stdin = s.dir, strings.NewReader("from\r\nstdin\n")
	got = c.Finish(t)
	t.Log(got.Stderr)
	got.Stderr = ""
	s.mu.Lock()
	defer s.mu.Unlock()
	requests, s.seen = s.seen, nil
	return got, requests
}

// curlCases are command lines, with the exit code of each. In them ␣ is a space
// within an argument, and URL, OTHER, TLS, HOST and CLOSED are addresses.
var curlCases = map[int][]string{
	0: {
		"URL", "HOST/no/scheme?q=1#fragment", "URL/a/./b/../c", "URL/a%2Fb/%7e?x=%20&y=+", "URL//double//slash/",
		"-X DELETE URL", "-X POST URL", "-X purge URL", "-I URL/200", "-i URL/200", "-i URL/404", "URL/500",
		"-d a=1 -d b=2 URL", "-d a=1 --data-binary @lines --data-raw @c -d @lines URL", "-d @- URL", "-d @empty URL",
		"--data-binary @- URL", "--data-binary @lines URL", "--data-binary @empty URL", "-XPUT -da=1 URL", "-X GET -d a=1 URL",
		`--json {"a": --json 1} URL`, "--json @lines -H Accept:text/plain URL",
		"-T lines URL/name", "-T lines URL/dir/", "-T lines URL", "-T ./a␣b+é.gz URL/dir/", "-T empty URL/name", "-T - URL/dir/",
		"-T lines -X POST URL/name", "-T lines -H Transfer-Encoding:chunked URL/name",
		"-H X-A:␣1 -H x-a:2 URL", "-H Accept: -H User-Agent: URL", "-H X-Empty; URL", "-H Host:␣example.test URL",
		"-H @headers URL", "-H Content-Type:␣text/plain -d a URL", "-H Content-Type: -d a URL", "-H Content-Length:3 -d abc URL",
		"-H X-List:␣a,b;␣c=\"d\" URL", "-A agent/1 URL", "-u me:pass:word URL", "http://me:p%40ss@HOST/", "-u me:a http://you:b@HOST/",
		"-u me:a -H Authorization:␣Bearer␣x URL",
		"URL/gzip", "-H Accept-Encoding:gzip URL/gzip", "--compressed URL/gzip", "--compressed -H Accept-Encoding:gzip,br URL/gzip",
		"URL/302?to=/end", "-f URL/302?to=/end", "-L URL/302", "-iL URL/301?to=/200", "-IL URL/303?to=/200", "-L URL/302?to=../a%20b?c%20d",
		"-L -d a URL/301?to=/end", "-L -d a URL/302?to=/end", "-L -d a URL/303?to=/end", "-L -d a URL/307?to=/end",
		"-L -d @- URL/308?to=/end", "-L --data-binary @lines URL/307?to=/308?to=/end", "-L -d a URL/302?to=/307?to=/end",
		"-L -X POST -d a URL/302?to=/end", "-L -X DELETE URL/303?to=/end", "-L -X PUT -d a URL/301?to=/end",
		"-L -T lines URL/302?to=/end", "-L -T lines URL/303?to=/end", "-L -T lines URL/307?to=/end",
		"-L -u me:a -H Cookie:a=1 -H X-Plain:1 URL/302?to=/end", "-L -u me:a -H Cookie:a=1 -H X-Plain:1 URL/302?to=OTHER/end",
		"-L -H Authorization:x URL/302?to=OTHER/302?to=URL/end", "-L -H Host:example.test URL/302?to=/end",
		"-k TLS", "--cacert ca.pem -i TLS/200", "-k -d a=1 TLS", "-k -T lines TLS/",
		"-m 20.5 --connect-timeout 10.25 URL", "-o - URL", "-o " + os.DevNull + " URL",
		"--retry 2 --retry-max-time 60 --retry-connrefused -o " + os.DevNull + " URL/404",
	},
	exit.Scheme:         {"nope://HOST/", "-L URL/302?to=nope://HOST/"},
	exit.Usage:          {"--no-such-flag URL", "-m soon URL", "--retry -1 URL", "-d a -T lines URL", "-I -d a URL", ""},
	exit.URL:            {"http://", "http://127.0.0.1:port/", "http://127.0.0.1:99999/", "URL/a␣b", "http://[::1/"},
	exit.Connect:        {"http://CLOSED/", "-d a http://CLOSED/"},
	exit.BadReply:       {"URL/raw?say=HTTP/1.1+200+OK|Content-Length:-5||"},
	exit.Partial:        {"URL/raw?say=HTTP/1.1+200+OK|Content-Length:9||part", "URL/raw?say=HTTP/1.1+200+OK|Transfer-Encoding:chunked||4|part|"},
	exit.Status:         {"-f URL/404", "-f URL/503", "-fi URL/400", "--fail-with-body URL/404", "-fL URL/302?to=/404", "-f --retry 1 URL/503"},
	exit.Read:           {"-T missing URL/"},
	exit.Timeout:        {"-m 1.5 URL/hang"},
	exit.TLS:            {"https://HOST/"},
	exit.Redirects:      {"-L URL/loop", "-L --max-redirs 2 URL/loop", "-L --max-redirs 0 URL/loop"},
	exit.EmptyReply:     {"URL/raw", "-d a URL/raw"},
	exit.Receive:        {"URL/reset"},
	exit.Certificate:    {"TLS"},
	exit.Encoding:       {"--compressed URL/raw?say=HTTP/1.1+200+OK|Content-Encoding:gzip|Content-Length:12||not+gzip+one"},
	exit.Rewind:         {"-L -T - URL/307?to=/end"},
	exit.CertificateCAs: {"--cacert missing TLS", "--cacert lines TLS"},
}

func TestFetchSendsAndWritesWhatCurlDoes(t *testing.T) {
	t.Parallel()
	curl := testenv.Program(t, "curl")
	s := newSite(t)
	expand := strings.NewReplacer("␣", " ", "URL", s.url, "OTHER", s.otherURL, "TLS", s.tlsURL,
		"HOST", strings.TrimPrefix(s.url, "http://"), "CLOSED", testenv.FreeAddr(t))
	for code, lines := range curlCases {
		for _, line := range lines {
			t.Run(line, func(t *testing.T) {
				args := strings.Fields(line)
				for i := range args {
					args[i] = expand.Replace(args[i])
				}
				want, wantRequests := s.observe(t, clitest.NewProcess(t, curl, slices.Concat([]string{"-q", "-sS", "--noproxy", "*"}, args)...))
				got, requests := s.observe(t, clitest.NewChild(t, slices.Concat([]string{"fetch", "--retry", "0"}, args)...))
				assert.Equal(t, code, got.Code)
				assert.Equal(t, want, got)
				assert.Equal(t, wantRequests, requests)
			})
		}
	}
}
