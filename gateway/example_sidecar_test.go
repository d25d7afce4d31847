package gateway_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/rebound/rebound/config"
	"github.com/rebound/rebound/gateway"
	"github.com/rebound/rebound/reboundtest"
)

// A program sends its request once, with no token. The sidecar adds the token and retries.
func Example_sidecar() {
	payments := reboundtest.NewServer(reboundtest.Step{Status: http.StatusServiceUnavailable}, reboundtest.Step{Status: http.StatusCreated})
	_ = os.Setenv("PAYMENTS_TOKEN", "t0ken")
	file, err := config.Parse("example", []byte(`
routes:
  - match: {path_prefix: /payments}
    strip_prefix: true
    headers:
      Authorization: {env: PAYMENTS_TOKEN, prefix: Bearer}
    trust_idempotency_key: true
    endpoints: `+payments.URL))
	if err != nil {
		log.Fatal(err)
	}
	sidecar, err := gateway.New(file, gateway.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer payments.Close()
	defer sidecar.Close()

	charge, answer := httptest.NewRequest(http.MethodPost, "/payments/charges", strings.NewReader("amount=100")), httptest.NewRecorder()
	charge.Header.Set("Idempotency-Key", "charge-1042")
	sidecar.ServeHTTP(answer, charge)

	fmt.Println(answer.Code)
	for _, req := range payments.Requests() {
		fmt.Printf("%s %s %s, %s\n", req.Method, req.URI, req.Body, req.Header.Get("Authorization"))
	}
	// Output:
	// 201
	// POST /charges amount=100, Bearer t0ken
	// POST /charges amount=100, Bearer t0ken
}
