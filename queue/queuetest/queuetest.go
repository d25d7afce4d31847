// Package queuetest checks that a [queue.Store] keeps the promises of package
// queue. The stores in this module pass it, and so should one of your own.
package queuetest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/queue"
)

// patience is how long to wait for what must happen, on a loaded machine.
const patience = time.Minute

// Run runs the suite, in parallel subtests. For each, newStore makes an empty
// store and returns a function that opens it, as each of several processes would.
// Closing and deleting are left to the cleanups that those two register.
func Run(t *testing.T, newStore func(t *testing.T) (open func() queue.Store)) {
	for name, test := range map[string]func(subject){
		"an entry comes back byte for byte":             entriesComeBack,
		"a filter picks by id and state":                filtersPick,
		"a claim is held by one consumer":               claimsAreExclusive,
		"an unsettled claim passes on within 15 s":      abandonedClaimsPassOn,
		"a long wait does not block a short one":        waitsAreIndependent,
		"a dead letter is kept, revived and removed":    deadLettersAreKept,
		"what is removed or settled in a burst is gone": burstsTakeEffect,
		"workers side by side deliver everything once":  workersShare,
		"a failure is sent again with delay and limit":  failuresAreSentAgain,
		"a bad record does not stop the rest":           badRecordsAreSetAside,
		"a hanging host does not starve the others":     hangingHostsAreContained,
		"a batch is stored whole":                       batchesAreStored,
		"requests are counted by host":                  hostsAreCounted,
		"a host or a status picks only its own":         hostsAndStatusesPick,
		"a wait is ended early, and a claim is left":    waitsAreEndedEarly,
		"the largest request is delivered":              largestRequestFits,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			open := newStore(t)
			test(subject{T: t, store: open(), open: open})
		})
	}
}

// A subject is a test and the store that it tests.
type subject struct {
	*testing.T
	store queue.Store
	open  func() queue.Store
}

func entry(id string, wait time.Duration) queue.Entry {
	now := time.Now().Truncate(time.Millisecond)
	return queue.Entry{
		ID: id, Host: "example.test", Request: []byte(id), Added: now,
		Progress: queue.Progress{State: queue.Pending, Due: now.Add(wait)},
	}
}

func (t subject) add(entries ...queue.Entry) {
	t.Helper()
	for _, e := range entries {
		require.NoError(t, t.store.Add(t.Context(), e))
	}
}

func (t subject) entries(f queue.Filter) (all []queue.Entry) {
	t.Helper()
	for e, err := range t.store.Entries(t.Context(), f) {
		require.NoError(t, err)
		all = append(all, e)
	}
	return all
}

func (t subject) ids(f queue.Filter) (ids []string) {
	t.Helper()
	for _, e := range t.entries(f) {
		ids = append(ids, e.ID)
	}
	return ids
}

func (t subject) consumer() queue.Consumer {
	t.Helper()
	c, err := t.open().Consume(t.Context(), 4)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

// claimWithin returns one claim, or false if there was none for that long.
func (t subject) claimWithin(c queue.Consumer, limit time.Duration) (queue.Claim, bool) {
	t.Helper()
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		var offers int
		claims, err := c.Claim(t.Context(), func(string) bool { offers++; return offers == 1 })
		require.NoError(t, err)
		if len(claims) > 0 {
			require.Len(t, claims, 1, "only one was admitted")
			return claims[0], true
		}
	}
	return queue.Claim{}, false
}

func (t subject) claim(c queue.Consumer) queue.Claim {
	t.Helper()
	claim, ok := t.claimWithin(c, patience)
	require.True(t, ok, "nothing could be claimed")
	return claim
}

func (t subject) queue(cfg queue.Config) *queue.Queue {
	t.Helper()
	q, err := queue.New(t.open(), cfg)
	require.NoError(t, err)
	return q
}

func (t subject) drain(q *queue.Queue) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	assert.NoError(t, q.Drain(ctx))
}

func (t subject) serve(handler http.HandlerFunc) (url string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// enqueue adds n requests for base/0, base/1 and so on, from many goroutines.
func (t subject) enqueue(q *queue.Queue, base string, n int) {
	const callers = 32
	var running sync.WaitGroup
	for first := range callers {
		running.Go(func() {
			for i := first; i < n; i += callers {
				req, err := http.NewRequestWithContext(t.Context(), http.MethodPut, fmt.Sprint(base, "/", i), nil)
				if err == nil {
					_, err = q.Enqueue(req)
				}
				assert.NoError(t, err)
			}
		})
	}
	running.Wait()
}
