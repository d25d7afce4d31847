package chain_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/chain"
	"github.com/rebound/rebound/reboundtest"
)

func ExampleHandler() {
	stock := reboundtest.NewServer(reboundtest.Step{Status: 503})
	defer stock.Close()
	client := rebound.NewClient(rebound.WithMaxAttempts(2))

	handler := chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		req, _ := http.NewRequestWithContext(r.Context(), "GET", stock.URL, nil)
		resp, err := client.Do(req)
		if err != nil {
			http.Error(w, "no stock figures", http.StatusBadGateway)
			return
		}
		defer resp.Body.Close()
		w.WriteHeader(resp.StatusCode)
	}))

	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest("GET", "/", nil))
	fmt.Println(w.Code, w.Header().Get("X-Should-Retry"))
	// Output: 503 false
}
