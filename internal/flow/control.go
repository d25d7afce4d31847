package flow

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/retryafter"
)

// The limits on state, beside [hostkey.Limit].
const (
	MaxWaiting     = 250_000 // calls in one lane
	MaxCredentials = 10_000  // lanes for credentials, over all hosts
)

const (
	// memory is how long a lane outlasts its last trouble.
	memory = 30 * time.Second

	sweepEvery = 5 * time.Second
)

// Config allows retries that no answer has paid for. With the zero Config those
// are one call's worth, and then the probes.
type Config struct {
	Burst     int     // in place of the one call's worth
	PerSecond float64 // in place of the probes
}

// A Control is the flow control of any number of hosts. It is safe for concurrent
// use. A nil Control holds nothing back.
type Control struct {
	cfg         Config
	hosts       *hostkey.Table[host]
	credentials atomic.Int64     // lanes, counted anew by each sweep
	calls       atomic.Uint64    // that have met a lane
	noQuota     [16]atomic.Int64 // for showsLowQuota
	sweeping    atomic.Bool
}

// A host has its lanes under the lock of its entry.
type host struct {
	own         *lane
	credentials map[credential]*lane
}

type entry = hostkey.Entry[host]

// New returns a Control that knows of no trouble.
func New(cfg Config) *Control {
	worth := func(h *host) hostkey.Worth {
		for l := range h.lanes {
			if l.waiting() > 0 {
				return hostkey.Held
			}
		}
		return hostkey.Wanted
	}
	return &Control{cfg: cfg, hosts: hostkey.NewTable(func(*entry) {}, worth)}
}

// String sums up the settings in a few words.
func (c *Control) String() string {
	if c == nil {
		return "off"
	}
	var parts []string
	if c.cfg.Burst > 0 {
		parts = append(parts, fmt.Sprintf("%d tokens per host", c.cfg.Burst))
	}
	if c.cfg.PerSecond > 0 {
		parts = append(parts, fmt.Sprintf("%v more per second", c.cfg.PerSecond))
	}
	return cmp.Or(strings.Join(parts, ", "), "paced by the host's answers")
}

// Watches reports whether the host of u has state. If not, an attempt need not wait,
// and finding that out has taken no lock and no allocation.
func (c *Control) Watches(u *url.URL) bool {
	if c == nil {
		return false
	}
	e := c.hosts.LockIfKnown(u)
	if e != nil {
		e.Unlock()
	}
	return e != nil
}

// Wants reports whether a good response to an attempt that did not wait should be
// reported all the same. sent is when that left, on any one clock.
func (c *Control) Wants(u *url.URL, resp *http.Response, sent time.Duration) bool {
	return c != nil && (c.Watches(u) || c.showsLowQuota(u, resp, sent))
}

// showsLowQuota would double the cost of a healthy call if it looked up six headers each
// time. So within one millisecond it takes a response to have none if another had none,
// with as many headers and from a host with as long a name. A wrong guess only leaves
// the quota to a later response.
func (c *Control) showsLowQuota(u *url.URL, resp *http.Response, sent time.Duration) bool {
	slot := &c.noQuota[len(resp.Header)%len(c.noQuota)]
	alike := int64(sent/time.Millisecond)<<16 | int64(len(u.Host)&0xff)<<8 | int64(len(resp.Header)&0xff)
	if slot.Load() == alike {
		return false
	}
	if !retryafter.HasQuota(resp.Header) {
		slot.Store(alike)
		return false
	}
	return QuotaOf(resp).Reset > 0
}

func (h *host) lanes(yield func(*lane) bool) {
	if h.own != nil && !yield(h.own) {
		return
	}
	for _, l := range h.credentials {
		if !yield(l) {
			return
		}
	}
}

// lane returns the lane of a credential or of wholeHost, or nil.
func (h *host) lane(who credential) *lane {
	if who == wholeHost {
		return h.own
	}
	return h.credentials[who]
}

// addLane returns a new lane of e, or nil if there are too many.
func (c *Control) addLane(e *entry, who credential, now time.Duration) *lane {
	if c.sweeping.CompareAndSwap(false, true) {
		time.AfterFunc(sweepEvery, c.sweep)
	}
	h := &e.State
	if who == wholeHost {
		h.own = newLane(e, c.cfg, false, now)
		return h.own
	}
	if c.credentials.Load() >= MaxCredentials {
		return nil
	}
	c.credentials.Add(1)
	if h.credentials == nil {
		h.credentials = map[credential]*lane{}
	}
	h.credentials[who] = newLane(e, c.cfg, true, now)
	return h.credentials[who]
}

// sweep forgets the lanes whose trouble is over. It runs again while any are left.
func (c *Control) sweep() {
	c.sweeping.Store(false)
	var credentials int64
	hosts := hostkey.Snapshot(c.hosts, func(e *entry) struct{} {
		h := &e.State
		if h.own != nil && h.own.over() {
			h.own = nil
		}
		for who, l := range h.credentials {
			if l.over() {
				delete(h.credentials, who)
			}
		}
		credentials += int64(len(h.credentials))
		if h.own == nil && len(h.credentials) == 0 {
			c.hosts.Forget(e)
		}
		return struct{}{}
	})
	c.credentials.Store(credentials)
	if len(hosts) > 0 && c.sweeping.CompareAndSwap(false, true) {
		time.AfterFunc(sweepEvery, c.sweep)
	}
}

// A State says why calls to a host are held back. Of two, the greater is shown.
type State uint8

// The states of a lane.
const (
	Free       State = iota
	Failing          // retries wait for an answer
	Overloaded       // timeouts or 503s have slowed all attempts
	Throttled        // 429s have
	OutOfQuota       // the host has said that nothing is left
)

func (s State) String() string {
	return [...]string{"free", "failing", "overloaded", "throttled", "out_of_quota"}[s]
}

// StateFor returns what holds back requests like req just now.
func (c *Control) StateFor(req *http.Request) (s State) {
	if c == nil {
		return Free
	}
	if e := c.hosts.LockIfKnown(req.URL); e != nil {
		defer e.Unlock()
		for _, who := range lanesOf(credentialOf(req.Header)) {
			if l := e.State.lane(who); l != nil && (!l.suspects.exclude(req) || l.quotaDue() > l.now()) {
				s = max(s, l.state(l.now()))
			}
		}
	}
	return s
}

// Status is the state of a host, over all of its lanes.
type Status struct {
	Host    string
	State   State
	Waiting int     // calls in line
	Rate    float64 // attempts a second that the paced lanes allow
	Retries float64 // that could be sent now
}

// Hosts returns the hosts that have state, in order.
func (c *Control) Hosts() []Status {
	return hostkey.Snapshot(c.hosts, func(e *entry) Status {
		s := Status{Host: e.Host}
		for l := range e.State.lanes {
			now := l.now()
			l.serve(now)
			s.State = max(s.State, l.state(now))
			s.Waiting += l.waiting()
			s.Rate += l.pace.rate
			s.Retries += l.retries.inHand(now)
		}
		return s
	})
}
