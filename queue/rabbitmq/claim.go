package rabbitmq

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/rebound/rebound/queue"
)

const (
	// A host that keeps a message waiting for this long, in a lane that can bring no
	// more, is moved out of the way. It then counts as slow for as long again.
	patience = time.Second

	// A host whose delivery takes longer than patience counts as slow for this long,
	// or until it takes one quickly. Finding that out anew for each of a thousand
	// hosts would hold a lane up for a second each time.
	stallMemory = time.Hour

	// The slow lanes together turn over by so many messages a second. Each costs the
	// broker as much as a delivery, for as long as hosts hang.
	turnoverRate = 256
)

func (c *consumer) Claim(ctx context.Context, admit func(host string) bool) ([]queue.Claim, error) {
	if c.link.alive.Err() != nil {
		return nil, c.store.explain(context.Cause(c.link.alive))
	}
	if err := c.widen(ctx); err != nil {
		return nil, c.store.explain(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	picked := c.pick(now, admit)
	claims := make([]queue.Claim, 0, len(picked))
	if elapsed := now.Sub(c.reviewed); elapsed >= patience/4 {
		c.reviewed = now
		c.reviewHosts(now)
		c.shareTurnover(elapsed)
	}
	for _, src := range c.sources {
		clogged := c.isClogged(src)
		src.waiting = slices.DeleteFunc(src.waiting, func(m *message) bool {
			if picked[m] {
				claims = append(claims, c.claim(m, now))
				return true
			}
			return c.shed(m, clogged, now)
		})
	}
	return claims, nil
}

// isClogged reports whether the broker can send few more messages from src.
func (c *consumer) isClogged(src *source) bool { return src.held >= src.credit-c.window/4 }

// widen subscribes once more to each queue whose window is taken up by deliveries,
// which may hang. A large window from the start would keep requests from other workers.
func (c *consumer) widen(ctx context.Context) error {
	for _, src := range c.sources {
		c.mu.Lock()
		narrow := src.credit-src.claimed < c.window/2
		c.mu.Unlock()
		if narrow {
			if err := c.link.call(ctx, func() error { return c.subscribe(src) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// shareTurnover gives each slow lane that is clogged its part of turnoverRate.
func (c *consumer) shareTurnover(elapsed time.Duration) {
	clogged := slices.DeleteFunc(slices.Clone(c.sources), func(src *source) bool { return !src.slow || !c.isClogged(src) })
	for _, src := range clogged {
		src.allowance = int(min(elapsed, time.Second).Seconds() * turnoverRate / float64(len(clogged)))
	}
}

// reviewHosts brings slowUntil and quickUntil up to date.
func (c *consumer) reviewHosts(now time.Time) {
	isOver := func(_ string, until time.Time) bool { return now.After(until) }
	maps.DeleteFunc(c.slowUntil, isOver)
	maps.DeleteFunc(c.quickUntil, isOver)
	for m := range c.held {
		if !m.claimed.IsZero() && !m.stalled && now.Sub(m.claimed) > patience {
			m.stalled, c.slowUntil[m.Host] = true, now.Add(stallMemory)
		}
	}
}

// pick deals out due messages, one to a host in each round, beginning with the
// host that has gone longest without.
func (c *consumer) pick(now time.Time, admit func(host string) bool) map[*message]bool {
	due := map[string][]*message{}
	served := map[string]uint64{}
	for _, src := range slices.Backward(c.sources) {
		for _, m := range src.waiting {
			if !m.ripe.After(now) {
				due[m.Host], served[m.Host] = append(due[m.Host], m), c.served[m.Host]
			}
		}
	}
	c.served = served
	hosts := slices.SortedFunc(maps.Keys(due), func(a, b string) int { return int(served[a] - served[b]) })
	picked := map[*message]bool{}
	for round := 0; len(hosts) > 0; round++ {
		hosts = slices.DeleteFunc(hosts, func(host string) bool { return round == len(due[host]) || !admit(host) })
		for _, host := range hosts {
			c.turn++
			picked[due[host][round]], served[host] = true, c.turn
		}
	}
	return picked
}

// shed moves a message that is in the way of other hosts to the back of its slow
// lane, and reports whether it did. A ready lane is cleared of a slow host at full
// speed. A slow lane only turns over.
func (c *consumer) shed(m *message, clogged bool, now time.Time) bool {
	until, known := c.slowUntil[m.Host]
	inTheWay := now.Sub(m.arrived) > patience || known && !m.from.slow
	if !clogged || !inTheWay || m.ripe.After(now) || m.from.slow && m.from.allowance < 1 {
		return false
	}
	if soon := now.Add(patience); m.from.slow {
		m.from.allowance--
	} else if until.Before(soon) {
		c.slowUntil[m.Host] = soon
	}
	lane := slowLaneOf(m.Host, now.Before(c.quickUntil[m.Host]))
	c.move(m, outgoing{Publishing: messageOf(m.Entry), to: c.store.names.slow(lane)})
	return true
}

func (c *consumer) claim(m *message, now time.Time) queue.Claim {
	m.claimed = now
	m.from.claimed++
	return queue.Claim{Entry: m.Entry, Held: c.link.alive, Settle: func(ctx context.Context, p queue.Progress) error {
		e := m.Entry
		if e.Progress = p; p.State == queue.Delivered {
			c.noteDelivery(m)
			return c.store.explain(c.finish(ctx, m, nil))
		}
		return c.store.explain(c.finish(ctx, m, new(c.store.names.messageFor(e))))
	}}
}

func (c *consumer) noteDelivery(m *message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m.stalled {
		return
	}
	soon := time.Now().Add(patience)
	if c.quickUntil[m.Host] = soon; c.slowUntil[m.Host].After(soon) {
		delete(c.slowUntil, m.Host) // it has recovered
	}
}
