package breaker_test

import (
	"fmt"
	"log"
	"net/url"
	"time"

	"github.com/rebound/rebound/breaker"
)

func ExampleBreaker_Trip() {
	b, err := breaker.New(breaker.Config{})
	if err != nil {
		log.Fatal(err)
	}
	orders := &url.URL{Scheme: "https", Host: "orders.example"}

	b.Trip(orders, time.Hour)
	fmt.Println(b.Hosts()[0].State)
	b.Reset(orders)
	fmt.Println(b.Hosts()[0].State)
	// Output:
	// open
	// closed
}
