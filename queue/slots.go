package queue

import "time"

const (
	// quickTime is the longest that a delivery to a quick host takes.
	quickTime = time.Second

	// maxHeldBytes bounds the requests that a worker is sending. A store does not
	// tell their sizes before it has handed them out, so each counts as the largest
	// until then.
	maxHeldBytes   = 1 << 30
	largestRequest = MaxBody + maxHead

	maxKnownHosts = 5 * maxConcurrency
)

// A pace is what a worker has seen of a host.
type pace int

const (
	untried pace = iota
	quick        // it answered within quickTime
	slow         // it answered later
	silent       // it has let quickTime pass with no answer
)

// group puts untried hosts with the silent. Apart, each newcomer that hangs would
// take a full share along as it fell silent.
func (p pace) group() pace {
	if p == untried {
		return silent
	}
	return p
}

// keepFree is how many sixteenths of a worker's slots and bytes a host must leave
// free as it takes its first slot, and as it takes more. A delivery is never cut
// off to make room, so the longer a host may keep a slot, the sooner it is refused.
var keepFree = map[pace]struct{ first, more int }{
	quick:   {0, 2},
	untried: {1, 8},
	slow:    {3, 4},
	silent:  {4, 8},
}

// slots shares out the concurrency of a worker among hosts. It belongs to one
// goroutine.
type slots struct {
	total, perHost int
	quickTime      time.Duration
	hosts          map[string]*host
	taken          map[*slot]struct{}
}

type host struct {
	pace  pace
	taken int
	heard time.Time // its last answer, or the end of its last idle time
}

// A slot is the room for one delivery, which fills in the last two fields.
type slot struct {
	host  *host
	bytes int
	began time.Time

	ended    time.Time
	answered bool
}

func newSlots(cfg Config) *slots {
	return &slots{
		total: cfg.Concurrency, perHost: cfg.PerHost, quickTime: min(quickTime, cfg.Timeout),
		hosts: map[string]*host{}, taken: map[*slot]struct{}{},
	}
}

func (s *slots) take(e Entry) *slot {
	now := time.Now()
	h := s.hosts[e.Host]
	if h == nil {
		s.forgetOneIfFull()
		h = new(host)
		s.hosts[e.Host] = h
	}
	if h.taken++; h.taken == 1 {
		h.heard = now
	}
	taken := &slot{host: h, bytes: len(e.Request), began: now}
	s.taken[taken] = struct{}{}
	return taken
}

func (s *slots) forgetOneIfFull() {
	for name, h := range s.hosts {
		if len(s.hosts) < maxKnownHosts {
			return
		}
		if h.taken == 0 {
			delete(s.hosts, name)
		}
	}
}

// release learns nothing from a quick failure. That may be the refusal of a guard,
// which says nothing of how long the host itself would take.
func (s *slots) release(done *slot) {
	delete(s.taken, done)
	h := done.host
	h.taken--
	switch long := done.ended.Sub(done.began) >= s.quickTime; {
	case done.answered && long:
		h.pace, h.heard = slow, done.ended
	case done.answered:
		h.pace, h.heard = quick, done.ended
	case long && !h.heard.After(done.began): // or it is only this request that hangs
		h.pace = silent
	}
}

// A round grants slots during one call of [Consumer.Claim]. A store need not use a
// grant, so a round leaves the slots themselves as they are.
type round struct {
	slots   *slots
	now     time.Time
	free    int
	bytes   int // free
	granted map[string]int
	shared  map[pace]int // the slots of hosts that have several

	// shortOfBytes tells that another round, which knows the sizes, may grant more.
	shortOfBytes bool
}

func (s *slots) newRound() *round {
	r := &round{slots: s, now: time.Now(), free: s.total - len(s.taken), bytes: maxHeldBytes, granted: map[string]int{}, shared: map[pace]int{}}
	for taken := range s.taken {
		r.bytes -= taken.bytes
		if taken.host.taken > 1 {
			r.shared[r.paceSince(taken.host.pace, taken.began).group()]++
		}
	}
	return r
}

// paceSince does not wait for a timeout to find that a host has stopped answering.
func (r *round) paceSince(p pace, since time.Time) pace {
	if p != slow && r.now.Sub(since) >= r.slots.quickTime {
		return silent
	}
	return p
}

// admit reports whether a host gets one more slot.
//
// Its first needs only room. For more, the hosts of one pace share twice perHost,
// and each gets another while it has fewer than are left of those. So hosts that
// hang compete with each other, and a busy worker has about as many requests open
// as it has hosts.
func (r *round) admit(name string) bool {
	p, has := untried, r.granted[name]
	if h := r.slots.hosts[name]; h != nil {
		if p, has = h.pace, has+h.taken; h.taken > 0 {
			p = r.paceSince(p, h.heard)
		}
	}
	reserve := keepFree[p].first
	if has > 0 {
		reserve = keepFree[p].more
		if has >= r.slots.perHost || has >= 2*r.slots.perHost-r.shared[p.group()] {
			return false
		}
	}
	if r.free <= r.slots.total*reserve/16 {
		return false
	}
	if r.bytes-largestRequest < maxHeldBytes/16*reserve {
		r.shortOfBytes = true
		return false
	}
	r.free--
	r.bytes -= largestRequest
	r.granted[name]++
	if has == 1 {
		r.shared[p.group()] += 2 // its first counts from now on
	} else if has > 1 {
		r.shared[p.group()]++
	}
	return true
}
