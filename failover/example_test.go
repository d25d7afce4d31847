package failover_test

import (
	"fmt"
	"log"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/reboundtest"
)

func Example() {
	east, west := reboundtest.NewServer(reboundtest.Step{Status: 503}), reboundtest.NewServer()

	pool, err := failover.New(failover.Config{
		Service:   "orders",
		Endpoints: []string{east.URL + "/v1", west.URL + "/v1"},
	})
	if err != nil {
		log.Fatal(err)
	}
	client := rebound.NewClient(rebound.WithGuard(pool))
	resp, err := client.Get("http://orders/items/7")
	if err != nil {
		log.Fatal(err)
	}
	defer east.Close()
	defer west.Close()
	defer resp.Body.Close()

	fmt.Println(rebound.RecordOf(resp, err))
	fmt.Println(west.Requests()[0].URI)
	// Output:
	// 2 attempts (503, 200), answered
	// /v1/items/7
}

func ExampleSRV() {
	resolver, err := failover.SRV(failover.SRVConfig{URL: "https://_orders._tcp.example.com"})
	if err != nil {
		log.Fatal(err)
	}
	pool, err := failover.New(failover.Config{Service: "orders", Resolver: resolver})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(pool)
	// Output: adaptive over no endpoints, resolved every 30s; ejects after 3 in a row fail, for 10s to 30s
}

func ExampleDNS() {
	resolver, err := failover.DNS(failover.DNSConfig{URL: "https://orders.shop.svc.cluster.local:8443"})
	if err != nil {
		log.Fatal(err)
	}
	pool, err := failover.New(failover.Config{
		Service:     "orders",
		Resolver:    resolver,
		HealthCheck: failover.HealthCheck{Path: "/healthz"},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(pool)
	// Output: adaptive over no endpoints, resolved every 30s; checks /healthz every 2s; ejects after 3 in a row fail, for 10s to 30s
}

func ExamplePool_MaxAttempts() {
	pool, err := failover.New(failover.Config{
		Endpoints:         []string{"http://10.0.0.1", "http://10.0.0.2"},
		RetriesSameServer: 2,
		RetriesNextServer: 1,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(pool.MaxAttempts())
	fmt.Println(pool)
	// Output:
	// 6
	// adaptive over http://10.0.0.1, http://10.0.0.2; retries: 2 on the same server, 1 on the next; ejects after 3 in a row fail, for 10s to 30s
}
