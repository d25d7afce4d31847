package rebound_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/reboundtest"
)

// report prints the story of a call, and closes its response.
func report(resp *http.Response, err error) {
	fmt.Println(rebound.RecordOf(resp, err))
	if err == nil {
		resp.Body.Close()
	}
}

func Example() {
	server := reboundtest.NewServer(reboundtest.Step{Reset: true}, reboundtest.Step{Status: 503}, reboundtest.Step{Body: "hello"})
	defer server.Close()
	defer func(old *http.Client) { http.DefaultClient = old }(http.DefaultClient)

	http.DefaultClient = rebound.NewClient()

	resp, err := http.Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	fmt.Printf("%s after %v\n", body, rebound.RecordOf(resp, err))
	// Output: hello after 3 attempts (connection, 503, 200), answered
}

func ExampleNewTransport() {
	server := reboundtest.NewServer(reboundtest.Step{Status: 503})
	defer server.Close()
	client := &http.Client{Timeout: time.Minute}

	client.Transport = rebound.NewTransport(client.Transport,
		rebound.WithMaxAttempts(3),
		rebound.WithBackoff(rebound.Exponential(10*time.Millisecond, 2).Cap(time.Second).Jitter(0.2)),
		rebound.WithAttemptTimeout(5*time.Second),
	)

	report(client.Get(server.URL))
	// Output: 3 attempts (503, 503, 503), no attempts left
}

func ExampleOverride() {
	server := reboundtest.NewServer(reboundtest.Step{Status: 503}, reboundtest.Step{Status: 503}, reboundtest.Step{})
	defer server.Close()
	client, ctx := rebound.NewClient(), context.Background()
	post := func(ctx context.Context) {
		req, _ := http.NewRequestWithContext(ctx, "POST", server.URL, strings.NewReader("search terms"))
		report(client.Do(req))
	}

	post(ctx)
	ctx = rebound.Override(ctx, rebound.WithMaxAttempts(8), rebound.AllowMethods("POST"))
	post(ctx)
	// Output:
	// 1 attempt (503), the request is not safe to repeat
	// 2 attempts (503, 200), answered
}

func ExampleWithRoute() {
	server := reboundtest.NewServer(reboundtest.Step{Status: 503})
	defer server.Close()

	client := rebound.NewClient(
		rebound.WithMaxAttempts(2),
		rebound.WithRoute(rebound.Route{PathPrefix: "/health"}, rebound.WithMaxAttempts(1)),
		rebound.WithRoute(rebound.Route{PathPrefix: "/search"}, rebound.AllowMethods("POST")),
	)

	report(client.Get(server.URL + "/health"))
	report(client.Post(server.URL+"/search", "text/plain", strings.NewReader("terms")))
	// Output:
	// 1 attempt (503), no attempts left
	// 2 attempts (503, 503), no attempts left
}

func ExampleWithRoute_nested() {
	server := reboundtest.NewServer(reboundtest.Step{Status: 503}, reboundtest.Step{})
	defer server.Close()
	pool, _ := failover.New(failover.Config{Service: "orders", Endpoints: []string{server.URL}})

	client := rebound.NewClient(rebound.WithRoute(rebound.Route{Host: "orders"},
		rebound.WithGuard(pool),
		rebound.WithRoute(rebound.Route{PathPrefix: "/orders/{id}/search"}, rebound.AllowMethods("POST")),
	))

	report(client.Post("http://orders/orders/7/search", "text/plain", strings.NewReader("terms")))
	// Output: 2 attempts (503, 200), answered
}

func ExampleCheck() {
	fmt.Println(rebound.Check(rebound.WithMaxAttempts(0), rebound.WithStatusCodes(503)))
	// Output: WithMaxAttempts: 0 is less than 1; the first attempt counts
}

func ExampleParseStatusCodes() {
	fmt.Println(rebound.ParseStatusCodes("429, 502-504"))
	// Output: [429 502 503 504] <nil>
}

func ExampleRecordOf() {
	server := reboundtest.NewServer(reboundtest.Step{Status: 503}, reboundtest.Step{Status: 429, Header: http.Header{"Retry-After": {"3600"}}})
	defer server.Close()
	client, url := rebound.NewClient(), server.URL

	resp, err := client.Get(url)
	record := rebound.RecordOf(resp, err)
	if record.Reason == rebound.ReasonRetryAfter {
		fmt.Println("come back in", record.Final.RetryAfter)
	}

	report(resp, err)
	// Output:
	// come back in 1h0m0s
	// 2 attempts (503, 429), the server asked for too long a wait
}

func ExampleWithLogger() {
	server := reboundtest.NewMemoryServer(reboundtest.Step{Status: 503})
	defer server.Close()
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}}))
	client := &http.Client{Transport: rebound.NewTransport(server.Transport(),
		rebound.WithMaxAttempts(2), rebound.WithBackoff(rebound.Constant(time.Millisecond)), rebound.WithLogger(logger))}

	if resp, err := client.Get("http://api.test/orders?token=secret"); err == nil {
		resp.Body.Close()
	}
	// Output:
	// level=INFO msg=retrying method=GET url=http://api.test/orders attempt=1 status=503 wait=1ms
	// level=WARN msg="giving up" method=GET url=http://api.test/orders attempt=2 status=503 reason=attempts
}

// GitHub signals its secondary rate limit with a 403 and a Retry-After. The wait needs no
// code: Retry-After is honoured on every retry. Its main limit needs none at all, since a
// 403 that reports a spent quota is retried as a 429 is. Any other 403 is final.
func ExampleStrategy_gitHub() {
	server := reboundtest.NewServer(reboundtest.Step{Status: 403, Header: http.Header{"Retry-After": {"1"}}}, reboundtest.Step{Status: 403})
	defer server.Close()

	client := rebound.NewClient(rebound.WithStrategy(func(a rebound.Attempt) rebound.Decision {
		if a.StatusCode == http.StatusForbidden && a.RetryAfter > 0 {
			return rebound.Retry()
		}
		return rebound.Decision{} // no opinion
	}))

	report(client.Get(server.URL))
	// Output: 2 attempts (403, 403), answered
}

// Stripe honours idempotency keys, and says in a header whether to retry, which rebound obeys.
func ExampleWithIdempotencyKeys() {
	server := reboundtest.NewServer(
		reboundtest.Step{Status: 409, Header: http.Header{"Stripe-Should-Retry": {"true"}}},
		reboundtest.Step{Status: 500, Header: http.Header{"Stripe-Should-Retry": {"false"}}},
	)
	defer server.Close()

	client := rebound.NewClient(rebound.WithIdempotencyKeys(true))

	report(client.Post(server.URL, "application/x-www-form-urlencoded", strings.NewReader("amount=100")))
	// Output: 2 attempts (409, 500), the failure is permanent
}

// Some APIs answer 200 and put the failure in the body.
func ExampleStrategy_content() {
	server := reboundtest.NewServer(reboundtest.Step{Body: `{"code":500}`}, reboundtest.Step{Body: `{"code":0}`})
	defer server.Close()

	client := rebound.NewClient(rebound.WithStrategy(func(a rebound.Attempt) rebound.Decision {
		var reply struct{ Code int }
		if a.Response != nil && json.NewDecoder(a.Response.Body).Decode(&reply) == nil && reply.Code == 500 {
			return rebound.Retry()
		}
		return rebound.Decision{}
	}))

	resp, err := client.Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	_, _ = io.Copy(os.Stdout, resp.Body)
	// Output: {"code":0}
}

// When a token expires, many calls get 401 at once. The first to come back
// refreshes it, and the others find that the token they used is already replaced.
func ExampleWithBeforeAttempt_tokenRefresh() {
	server := reboundtest.NewServer(reboundtest.Step{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer fresh" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})})
	defer server.Close()
	refresh := func(context.Context) (string, error) {
		fmt.Println("refreshing")
		return "Bearer fresh", nil
	}

	var mu sync.Mutex
	token := "Bearer expired"
	rejected := func(a rebound.Attempt) bool { return a.StatusCode == http.StatusUnauthorized }
	client := rebound.NewClient(rebound.WithRoute(
		rebound.Route{Host: strings.TrimPrefix(server.URL, "http://")}, // a redirect elsewhere gets no token
		rebound.AllowWhen(rejected),                                    // a rejected POST was not applied
		rebound.WithStrategy(func(a rebound.Attempt) rebound.Decision {
			if rejected(a) && a.Number == 1 {
				return rebound.RetryAfter(0)
			}
			return rebound.Decision{}
		}),
		rebound.WithBeforeAttempt(func(req *http.Request, last rebound.Attempt) error {
			mu.Lock()
			defer mu.Unlock()
			if rejected(last) && last.Request.Header.Get("Authorization") == token {
				fresh, err := refresh(req.Context())
				if err != nil {
					return err
				}
				token = fresh
			}
			req.Header.Set("Authorization", token)
			return nil
		}),
	))

	statuses := make([]int, 5)
	var calls sync.WaitGroup
	for i := range statuses {
		calls.Go(func() {
			if resp, err := client.Post(server.URL, "text/plain", strings.NewReader("order")); err == nil {
				statuses[i] = resp.StatusCode
				resp.Body.Close()
			}
		})
	}
	calls.Wait()
	fmt.Println(statuses)
	// Output:
	// refreshing
	// [200 200 200 200 200]
}

func ExampleWithFallback() {
	server := reboundtest.NewServer(reboundtest.Step{Status: 503})
	defer server.Close()

	client := rebound.NewClient(rebound.WithMaxAttempts(2),
		rebound.WithFallback(func(req *http.Request, r rebound.Record) (*http.Response, error) {
			log.Printf("no recommendations for %s: %v", req.URL.Path, r)
			return &http.Response{StatusCode: 200, Body: io.NopCloser(strings.NewReader("[]"))}, nil
		}))

	resp, err := client.Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	_, _ = io.Copy(os.Stdout, resp.Body)
	// Output: []
}

func ExampleWithBudget() {
	shared := rebound.WithBudget(rebound.NewBudget(rebound.BudgetConfig{Burst: 20, PerSecond: 2}))
	orders, reports := rebound.NewClient(shared), rebound.NewClient(shared, rebound.WithMaxAttempts(10))

	_, _ = orders, reports
}

// A call in the background is a goroutine. While it waits to retry it holds no
// thread and no connection.
func Example_background() {
	server := reboundtest.NewServer(reboundtest.Step{Status: 503}, reboundtest.Step{Reset: true}, reboundtest.Step{})
	defer server.Close()
	client := rebound.NewClient()
	paths := []string{"/a", "/b", "/c"}

	statuses, errs := make([]int, len(paths)), make([]error, len(paths))
	var calls sync.WaitGroup
	for i, path := range paths {
		calls.Go(func() {
			resp, err := client.Get(server.URL + path)
			if err != nil {
				errs[i] = err
				return
			}
			defer resp.Body.Close()
			statuses[i] = resp.StatusCode
		})
	}

	// ... other work, and then:
	calls.Wait()
	fmt.Println(errors.Join(errs...), statuses)
	// Output: <nil> [200 200 200]
}
