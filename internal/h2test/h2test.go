// Package h2test is an HTTP/2 server for tests, which refuses and resets streams
// as no net/http server can be made to. It knows only as much of RFC 9113 as that takes.
package h2test

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
)

// A Fault is a frame that the server sends in place of an answer.
type Fault struct {
	Name string

	// Unprocessed says that the frame promises that the request was not acted on.
	Unprocessed bool

	frame byte
	code  uint32
}

const (
	frameData, frameHeaders, frameReset, frameSettings, frameGoAway = 0, 1, 3, 4, 7
	flagEndStream, flagEndHeaders                                   = 1, 4

	preface  = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
	statusOK = 0x88 // ":status: 200" in HPACK's static table
)

// The faults. Each GOAWAY says that no stream was processed.
var (
	GoAway          = Fault{Name: "GOAWAY", Unprocessed: true, frame: frameGoAway}
	GoAwayWithError = Fault{Name: "GOAWAY with an error", frame: frameGoAway, code: 2}
	RefusedStream   = Fault{Name: "REFUSED_STREAM", Unprocessed: true, frame: frameReset, code: 7}
	ProtocolError   = Fault{Name: "PROTOCOL_ERROR", frame: frameReset, code: 1}
	InternalError   = Fault{Name: "INTERNAL_ERROR", frame: frameReset, code: 2}

	Faults = []Fault{GoAway, GoAwayWithError, RefusedStream, ProtocolError, InternalError}
)

// A Server reads each request to its end. It answers with a fault, or else with a
// 200 that holds the request's body, which must be under 16 KiB.
type Server struct {
	URL  string
	Pool *http.Transport // reaches the server, and nothing else

	// TLS is the server of [Start]. It answers 404 to a client that speaks HTTP/1.
	TLS *httptest.Server

	fault    Fault
	faults   atomic.Int32
	requests atomic.Int32
}

// Start starts a server with TLS, whose first n requests meet the fault.
func Start(tb testing.TB, fault Fault, n int) *Server {
	s := &Server{fault: fault, TLS: httptest.NewUnstartedServer(http.NotFoundHandler())}
	s.FailNext(n)
	s.TLS.EnableHTTP2 = true
	s.TLS.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	s.TLS.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){
		"h2": func(_ *http.Server, conn *tls.Conn, _ http.Handler) { s.serve(conn) },
	}
	s.TLS.StartTLS()
	tb.Cleanup(func() { s.TLS.CloseClientConnections(); s.TLS.Close() })
	s.URL = s.TLS.URL
	s.Pool, _ = s.TLS.Client().Transport.(*http.Transport)
	return s
}

// StartCleartext is [Start] for HTTP/2 without TLS.
func StartCleartext(tb testing.TB, fault Fault, n int) *Server {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	s := newCleartext(fault, n, listener.Addr().String())
	var serving sync.WaitGroup
	var conns []net.Conn
	accepting := make(chan struct{})
	go func() {
		defer close(accepting)
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conns = append(conns, conn)
			serving.Go(func() { s.serve(conn) })
		}
	}()
	tb.Cleanup(func() {
		_ = listener.Close()
		<-accepting
		for _, conn := range conns {
			_ = conn.Close()
		}
		serving.Wait()
	})
	return s
}

// StartInMemory is [StartCleartext] with no socket, for the virtual time of testing/synctest.
func StartInMemory(tb testing.TB, fault Fault, n int) *Server {
	s := newCleartext(fault, n, "h2.test")
	s.Pool.DialContext = func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		tb.Cleanup(func() { _ = server.Close() })
		go s.serve(server)
		return client, nil
	}
	return s
}

func newCleartext(fault Fault, n int, host string) *Server {
	s := &Server{fault: fault, URL: "http://" + host, Pool: &http.Transport{Protocols: new(http.Protocols)}}
	s.Pool.Protocols.SetUnencryptedHTTP2(true)
	s.FailNext(n)
	return s
}

// FailNext makes the next n requests meet the fault.
func (s *Server) FailNext(n int) { s.faults.Store(int32(n)) }

// Requests returns how many requests have arrived whole over HTTP/2.
func (s *Server) Requests() int { return int(s.requests.Load()) }

func (s *Server) serve(conn net.Conn) {
	// A pipe has no buffer, so the server takes in a whole write, and reads on while it answers.
	in := bufio.NewReader(conn)
	_, _ = in.Discard(len(preface))
	writeFrame(conn, frameSettings, 0, 0, nil)
	bodies := map[uint32][]byte{}
	for {
		var head [9]byte
		if _, err := io.ReadFull(in, head[:]); err != nil {
			return
		}
		payload := make([]byte, binary.BigEndian.Uint32(head[:])>>8)
		if _, err := io.ReadFull(in, payload); err != nil {
			return
		}
		frame, flags, stream := head[3], head[4], binary.BigEndian.Uint32(head[5:])
		if frame == frameData {
			bodies[stream] = append(bodies[stream], payload...)
		}
		if frame <= frameHeaders && flags&flagEndStream != 0 {
			go s.answer(conn, stream, bodies[stream])
			delete(bodies, stream)
		}
	}
}

func (s *Server) answer(conn net.Conn, stream uint32, body []byte) {
	s.requests.Add(1)
	switch code := binary.BigEndian.AppendUint32(nil, s.fault.code); {
	case s.faults.Add(-1) < 0:
		writeFrame(conn, frameHeaders, flagEndHeaders, stream, []byte{statusOK})
		writeFrame(conn, frameData, flagEndStream, stream, body)
	case s.fault.frame == frameGoAway:
		writeFrame(conn, frameGoAway, 0, 0, append(make([]byte, 4), code...))
	default:
		writeFrame(conn, frameReset, 0, stream, code)
	}
}

func writeFrame(w io.Writer, frame, flags byte, stream uint32, payload []byte) {
	head := append(binary.BigEndian.AppendUint32(nil, uint32(len(payload))<<8|uint32(frame)), flags)
	_, _ = w.Write(append(binary.BigEndian.AppendUint32(head, stream), payload...))
}
