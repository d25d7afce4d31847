package flow

import (
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/retryafter"
)

// The rules together are tested in storms, through the root package. These are the
// corners that a storm does not reach.

func begin(c *Control) *Call {
	return new(c.Begin(httptest.NewRequest(http.MethodGet, "http://service.test/", nil)))
}

func left(n int) Result {
	return Result{Outcome: Answered, Quota: retryafter.Quota{Remaining: n, Limit: 100, Reset: time.Minute}}
}

// A bubble's clock stands still between two steps of a call, and a real one does not.
func TestACallThatFailsAloneKeepsItsScheduleOnARealClock(t *testing.T) {
	for _, outcome := range []Outcome{Failed, Busy, TooMany, TimedOut} {
		call := begin(New(Config{}))
		for range 10 {
			call.Done(Result{Outcome: outcome, Took: time.Millisecond})
			require.Equal(t, Turn{Granted: true}, call.Wait(Ask{Attempts: 10}))
		}
	}
}

func TestAFullLineRefusesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(Config{})
		first := begin(c)
		first.Done(left(0))
		e := c.hosts.Lock(first.req.URL)
		l := e.State.lane(credentialOf(nil))
		w := l.newWaiter(first, Ask{Limit: time.Hour}, l.now())
		for range MaxWaiting {
			l.firsts.PushBack(w)
		}
		e.Unlock()

		turn := begin(c).Wait(Ask{Limit: time.Hour})

		assert.Equal(t, Turn{Full: true, Why: OutOfQuota, RetryAfter: time.Minute}, turn)
	})
}

func TestAnAnswerThatWasOvertakenDoesNotRaiseTheQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(Config{})
		begin(c).Done(left(8))
		older, newer := begin(c), begin(c)
		require.True(t, older.Wait(Ask{}).Granted)
		require.True(t, newer.Wait(Ask{}).Granted)
		time.Sleep(time.Second)

		newer.Done(left(0))
		older.Done(left(7))

		assert.Equal(t, OutOfQuota, c.StateFor(older.req))
	})
}

func TestALongerRunIsNeededOfAHostThatOftenFails(t *testing.T) {
	h := newHealth()
	assert.Equal(t, 3, h.longestRun())
	for range 500 {
		h.fail(Result{Outcome: Failed}, 0, 0)
		h.accept(0, 0)
	}
	assert.Equal(t, 10, h.longestRun())
}

func TestCookiesCountOnlyWithoutAnotherCredential(t *testing.T) {
	of := func(auth, cookie string) credential {
		return credentialOf(http.Header{"Authorization": {auth}, "Cookie": {cookie}, "Idempotency-Key": {cookie}})
	}
	assert.Equal(t, of("a", "1"), of("a", "2"))
	assert.NotEqual(t, of("a", "1"), of("b", "1"))
	assert.NotEqual(t, wholeHost, credentialOf(nil))
}

func TestEverySleeperIsWokenWhicheverWakeByThemselves(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 1))
	for range 100 {
		var u wakeups
		var asleep []chan struct{}
		for toCome := 500; toCome > 0 || len(asleep) > 0; {
			for n := dice.IntN(10); n > 0 && toCome > 0; n, toCome = n-1, toCome-1 {
				asleep = append(asleep, make(chan struct{}))
				u.add(asleep[len(asleep)-1])
			}
			if len(asleep) == 0 {
				continue
			}
			i := slices.IndexFunc(asleep, isClosed)
			require.GreaterOrEqual(t, i, 0, "nobody is left to wake the rest")
			if dice.IntN(3) == 0 {
				i = dice.IntN(len(asleep)) // its timer has run out
			}
			asleep = slices.Delete(asleep, i, i+1)
			u.ran()
		}
		require.Zero(t, u)
	}
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
