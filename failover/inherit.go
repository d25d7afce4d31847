package failover

import "time"

// Inherit gives p, a new pool, what old has learned about the endpoints that both have: which
// are ejected, unhealthy, paused or slow. It is for a program that reads its settings again.
// old is not changed, and goes on serving whoever still uses it.
//
// If the Resolver of p has yet to answer, p starts from the latest answer that old had. So
// the two must resolve the same service.
func (p *Pool) Inherit(old *Pool) {
	old.mu.Lock()
	list, usual := old.lookup.list, old.roster.usual
	known := make(map[string]endpoint, len(old.roster.all))
	for _, e := range old.roster.all {
		known[e.String()] = *e
	}
	old.mu.Unlock()

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cfg.Resolver != nil && p.lookup.list == nil && list != nil && p.replace(list) == nil {
		p.lookup.list = list
	}
	now := time.Now()
	p.roster.usual = usual
	for _, e := range p.roster.all {
		was, ok := known[e.String()]
		if !ok {
			continue
		}
		e.score, e.record, e.pausedUntil, e.returned = was.score, was.record, was.pausedUntil, was.returned
		e.score.unanswered = nil // their answers go to old
		e.ejectedFor, e.probeAt = min(was.ejectedFor, p.cfg.MaxEjectFor), was.probeAt
		if latest := now.Add(e.ejectedFor); e.probeAt.After(latest) {
			e.probeAt = latest
		}
		if p.cfg.HealthCheck.Path == old.cfg.HealthCheck.Path {
			e.failedChecks, e.unhealthy = was.failedChecks, was.unhealthy
		}
		p.monitor.total.answers += e.record.answers
		p.monitor.total.failures += e.record.failures
		p.roster.place(e, now)
	}
	p.monitor.keepMostInUse(now)
}
