package demo

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/time/rate"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/reboundtest"
)

var scenes = []scene{
	{"A GET meets a 503, then a reset connection, then a healthy server", playFlaky},
	{"A GET meets a 429 with Retry-After: 1", playRateLimit},
	{"A PUT of 4 MiB from a stream that cannot be rewound meets a 503", playUpload},
	{"A POST is applied, but its answer is lost: it must not be sent twice", playPayment},
	{"A download of 16 MiB is cut after every 3 MiB", playDownload},
	{"200 GETs in one second, while the server restarts for the first half of it", playRestart},
	{"An outage: 1,000 GETs in two seconds, each with a 2 s deadline, and all get 503", playOutage},
	{"A batch: 50 workers share 400 GETs, and the server allows 100 a second", playBatch},
}

func playFlaky(ctx context.Context, client *http.Client) string {
	server := reboundtest.NewServer(
		reboundtest.Step{Status: http.StatusServiceUnavailable, Header: http.Header{"Connection": {"close"}}},
		reboundtest.Step{Reset: true},
		reboundtest.Step{},
	)
	defer server.Close()
	got := send(ctx, client, http.MethodGet, server.URL, nil)
	return fmt.Sprintf("%v; %s", got, requestCount(server))
}

func playRateLimit(ctx context.Context, client *http.Client) string {
	server := reboundtest.NewServer(
		reboundtest.Step{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"1"}}},
		reboundtest.Step{},
	)
	defer server.Close()
	start := time.Now()
	got := send(ctx, client, http.MethodGet, server.URL, nil)
	return fmt.Sprintf("%v after %.1f s; %s", got, time.Since(start).Seconds(), requestCount(server))
}

func playUpload(ctx context.Context, client *http.Client) string {
	server := reboundtest.NewServer(reboundtest.Step{Status: http.StatusServiceUnavailable}, reboundtest.Step{Status: http.StatusCreated})
	defer server.Close()
	content := randomBytes(4 << 20)
	got := send(ctx, client, http.MethodPut, server.URL, io.MultiReader(bytes.NewReader(content)))
	requests := server.Requests()
	if got.status != http.StatusCreated {
		return fmt.Sprintf("%v; nothing was stored", got)
	}
	stored := requests[len(requests)-1]
	return fmt.Sprintf("%v; %s stored, %s", got, humanize.IBytes(uint64(stored.Size)), compareHash(stored.SHA256, content))
}

func playPayment(ctx context.Context, client *http.Client) string {
	server := reboundtest.NewServer(reboundtest.Step{Reset: true}, reboundtest.Step{})
	defer server.Close()
	got := send(ctx, client, http.MethodPost, server.URL, strings.NewReader("amount=100"))
	return fmt.Sprintf("%v; %s", got, requestCount(server))
}

func playDownload(ctx context.Context, client *http.Client) string {
	content := randomBytes(16 << 20)
	server := reboundtest.NewServer(reboundtest.Step{
		CutAfter: 3 << 20,
		Header:   http.Header{"ETag": {`"v1"`}},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
		}),
	})
	defer server.Close()
	got := send(ctx, client, http.MethodGet, server.URL, nil)
	return fmt.Sprintf("%s arrived, %s; %s", humanize.IBytes(uint64(got.size)), compareHash(got.hash, content), requestCount(server))
}

func playRestart(ctx context.Context, client *http.Client) string {
	return playCrowd(ctx, client, 200, time.Second, time.Second/2, 10*time.Second)
}

func playOutage(ctx context.Context, client *http.Client) string {
	return playCrowd(ctx, client, 1000, 2*time.Second, time.Hour, 2*time.Second)
}

// playCrowd spreads calls over a period, against a server that is down at first.
func playCrowd(ctx context.Context, client *http.Client, calls int, period, down, deadline time.Duration) string {
	start := time.Now()
	server := reboundtest.NewServer(reboundtest.Step{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if time.Since(start) < down {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})})
	defer server.Close()

	var succeeded atomic.Int64
	var callers sync.WaitGroup
	for i := 0; i < calls && ctx.Err() == nil; i++ {
		time.Sleep(time.Until(start.Add(period * time.Duration(i) / time.Duration(calls))))
		callers.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, deadline)
			defer cancel()
			if send(ctx, client, http.MethodGet, server.URL, nil).status == http.StatusOK {
				succeeded.Add(1)
			}
		})
	}
	callers.Wait()
	load := float64(len(server.Requests())) / float64(calls)
	return fmt.Sprintf("%d of %d succeeded; the server got %.2f requests per call", succeeded.Load(), calls, load)
}

func playBatch(ctx context.Context, client *http.Client) string {
	const jobs, workers, perSecond = 400, 50, 100
	quota := rate.NewLimiter(perSecond, perSecond/2)
	server := reboundtest.NewServer(reboundtest.Step{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !quota.Allow() {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})})
	defer server.Close()

	start := time.Now()
	var taken, succeeded atomic.Int64
	var working sync.WaitGroup
	for range workers {
		working.Go(func() {
			for taken.Add(1) <= jobs && ctx.Err() == nil {
				if send(ctx, client, http.MethodGet, server.URL, nil).status == http.StatusOK {
					succeeded.Add(1)
				}
			}
		})
	}
	working.Wait()
	load := float64(len(server.Requests())) / jobs
	return fmt.Sprintf("%d of %d succeeded in %.1f s; the server got %.2f requests per call", succeeded.Load(), jobs, time.Since(start).Seconds(), load)
}

// A result is what a caller got: a response that it read to its end, or an error.
type result struct {
	status int
	size   int64
	hash   [sha256.Size]byte
	err    error
}

func (r result) String() string {
	if r.err != nil {
		return rebound.Attempt{Err: r.err}.Cause() + " error"
	}
	return cli.StatusText(r.status)
}

func send(ctx context.Context, client *http.Client, method, url string, body io.Reader) result {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return result{err: err}
	}
	resp, err := client.Do(req)
	if err != nil {
		return result{err: err}
	}
	defer resp.Body.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, resp.Body)
	return result{resp.StatusCode, size, [sha256.Size]byte(hash.Sum(nil)), err}
}

func randomBytes(size int) []byte {
	content := make([]byte, size)
	rand.Read(content)
	return content
}

func compareHash(hash [sha256.Size]byte, content []byte) string {
	if hash == sha256.Sum256(content) {
		return "SHA-256 correct"
	}
	return "SHA-256 wrong"
}

func requestCount(server *reboundtest.Server) string {
	if n := len(server.Requests()); n != 1 {
		return fmt.Sprintf("the server got %d requests", n)
	}
	return "the server got 1 request"
}
