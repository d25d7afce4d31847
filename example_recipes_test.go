package rebound_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/reboundtest"
)

// Twenty workers send 100 jobs to an API that takes 200 a second, and does not say so.
func Example_batch() {
	limit := rate.NewLimiter(200, 10)
	var done atomic.Int64
	api := reboundtest.NewServer(reboundtest.Step{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !limit.Allow() {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		done.Add(1)
	})})
	defer api.Close()
	jobs := make(chan string, 100)
	for i := range cap(jobs) {
		jobs <- fmt.Sprint("job ", i)
	}
	close(jobs)
	handle := func(resp *http.Response, err error) {
		if err != nil {
			log.Fatal(err)
		}
		resp.Body.Close()
	}

	client := rebound.NewClient(rebound.AllowWhen(rebound.NotApplied), rebound.WithMaxAttempts(10))
	var workers sync.WaitGroup
	for range 20 {
		workers.Go(func() {
			for job := range jobs {
				handle(client.Post(api.URL, "text/plain", strings.NewReader(job)))
			}
		})
	}
	workers.Wait()

	fmt.Println(done.Load(), "jobs done")
	// Output: 100 jobs done
}

// A charge has three outcomes, and a program must not take the third for the second.
func Example_payment() {
	client := rebound.NewClient(rebound.WithMaxAttempts(2))
	charge := func(ctx context.Context, url, orderID string) string {
		req, _ := http.NewRequestWithContext(ctx, "POST", url, strings.NewReader("amount=100"))
		req.Header.Set("Idempotency-Key", "charge-"+orderID)
		resp, err := client.Do(req)
		if err == nil {
			defer resp.Body.Close()
		}
		switch {
		case err == nil && resp.StatusCode < 300:
			return "paid"
		case rebound.RecordOf(resp, err).MaybeApplied():
			return "unknown: ask again later, with the same key"
		default:
			return "this call charged nothing"
		}
	}

	lostAnswer := reboundtest.Step{Reset: true}
	for _, script := range [][]reboundtest.Step{{lostAnswer, {Status: 201}}, {{Status: 402}}, {lostAnswer}} {
		bank := reboundtest.NewServer(script...)
		fmt.Println(charge(context.Background(), bank.URL, "1042"))
		bank.Close()
	}
	// Output:
	// paid
	// this call charged nothing
	// unknown: ask again later, with the same key
}

// The server breaks every response after 400,000 bytes of a million.
func Example_download() {
	mirror := reboundtest.NewServer(reboundtest.Step{
		CutAfter: 400_000,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("ETag", `"v1"`)
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(strings.Repeat("x", 1_000_000)))
		}),
	})
	defer mirror.Close()
	download := func(file io.Writer, url string) (int64, error) {
		client := rebound.NewClient(rebound.WithAttemptTimeout(30*time.Second), rebound.WithReadTimeout(30*time.Second))
		resp, err := client.Get(url)
		if err != nil {
			return 0, err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return 0, fmt.Errorf("download: %s", resp.Status)
		}
		return io.Copy(file, resp.Body)
	}

	fmt.Println(download(io.Discard, mirror.URL))
	for _, got := range mirror.Requests() {
		fmt.Printf("%q\n", got.Header.Get("Range"))
	}
	// Output:
	// 1000000 <nil>
	// ""
	// "bytes=400000-"
	// "bytes=800000-"
}
