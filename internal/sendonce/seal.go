package sendonce

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"

	"github.com/rebound/rebound/internal/respbody"
	"github.com/rebound/rebound/internal/timing"
)

var errCanceled = errors.New("net/http: request canceled") // as it says for Request.Cancel

// A seal gives a request with no body an empty one, at the moment when HTTP/2 begins to
// encode its headers. By then net/http has settled on "content-length: 0", without which
// some servers answer 411, and it has yet to ask whether it can send the request again.
// It works because a pool does not copy a request that has no body.
//
// That moment is on another goroutine. The caller's waits for that one before it looks at
// the request again, unless the context ends. It then calls Err first, which is why the
// seal is the request's context.
type seal struct {
	context.Context
	req   http.Request
	trace httptrace.ClientTrace

	mu             sync.Mutex
	ended, sawHost bool
}

func (s *seal) Err() error {
	err := s.Context.Err()
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.ended = true
	}
	return err
}

// wroteField must know this request from those that a dialer makes with the same context,
// to a resolver or a tunnel. A name that is not ASCII is sent in another spelling.
func (s *seal) wroteField(name string, values []string) {
	if name != ":authority" && name != ":path" {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if name == ":authority" {
		s.sawHost = s.sawHost || values[0] == cmp.Or(s.req.Host, s.req.URL.Host) || strings.Contains(values[0], "xn--")
	}
	isLast := name == ":path" && strings.HasSuffix(s.req.URL.RequestURI(), values[0]) || s.req.Method == http.MethodConnect
	if s.sawHost && isLast && !s.ended {
		s.req.Body = emptyBody{}
	}
}

// sendSealed sends req, which has no body, through a base whose pool is known.
func (s *Sender) sendSealed(req *http.Request) (resp *http.Response, err error) {
	ctx := req.Context()
	if legacy := timing.LegacyCancel(req); legacy != nil { // which would end the send without a call of Err
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		go func(done <-chan struct{}) {
			select {
			case <-legacy:
				cancel(errCanceled)
			case <-done:
			}
		}(ctx.Done())
		defer func() {
			if errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), errCanceled) {
				err = errCanceled
			}
			respbody.OnDone(resp, func() { cancel(nil) })
		}()
	}

	sealed := new(seal)
	sealed.trace.WroteHeaderField = sealed.wroteField
	sealed.Context = httptrace.WithClientTrace(ctx, &sealed.trace)
	sealed.req = *req.WithContext(sealed)
	sealed.req.GetBody, sealed.req.Cancel = nil, nil //nolint:staticcheck // The context stands for it.
	return s.roundTrip(&sealed.req)
}
