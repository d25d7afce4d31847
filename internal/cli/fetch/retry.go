package fetch

import (
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/ranges"
	"github.com/rebound/rebound/internal/respbody"
	"github.com/rebound/rebound/internal/timing"
	"github.com/rebound/rebound/internal/watchdog"
)

// stallLimit is how long a download may be silent, if nothing sets a read timeout.
const stallLimit = time.Minute

// A stallWatch ends the silence of a download that can be resumed. A read timeout would
// not do: it also cuts event streams and long polls, which cannot be.
type stallWatch struct {
	limit time.Duration

	on       atomic.Bool
	underWay atomic.Bool // the answer was a download, so later requests are for its rest
}

// prepare comes before each call.
func (s *stallWatch) prepare(plan rebound.Plan) {
	ruledOut := slices.ContainsFunc(plan.Settings, func(s rebound.Setting) bool {
		return s.Name == "read_timeout" && s.Level != "default" || s.Name == "resume" && s.Value == "off"
	})
	s.on.Store(plan.MaxAttempts > 1 && !ruledOut)
	s.underWay.Store(false)
}

func (s *stallWatch) roundTrip(pool *http.Transport, req *http.Request) (*http.Response, error) {
	if !s.on.Load() || req.Method != http.MethodGet {
		return pool.RoundTrip(req)
	}
	timeouts, forRest := watchdog.Timeouts{Read: s.limit}, s.underWay.Load()
	if forRest {
		timeouts.Attempt = s.limit
	}
	watch, ctx := watchdog.New(req.Context(), timeouts)
	resp, err := pool.RoundTrip(watch.Start(req.WithContext(ctx)))
	if err == nil && !forRest {
		if !ranges.IsDownload(req, resp) {
			respbody.OnDone(resp, watch.End)
			return resp, nil
		}
		s.underWay.Store(true)
	}
	return watch.Finish(resp, err)
}

// retryAnyError is the strategy of --retry-all-errors. Like any, it cannot repeat a request
// that is not safe to repeat.
func (f *command) retryAnyError(a rebound.Attempt) rebound.Decision {
	// The refusal of a range is followed by another kind of request, not by the same.
	refusedRange := a.Resume || a.StatusCode == http.StatusRequestedRangeNotSatisfiable
	if a.Err != nil || (f.fail || f.failWithBody) && a.StatusCode >= http.StatusBadRequest && !refusedRange {
		return rebound.Retry()
	}
	return rebound.Decision{}
}

// download is [transfer.downloadOnce], which --retry-all-errors repeats after a break that
// could not be resumed, as long as the output can take its bytes back.
func (t *transfer) download(req *http.Request) (*http.Response, error) {
	began := time.Now()
	for attempt := 1; ; attempt++ {
		resp, err := t.downloadOnce(req)
		unresumable := is[brokenDownload](err) && t.gaveUp.Reason == rebound.ReasonPermanent
		if !unresumable || !t.retryAllErrors || !isPlainGet(req) || t.out.part == nil && !t.checksum.given() {
			return resp, err
		}
		wait := t.plan.Backoff(attempt)
		if attempt >= t.plan.MaxAttempts || t.plan.MaxElapsed > 0 && time.Since(began)+wait > t.plan.MaxElapsed {
			return nil, err
		}
		t.stderr.notef("the download broke and cannot be resumed; retrying in %v", wait.Round(time.Millisecond))
		if timing.Sleep(req, wait, nil); req.Context().Err() != nil {
			return nil, err
		}
		if t.checksum.reset(); t.out.part != nil && t.out.part.journal == nil {
			if err := t.out.part.cut(0); err != nil {
				return nil, err
			}
		}
	}
}

func isPlainGet(req *http.Request) bool { return req.Method == http.MethodGet && req.Body == nil }
