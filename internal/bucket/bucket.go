// Package bucket is the retry budget: a bucket of tokens for each host that has been
// failing, and a line of the calls that wait for one.
package bucket

import (
	"container/list"
	"net/url"
	"time"

	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/timing"
)

// What an answer adds to the bucket of its host. A retry earns more than it cost, so
// each good probe releases two waiters: recovery ramps up.
const (
	FirstAttemptReward = 0.1
	RetryReward        = 2
)

const (
	// A host that has answered nothing for longer than a blip is down or drowning,
	// and its bucket refills at a fraction of the rate. The full rate is no load for
	// a large host, but enough to keep a small one from ever catching up.
	longestBlip = 2 * time.Second
	outageShare = 0.1
)

// A Set holds the buckets. A healthy host has none. A nil Set grants everything.
type Set struct {
	Burst, PerSecond float64

	hosts *hostkey.Table[bucket]
}

// NewSet returns a set whose buckets hold burst tokens, and gain so many each second.
func NewSet(burst, perSecond float64) *Set {
	s := &Set{Burst: burst, PerSecond: perSecond}
	s.hosts = hostkey.NewTable(func(e *hostkey.Entry[bucket]) {
		now := timing.Now()
		e.State = bucket{set: s, entry: e, tokens: burst, settled: now, lastHealthy: now, asked: now}
	}, (*bucket).worth)
	return s
}

// Earn credits the host of u for an answer. For a healthy host it takes no lock.
func (s *Set) Earn(u *url.URL, tokens float64) {
	if s == nil {
		return
	}
	if e := s.hosts.LockIfKnown(u); e != nil {
		defer e.Unlock()
		e.State.settle(tokens)
		e.State.forgetIfFull()
	}
}

// Take pays for a retry, if that can be done now without jumping the line.
func (s *Set) Take(u *url.URL) bool {
	if s == nil {
		return true
	}
	e := s.hosts.Lock(u)
	defer e.Unlock()
	k := &e.State
	if k.ask(); k.tokens < 1 {
		return false
	}
	k.tokens--
	return true
}

// Join puts the caller in line for a token. It must call Leave on the ticket.
func (s *Set) Join(u *url.URL) *Ticket {
	e := s.hosts.Lock(u)
	defer e.Unlock()
	t := &Ticket{bucket: &e.State, Served: make(chan struct{})}
	t.place = e.State.line.PushBack(t)
	e.State.ask()
	return t
}

// Each calls f for each bucket that is not full, in the order of their hosts.
func (s *Set) Each(f func(host string, tokens float64, waiting int)) {
	hostkey.Snapshot(s.hosts, func(e *hostkey.Entry[bucket]) (full bool) {
		k := &e.State
		k.settle(0)
		if full = k.forgetIfFull(); !full {
			f(e.Host, k.tokens, k.line.Len())
		}
		return full
	})
}

// A bucket is the budget of one host. It has a line only while it has no token.
type bucket struct {
	set   *Set
	entry *hostkey.Entry[bucket] // whose lock guards it

	tokens      float64
	settled     time.Duration // when tokens was last brought up to date
	lastHealthy time.Duration // when the host last answered, or the bucket was full
	asked       time.Duration // when a token was last wanted
	line        list.List     // of *Ticket
	timer       *time.Timer   // runs only while there is a line
}

// settle adds what time has brought and what was earned, and serves the line.
func (k *bucket) settle(earned float64) {
	now := timing.Now()
	slowed := min(max(k.slowUntil(), k.settled), now) - k.settled
	k.tokens += earned + ((now-k.settled).Seconds()-slowed.Seconds()*(1-outageShare))*k.set.PerSecond
	k.settled = now
	if earned > 0 || k.tokens >= k.set.Burst {
		k.lastHealthy = now
	}
	for ; k.tokens >= 1 && k.line.Len() > 0; k.tokens-- {
		if t, ok := k.line.Remove(k.line.Front()).(*Ticket); ok {
			t.place = nil
			close(t.Served)
		}
	}
	k.tokens = min(k.tokens, k.set.Burst)

	switch {
	case k.line.Len() == 0:
		timing.Stop(k.timer)
		k.timer = nil
	case k.timer == nil:
		rate := k.set.PerSecond
		if k.slowUntil() > now {
			rate *= outageShare
		}
		nextToken := timing.Scale(time.Second, (1-k.tokens)/rate)
		k.timer = time.AfterFunc(max(nextToken, time.Microsecond), k.tick)
	}
}

// slowUntil returns when the slow refill ends, if nobody asks again before then.
func (k *bucket) slowUntil() time.Duration {
	if k.asked-k.lastHealthy > longestBlip {
		return k.asked + longestBlip
	}
	return k.settled
}

// ask brings k up to date for a caller who wants a token.
func (k *bucket) ask() {
	k.settle(0)
	k.asked = k.settled
}

func (k *bucket) tick() {
	k.entry.Lock()
	defer k.entry.Unlock()
	timing.Stop(k.timer)
	k.timer = nil
	k.settle(0)
}

func (k *bucket) forgetIfFull() bool {
	full := k.tokens >= k.set.Burst
	if full {
		k.set.hosts.Forget(k.entry)
	}
	return full
}

func (k *bucket) worth() hostkey.Worth {
	switch {
	case k.line.Len() > 0:
		return hostkey.Held
	case k.tokens < k.set.Burst/2:
		return hostkey.Wanted
	}
	return hostkey.Spare
}

// A Ticket is a place in the line of a bucket.
type Ticket struct {
	bucket *bucket
	place  *list.Element // nil once served
	Served chan struct{} // closed when a token has been paid
}

// Leave gives up the place in line, and reports whether a token was paid first.
func (t *Ticket) Leave() (paid bool) {
	k := t.bucket
	k.entry.Lock()
	defer k.entry.Unlock()
	if t.place == nil {
		return true
	}
	k.line.Remove(t.place)
	k.settle(0)
	return false
}
