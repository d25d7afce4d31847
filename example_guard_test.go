package rebound_test

import (
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/reboundtest"
)

// onePerTenant lets each tenant have one request in flight.
type onePerTenant struct{ busy sync.Map }

func (*onePerTenant) Name() string         { return "tenants" }
func (*onePerTenant) Stage() rebound.Stage { return rebound.StageBulkhead - 1 }

func (g *onePerTenant) Send(req *http.Request, next rebound.Next) rebound.Attempt {
	tenant := req.Header.Get("X-Tenant")
	if _, taken := g.busy.LoadOrStore(tenant, true); taken {
		return next.Refuse(req, errors.New("the tenant is busy"), 0)
	}
	return next.SendHolding(req, func() { g.busy.Delete(tenant) })
}

// A guard of one's own, tested alone. In a client it is rebound.WithGuard(new(onePerTenant)).
func ExampleGuard() {
	req, _ := http.NewRequest("GET", "http://reports.test/", nil)
	req.Header.Set("X-Tenant", "acme")

	test := reboundtest.NewGuardTest(new(onePerTenant), reboundtest.Step{Body: "a report"})
	defer test.Close()
	first := test.Send(req)
	fmt.Println(test.Send(req).Err) // the first body is still open
	first.Response.Body.Close()

	again := test.Send(req)
	defer again.Response.Body.Close()
	fmt.Println(again.StatusCode, len(test.Requests()))
	// Output:
	// tenants refused a request to reports.test: the tenant is busy
	// 200 2
}
