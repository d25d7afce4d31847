package bulkhead

import (
	"cmp"
	"net/http"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/adaptive"
	"github.com/rebound/rebound/internal/evidence"
	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/waitline"
)

// lookEvery is how often a line asks an adaptive limit for room, which time alone can make.
const lookEvery = 50 * time.Millisecond

type entry = hostkey.Entry[host]

// A host has a line only while it has no room. Its methods need the entry locked, unless
// they say otherwise.
type host struct {
	entry *entry
	cfg   *Config

	state    State
	inFlight int
	line     waitline.Line
	called   int    // of inFlight, those who were in line and are yet to wake
	release  func() // locks, and frees a slot; kept so that attempts do not allocate it

	// The rest is for an adaptive bulkhead.
	limit   *adaptive.Limit
	judge   evidence.Judge
	broke   func(error) // locks; kept like release
	looking bool        // a timer is set
}

func (h *host) init(e *entry, cfg *Config) {
	h.entry, h.cfg, h.state = e, cfg, Free
	h.release = func() { h.change(func() { h.inFlight-- }) }
	if cfg.Adaptive {
		h.limit = adaptive.New()
		h.broke = func(error) { h.change(h.limit.Broke) }
	}
}

// change locks, runs f, and gives out any room that it has made.
func (h *host) change(f func()) {
	h.entry.Lock()
	defer h.entry.Unlock()
	f()
	h.serve()
}

func (h *host) serve() {
	for h.line.Len() > 0 && h.hasRoom() {
		h.inFlight++
		h.called++
		h.line.Serve(h.judge.Needed())
	}
}

func (h *host) hasRoom() bool {
	return h.inFlight < h.cfg.MaxInFlight && (h.limit == nil || h.limit.Room() > h.called)
}

// acquire takes a slot. It unlocks the entry while it waits.
func (h *host) acquire(req *http.Request, next rebound.Next) (waited time.Duration, err error) {
	if h.serve(); h.line.Len() == 0 && h.hasRoom() {
		h.inFlight++
		return 0, nil
	}
	if next.IsHedge() {
		return 0, ErrFull
	}
	if h.limit != nil && h.line.Len() >= h.cfg.MaxQueue/2 {
		h.limit.Pressed()
	}
	if h.line.Len() >= h.cfg.MaxQueue {
		return 0, ErrFull
	}

	patience := next.TimeLeft()
	if h.limit != nil {
		patience = h.judge.Patience(req, next)
		h.lookLater()
	}
	began := time.Now()
	served := h.line.Wait(req, h.entry, min(h.cfg.MaxWait, patience))
	err = req.Context().Err()
	if !served {
		return 0, cmp.Or(err, ErrFull)
	}
	if h.called--; err != nil { // just as the slot came
		h.inFlight--
		h.serve()
	}
	return time.Since(began), err
}

func (h *host) lookLater() {
	if !h.looking {
		h.looking = true
		time.AfterFunc(lookEvery, func() { h.change(h.look) })
	}
}

func (h *host) look() {
	if h.looking = false; h.line.Len() > 0 {
		h.lookLater()
	}
	if h.line.Pressed() {
		h.limit.Pressed()
	}
}

// sendAndLearn sends an attempt that has a slot, with the entry unlocked, and tells the limit
// what it met.
func (h *host) sendAndLearn(f *adaptive.Flight, waited time.Duration, req *http.Request, next rebound.Next) rebound.Attempt {
	var found evidence.Finding
	defer h.change(func() { // after a panic too
		h.limit.End(f, found)
		if found.Verdict == evidence.None {
			h.line.Abandoned(req, waited, found.Took)
		}
	})

	a := next.SendHolding(req, h.release)
	switch found = h.judge.Weigh(req, next, &a); {
	case found.Verdict == evidence.Success:
		evidence.WatchBody(req, &a, h.broke)
	case found.Verdict == evidence.Failure && a.Number > 1:
		// Requests that always fail make up most retries, and would pass for overload.
		found.Verdict = evidence.Repeated
	}
	return a
}

// halfFree reports whether an attempt that has just taken a slot found half of them free.
func (h *host) halfFree() bool {
	return h.inFlight-1 <= h.cfg.MaxInFlight/2 && (h.limit == nil || h.line.Len() == 0 && h.limit.Room() >= h.limit.Size()/2)
}

func (h *host) status() Status {
	s := Status{Host: h.entry.Host, State: h.state, InFlight: h.inFlight, Waiting: h.line.Len()}
	if h.limit != nil {
		s.Limit = min(h.limit.Size(), h.cfg.MaxInFlight)
	}
	return s
}

func (h *host) worth() hostkey.Worth {
	switch {
	case h.inFlight > 0 || h.line.Len() > 0:
		return hostkey.Held
	case h.limit != nil && h.limit.Size() < adaptive.First:
		return hostkey.Wanted
	}
	return hostkey.Spare
}
