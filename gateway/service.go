package gateway

import (
	"slices"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/tlsname"
)

// A service is what the gateway keeps for the endpoints of a route, beside what the file
// does. The routes inside that one share it, and a reload hands it on.
type service struct {
	pool   *failover.Pool
	budget *rebound.Budget // for a route that is given no other
	copies *tlsname.Pools  // the connections that have TLS settings or names of their own
}

// newService returns the service of the route that has plan. old may be nil.
func newService(plan rebound.Plan, old *service) *service {
	s := &service{budget: rebound.NewBudget(rebound.BudgetConfig{}), copies: new(tlsname.Pools)}
	for _, guard := range plan.Guards {
		if pool, ok := guard.(*failover.Pool); ok {
			s.pool = pool
		}
	}
	if old == nil {
		return s
	}
	s.copies = old.copies
	if slices.Equal(s.endpoints(), old.endpoints()) { // new servers do not pay for an outage of the old
		s.budget = old.budget
	}
	return s
}

func (s *service) endpoints() (urls []string) {
	for _, e := range s.pool.Hosts() {
		urls = append(urls, e.URL)
	}
	slices.Sort(urls)
	return urls
}
