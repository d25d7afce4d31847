package sdk

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/reboundtest"
)

const (
	jobs, workers = 2000, 100

	// The shares of requests within the quota that meet each fault.
	overloadShare, resetShare = 0.03, 0.01

	// For a while, all of them get a 529.
	spellStart, spellEnd = 10 * time.Second, 11 * time.Second
)

// A quota is a token bucket, and what the server tells of it. The workers could send
// 250 requests a second.
type quota struct {
	name            string
	perSecond, size float64 // in requests
	unit            string  // of OpenAI's quota headers, if there are any
	retryAfter      bool
}

var quotas = []quota{
	{name: "50 a second, with OpenAI's headers", perSecond: 50, size: 50, unit: "Requests"},
	{name: "50 a second, with retry-after-ms", perSecond: 50, size: 50, retryAfter: true},
	{name: "50 a second, with a bare 429", perSecond: 50, size: 50},
	{name: "600 a minute, with OpenAI's headers", perSecond: 10, size: 600, unit: "Requests"},
	{name: "600 a minute, counted in tokens", perSecond: 10, size: 600, unit: "Tokens"},
}

var costIn = map[string]float64{"Requests": 1, "Tokens": 100}

// A chatServer applies each job as often as it accepts it.
type chatServer struct {
	quota quota
	began time.Time

	mu       sync.Mutex
	left     float64
	filledAt time.Time
	failed   int // requests that got no 200
	jobs     [jobs]struct {
		admitted, applied int
		wasReset          bool
	}
}

// admit spends a token if there is one. The caller holds the lock.
func (s *chatServer) admit(h http.Header) bool {
	s.left, s.filledAt = min(s.left+s.quota.perSecond*time.Since(s.filledAt).Seconds(), s.quota.size), time.Now()
	admitted := s.left >= 1
	if admitted {
		s.left--
	}
	until := func(tokens float64) time.Duration {
		return time.Duration((tokens-s.left)/s.quota.perSecond*1000+1) * time.Millisecond
	}
	if unit := s.quota.unit; unit != "" {
		h.Set("X-Ratelimit-Limit-"+unit, strconv.Itoa(int(s.quota.size*costIn[unit])))
		h.Set("X-Ratelimit-Remaining-"+unit, strconv.Itoa(int(s.left*costIn[unit])))
		h.Set("X-Ratelimit-Reset-"+unit, until(s.quota.size).String())
	}
	if s.quota.retryAfter && !admitted {
		h.Set("Retry-After-Ms", strconv.FormatInt(until(1).Milliseconds(), 10))
	}
	return admitted
}

// decide returns the status for a request, or zero for a reset, and the time that it takes.
// Faults follow from the job and its turn, so every client meets the same ones.
func (s *chatServer) decide(id int, h http.Header) (status int, took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() {
		if status != http.StatusOK {
			s.failed++
		}
	}()
	const quick = 20 * time.Millisecond
	if !s.admit(h) {
		return http.StatusTooManyRequests, quick
	}
	if at := time.Since(s.began); at >= spellStart && at < spellEnd {
		return 529, quick
	}
	job := &s.jobs[id]
	job.admitted++
	dice := rand.New(rand.NewChaCha8([32]byte{byte(id), byte(id >> 8), byte(job.admitted)}))
	work := time.Duration(200+dice.IntN(400)) * time.Millisecond
	switch luck := dice.Float64(); {
	case luck < resetShare/2:
		job.wasReset = true
		return 0, quick
	case luck < resetShare: // the client cannot tell this one from the other
		job.wasReset = true
		job.applied++
		return 0, work
	case luck < resetShare+overloadShare:
		return 529, quick
	}
	job.applied++
	return http.StatusOK, work
}

func (s *chatServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var chat struct {
		Messages [1]struct {
			Content int `json:",string"`
		}
	}
	check(json.NewDecoder(r.Body).Decode(&chat))
	status, took := s.decide(chat.Messages[0].Content, w.Header())
	time.Sleep(took)
	if status == 0 {
		panic(http.ErrAbortHandler)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	if status == http.StatusOK {
		_, _ = io.WriteString(w, aCompletion.Body)
	} else {
		_, _ = io.WriteString(w, `{"error":{"message":"try later"}}`)
	}
}

type batchResult struct {
	finished     int
	unknown      int // jobs that failed after a reset, and so cannot safely finish
	lost         int // jobs that failed, though they could
	doubled      int
	failedOnHost int
	took         time.Duration
}

func (r batchResult) String() string {
	return fmt.Sprintf("%4d finished, %2d unknown, %4d lost, %2d applied twice, %5d failed requests, %v",
		r.finished, r.unknown, r.lost, r.doubled, r.failedOnHost, r.took.Round(100*time.Millisecond))
}

func runBatch(t *testing.T, q quota, start func(...step) *reboundtest.Server, connect func(*reboundtest.Server) *openai.Client) (r batchResult) {
	host := &chatServer{quota: q, began: time.Now()}
	srv := start(step{Handler: host})
	defer srv.Close()
	srv.Transport().MaxIdleConnsPerHost = workers
	client := connect(srv)

	var errs [jobs]error
	var all sync.WaitGroup
	queue := make(chan int)
	for range workers {
		all.Go(func() {
			for id := range queue {
				_, errs[id] = client.Chat.Completions.New(t.Context(), ask(strconv.Itoa(id)))
			}
		})
	}
	for id := range jobs {
		queue <- id
	}
	close(queue)
	all.Wait()

	host.mu.Lock()
	defer host.mu.Unlock()
	r.failedOnHost, r.took = host.failed, time.Since(host.began)
	for id, job := range host.jobs {
		switch {
		case errs[id] == nil:
			r.finished++
		case job.wasReset:
			r.unknown++
		default:
			r.lost++
		}
		if job.applied > 1 {
			r.doubled++
		}
	}
	return r
}

func ownRetries(srv *reboundtest.Server) *openai.Client { return sdkAlone.openAI(srv) }

func assertBetter(t *testing.T, ours batchResult, name string, theirs batchResult) {
	t.Logf("\n%-22s %v\n%-22s %v", name, theirs, "rebound", ours)
	assert.Zero(t, ours.lost)
	assert.Zero(t, ours.doubled)
	assert.LessOrEqual(t, ours.failedOnHost, theirs.failedOnHost/2)
}

func TestChatBatch(t *testing.T) {
	inVirtualTime := func(t *testing.T, q quota, s setup, opts ...option.RequestOption) (r batchResult) {
		synctest.Test(t, func(t *testing.T) {
			r = runBatch(t, q, memoryServer, func(srv *reboundtest.Server) *openai.Client { return s.openAI(srv, opts...) })
		})
		return r
	}
	for _, q := range quotas[:testenv.Scale(1, len(quotas))] {
		t.Run(q.name, func(t *testing.T) {
			ours := inVirtualTime(t, q, recipe)
			assertBetter(t, ours, "the SDK's 3 attempts", inVirtualTime(t, q, sdkAlone))

			t.Run("against more attempts", func(t *testing.T) {
				testenv.Long(t)
				theirs := inVirtualTime(t, q, sdkAlone, option.WithMaxRetries(9))
				assertBetter(t, ours, "the SDK's 10 attempts", theirs)
			})
		})
	}
}

func TestChatBatchOnSockets(t *testing.T) {
	testenv.Long(t)
	ours := runBatch(t, quotas[0], reboundtest.NewServer, func(srv *reboundtest.Server) *openai.Client { return newOpenAI(srv.URL) })
	assertBetter(t, ours, "the SDK's 3 attempts", runBatch(t, quotas[0], reboundtest.NewServer, ownRetries))
}
