package gateway

import (
	"maps"
	"net/http"
	"sync"

	"golang.org/x/net/http/httpguts"
)

// interim writes the informational responses of an exchange. They come from two
// goroutines of the transport: the one that reads the endpoint's, and the one that
// reads the client's body, for which net/http would write a 100 Continue by itself
// with no regard for the other.
type interim struct {
	mu           sync.Mutex
	open         bool        // the request is on its way, and the final response is not yet begun
	header       http.Header // what ReverseProxy fills for the next one, and then clears
	owesContinue bool
}

// beginInterim comes before the request is sent on.
func (x *exchange) beginInterim() {
	x.interim.open = true
	// The HTTP/2 server removes Expect, so any client with a body may be waiting.
	x.interim.owesContinue = x.body != nil &&
		(x.req.ProtoMajor > 1 || httpguts.HeaderValuesContainsToken(x.req.Header["Expect"], "100-continue"))
}

// endInterim hands the client's header and connection over to the final response.
func (x *exchange) endInterim() {
	x.interim.mu.Lock()
	defer x.interim.mu.Unlock()
	x.interim.open = false
}

// Header keeps ReverseProxy away from the client's header while another goroutine
// may be writing a response with it.
func (x *exchange) Header() http.Header {
	if !x.interim.open { // no lock: ReverseProxy passes on no 1xx once it has the final response
		return x.client.Header()
	}
	if x.interim.header == nil {
		x.interim.header = http.Header{}
	}
	return x.interim.header
}

// passInterim passes on an informational response of the endpoint.
func (x *exchange) passInterim(status int) {
	x.interim.mu.Lock()
	defer x.interim.mu.Unlock()
	// After any other response, the HTTP/2 server no longer sends its own 100.
	if status == http.StatusContinue || x.req.ProtoMajor > 1 {
		x.payContinue()
	}
	if status != http.StatusContinue {
		x.writeInterim(status, x.interim.header)
	}
}

// askForBody comes before the first Read of the client's body.
func (x *exchange) askForBody() {
	if x.req.ProtoMajor == 1 { // the HTTP/2 server knows who waits, and orders its own frames
		x.interim.mu.Lock()
		defer x.interim.mu.Unlock()
		x.payContinue()
	}
}

// payContinue sends 100 Continue once, however many attempts ask for the body.
func (x *exchange) payContinue() {
	if x.interim.owesContinue && !x.body.flowing.Load() {
		x.interim.owesContinue = false
		x.writeInterim(http.StatusContinue, nil)
	}
}

// writeInterim leaves what middleware has set for the final response as it is.
func (x *exchange) writeInterim(status int, header http.Header) {
	if !x.interim.open || !x.req.ProtoAtLeast(1, 1) { // HTTP/1.0 would take it for the final response
		return
	}
	shared := x.client.Header()
	final := maps.Clone(shared)
	clear(shared)
	maps.Copy(shared, header)
	x.expectReader()
	x.client.WriteHeader(status)
	x.relax()
	clear(shared)
	maps.Copy(shared, final)
}
