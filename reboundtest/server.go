// Package reboundtest is a faulty HTTP server for tests. It answers each request
// with the next step of a script, and records what it received.
package reboundtest

import (
	"bytes"
	"crypto/sha256"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
)

// maxKeptBody is how much of each request body a Server keeps.
const maxKeptBody = 1 << 20

// A Server follows a script. Once the script has run out its last step repeats,
// and an empty script answers 200.
type Server struct {
	// URL is the base of the server, with no trailing slash.
	URL string

	server  *httptest.Server
	closing chan struct{}
	once    sync.Once
	script  []Step

	mu       sync.Mutex
	requests []Request
}

// A Request is what a [Server] received.
type Request struct {
	Method  string
	URI     string // the path and query
	Proto   string
	Host    string
	Header  http.Header
	Trailer http.Header

	// RemoteAddr is the same for requests that shared a connection.
	RemoteAddr string

	// Body is the first MiB of the body. Size and SHA256 cover all of it.
	Body   []byte
	Size   int64
	SHA256 [sha256.Size]byte

	// Complete says that the body was read to its proper end.
	Complete bool
}

// NewServer starts a cleartext HTTP/1.1 server on loopback. Close it when done.
func NewServer(script ...Step) *Server {
	s := newServer(script)
	s.server = httptest.NewUnstartedServer(http.HandlerFunc(s.serve))
	return s.start((*httptest.Server).Start)
}

// NewHTTP2Server starts an HTTP/2 server with TLS on loopback. Close it when done.
// Only [Server.Transport] trusts its certificate.
func NewHTTP2Server(script ...Step) *Server {
	s := newServer(script)
	s.server = httptest.NewUnstartedServer(http.HandlerFunc(s.serve))
	s.server.EnableHTTP2 = true
	return s.start((*httptest.Server).StartTLS)
}

// NewMemoryServer starts an HTTP/1.1 server that uses no socket, so that it runs
// in the virtual time of [testing/synctest]. Close it when done. Only
// [Server.Transport] reaches it, and does so under any host name. For HTTP/2, set
// the Protocols of that transport to UnencryptedHTTP2 alone.
func NewMemoryServer(script ...Step) *Server {
	s := newServer(script)
	listener := newMemoryListener()
	s.server = &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(s.serve)}}
	s.server.Config.Protocols = new(http.Protocols)
	s.server.Config.Protocols.SetHTTP1(true)
	s.server.Config.Protocols.SetUnencryptedHTTP2(true)
	s.start((*httptest.Server).Start)
	s.Transport().DialContext = listener.dial
	return s
}

func newServer(script []Step) *Server {
	if len(script) == 0 {
		script = []Step{{}}
	}
	return &Server{script: slices.Clone(script), closing: make(chan struct{})}
}

func (s *Server) start(start func(*httptest.Server)) *Server {
	s.server.Config.ErrorLog = log.New(io.Discard, "", 0) // broken connections are the point
	s.server.Config.ConnContext = withConn
	start(s.server)
	s.URL = s.server.URL
	return s
}

// Transport returns the base transport that reaches s, the same one each time.
// Close closes its connections.
func (s *Server) Transport() *http.Transport {
	transport, _ := s.server.Client().Transport.(*http.Transport)
	return transport
}

// Requests returns what has been received, in order of arrival. The body of a
// request is filled in once it has been read, which is before it is answered.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Close ends every delay, stall and connection, and waits for the handlers.
func (s *Server) Close() {
	s.once.Do(func() {
		close(s.closing)
		s.server.CloseClientConnections()
		s.server.Close()
	})
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	got := Request{
		Method: r.Method, URI: r.RequestURI, Proto: r.Proto, Host: r.Host,
		Header: r.Header.Clone(), RemoteAddr: r.RemoteAddr,
	}
	s.mu.Lock()
	i := len(s.requests)
	s.requests = append(s.requests, got)
	s.mu.Unlock()

	step := s.script[min(i, len(s.script)-1)]
	if !step.Early {
		got.read(r)
		s.mu.Lock()
		s.requests[i] = got
		s.mu.Unlock()
		if !got.Complete {
			panic(http.ErrAbortHandler)
		}
	}
	step.play(w, r, s.closing)
}

// read consumes the body of r, and leaves the part that was kept in its place.
func (got *Request) read(r *http.Request) {
	if r.ContentLength == 0 {
		got.SHA256, got.Complete = sha256.Sum256(nil), true
		return
	}
	hash := sha256.New()
	kept, err := io.ReadAll(io.TeeReader(io.LimitReader(r.Body, maxKeptBody), hash))
	var rest int64
	if err == nil {
		rest, err = io.Copy(hash, r.Body)
	}
	got.Body, got.Size, got.Complete = kept, int64(len(kept))+rest, err == nil
	got.SHA256, got.Trailer = [sha256.Size]byte(hash.Sum(nil)), r.Trailer.Clone()
	r.Body = io.NopCloser(bytes.NewReader(kept))
}
