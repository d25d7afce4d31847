// Package storm plays traffic against a simulated host, to measure how a client
// behaves when the host is down, overloaded or limited. Run it inside
// testing/synctest, where a minute of traffic takes a fraction of a second.
package storm

import (
	"cmp"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"time"
)

const (
	// Slot is the width of each entry in Result.Timeline.
	Slot = 100 * time.Millisecond

	// maxTravel bounds the random time that an attempt takes to reach the host.
	// Without it callers move in lock step, which no real ones do.
	maxTravel = 10 * time.Millisecond
)

// A Storm is a pattern of calls, and the way a host answers them.
type Storm struct {
	Name string
	Seed uint64

	// Clients is the number of transports, which share nothing but the host.
	Clients int

	// Calls arrive at random, PerSecond on average, For so long.
	PerSecond float64
	For       time.Duration

	// Or there are so many Jobs, which Workers take from one list, each when it has
	// finished its last. With no Workers, all start at once.
	Jobs, Workers int

	Method      string        // GET if empty
	Deadline    time.Duration // of each call's context
	CancelAfter time.Duration // a deadline that the client cannot see

	// Marked is the share of calls that the host treats differently. Result.Success and
	// Result.Delayed leave them out. They look like the rest, unless they have a
	// MarkedPath or a MarkedDeadline.
	Marked         float64
	MarkedPath     string
	MarkedDeadline time.Duration

	// Paths is how many the unmarked calls take turns with. If it is set, every path
	// ends in the number of its call.
	Paths int

	// Credentials is how many the unmarked calls take turns with. The marked calls
	// share one more.
	Credentials int

	// NewHost returns a host in its initial state.
	NewHost func(dice *rand.Rand) Host
}

// A Host answers attempts. It is called for one at a time.
type Host func(Arrival) Answer

// An Arrival is an attempt that has reached the host.
type Arrival struct {
	At         time.Duration // since the storm began
	Host       string
	Credential string
	Marked     bool
}

// An Answer is a status or an error, and the time it takes to arrive.
type Answer struct {
	Status int
	Header http.Header
	Err    error
	After  time.Duration
}

// A Result is what one kind of client made of a Storm.
type Result struct {
	Calls         int
	Success       float64       // the share of unmarked calls that ended in a 200
	MarkedSuccess float64       // the same for the marked ones
	Delayed       float64       // the share of unmarked calls whose first attempt was held back
	Load          float64       // attempts per call
	Slowest       time.Duration // of the calls
	Took          time.Duration // until the last call ended
	Timeline      []int         // attempts that arrived in each Slot
}

// A Client builds the transport under test on the simulated host.
type Client func(base http.RoundTripper) http.RoundTripper

// Run plays s through transports that newClient builds.
func (s Storm) Run(newClient Client) Result {
	sim := &simulation{Storm: s, start: time.Now(), travel: s.dice(1), host: s.NewHost(s.dice(2))}
	clients := make([]http.RoundTripper, max(s.Clients, 1))
	for i := range clients {
		clients[i] = newClient(sim)
	}
	calls := s.plan()
	var running sync.WaitGroup
	if s.Workers > 0 {
		jobs := make(chan *call, len(calls))
		for _, c := range calls {
			jobs <- c
		}
		close(jobs)
		for i := range s.Workers {
			running.Go(func() {
				for c := range jobs {
					sim.call(clients[i%len(clients)], c)
				}
			})
		}
	} else {
		choice := s.dice(3)
		for _, c := range calls {
			time.Sleep(time.Until(sim.start.Add(c.due)))
			client := clients[choice.IntN(len(clients))]
			running.Go(func() { sim.call(client, c) })
		}
	}
	running.Wait()
	return sim.result(calls)
}

// dice returns a source of its own for each purpose, so that every client meets
// the same calls, whatever it does with them.
func (s Storm) dice(purpose uint64) *rand.Rand { return rand.New(rand.NewPCG(s.Seed, purpose)) }

type call struct {
	due        time.Duration
	marked     bool
	credential string
	path       string

	began     time.Time
	took      time.Duration
	prompt    bool // an attempt was sent the moment the call began
	succeeded bool
}

type callKey struct{}

func (s Storm) plan() (calls []*call) {
	dice := s.dice(0)
	add := func(due time.Duration) {
		c := &call{due: due, marked: dice.Float64() < s.Marked}
		if s.Credentials > 0 {
			c.credential = "Bearer marked"
			if !c.marked {
				c.credential = "Bearer " + strconv.Itoa(len(calls)%s.Credentials)
			}
		}
		if c.marked {
			c.path = s.MarkedPath
		}
		if s.Paths > 0 {
			c.path = cmp.Or(c.path, "/kind"+strconv.Itoa(len(calls)%s.Paths)) + "/" + strconv.Itoa(len(calls))
		}
		calls = append(calls, c)
	}
	for range s.Jobs {
		add(0)
	}
	for due := time.Duration(0); s.PerSecond > 0; {
		if due += seconds(dice.ExpFloat64() / s.PerSecond); due >= s.For {
			break
		}
		add(due)
	}
	return calls
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

type simulation struct {
	Storm
	start time.Time

	mu       sync.Mutex
	travel   *rand.Rand
	host     Host
	timeline []int
}

func (s *simulation) call(client http.RoundTripper, c *call) {
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), callKey{}, c))
	defer cancel()
	if s.CancelAfter > 0 {
		defer time.AfterFunc(s.CancelAfter, cancel).Stop()
	}
	deadline := s.Deadline
	if c.marked {
		deadline = cmp.Or(s.MarkedDeadline, deadline)
	}
	if deadline > 0 {
		var release context.CancelFunc
		ctx, release = context.WithTimeout(ctx, deadline)
		defer release()
	}
	req, err := http.NewRequestWithContext(ctx, cmp.Or(s.Method, http.MethodGet), "http://service.test"+cmp.Or(c.path, "/"), nil)
	if err != nil {
		panic(err)
	}
	if c.credential != "" {
		req.Header.Set("Authorization", c.credential)
	}
	c.began = time.Now()
	if resp, err := client.RoundTrip(req); err == nil {
		_, err = io.Copy(io.Discard, resp.Body)
		resp.Body.Close()
		c.succeeded = err == nil && resp.StatusCode == http.StatusOK
	}
	c.took = time.Since(c.began)
}

// RoundTrip is the network and the host. Like a real one, it does not take back
// an attempt whose caller has gone.
func (s *simulation) RoundTrip(req *http.Request) (*http.Response, error) {
	c, _ := req.Context().Value(callKey{}).(*call)
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	c.prompt = c.prompt || time.Now().Equal(c.began)
	travel := time.Duration(s.travel.Int64N(int64(maxTravel)))
	s.mu.Unlock()
	time.Sleep(travel)

	s.mu.Lock()
	at := time.Since(s.start)
	answer := s.host(Arrival{At: at, Host: req.URL.Host, Credential: c.credential, Marked: c.marked})
	for len(s.timeline) <= int(at/Slot) {
		s.timeline = append(s.timeline, 0)
	}
	s.timeline[at/Slot]++
	s.mu.Unlock()

	select {
	case <-time.After(answer.After):
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
	if answer.Err != nil {
		return nil, answer.Err
	}
	return &http.Response{StatusCode: answer.Status, Header: answer.Header.Clone(), Body: http.NoBody, Request: req}, nil
}

func (s *simulation) result(calls []*call) Result {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := Result{Calls: len(calls), Took: time.Since(s.start), Timeline: s.timeline}
	var marked float64
	for _, c := range calls {
		r.Slowest = max(r.Slowest, c.took)
		if c.marked {
			marked++
			r.MarkedSuccess += count(c.succeeded)
		} else {
			r.Success += count(c.succeeded)
			r.Delayed += count(!c.prompt)
		}
	}
	for _, attempts := range s.timeline {
		r.Load += float64(attempts)
	}
	unmarked := max(float64(len(calls))-marked, 1)
	r.Success /= unmarked
	r.Delayed /= unmarked
	r.MarkedSuccess /= max(marked, 1)
	r.Load /= max(float64(len(calls)), 1)
	return r
}

func count(is bool) float64 {
	if is {
		return 1
	}
	return 0
}
