package otelrebound_test

import (
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/bulkhead"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/otelrebound"
	"github.com/rebound/rebound/reboundtest"
)

func report(resp *http.Response, err error) {
	fmt.Println(rebound.RecordOf(resp, err))
	if err == nil {
		resp.Body.Close()
	}
}

func newOrdersClient(replicas ...string) (*http.Client, error) {
	client, err := otelrebound.NewClient(otelrebound.Config{},
		rebound.WithAttemptTimeout(2*time.Second),
		rebound.WithReadTimeout(5*time.Second),
		rebound.AllowWhen(rebound.NotApplied),
		rebound.WithGuard(failover.New(failover.Config{Service: "orders", Endpoints: replicas})),
		rebound.WithGuard(bulkhead.New(bulkhead.Config{MaxInFlight: 200})),
		rebound.WithLogger(slog.Default()),
	)
	if err != nil {
		return nil, err
	}
	client.Timeout = 15 * time.Second
	return client, nil
}

// The steps of docs/tutorial.md, from a first retry to a client for production.
func Example_tutorial() {
	flaky := reboundtest.NewServer(reboundtest.Step{Reset: true}, reboundtest.Step{Status: 503}, reboundtest.Step{})
	defer flaky.Close()

	client := rebound.NewClient()
	report(client.Get(flaky.URL))

	stuck := reboundtest.NewServer(reboundtest.Step{Delay: time.Hour}, reboundtest.Step{})
	defer stuck.Close()

	client = rebound.NewClient(rebound.WithAttemptTimeout(time.Second))
	report(client.Get(stuck.URL))

	shop := reboundtest.NewServer(reboundtest.Step{Status: 429}, reboundtest.Step{Status: 500})
	defer shop.Close()

	client = rebound.NewClient(rebound.AllowWhen(rebound.NotApplied))
	report(client.Post(shop.URL, "text/plain", strings.NewReader("one book")))

	east, west := reboundtest.NewServer(), reboundtest.NewServer()
	defer west.Close()

	client, err := newOrdersClient(east.URL, west.URL)
	if err != nil {
		log.Panic(err)
	}
	east.Close()
	report(client.Post("http://orders/carts", "text/plain", strings.NewReader("one book")))
	// Output:
	// 3 attempts (connection, 503, 200), answered
	// 2 attempts (timeout, 200), answered
	// 2 attempts (429, 500), the request is not safe to repeat
	// 2 attempts (connect, 200), answered
}
