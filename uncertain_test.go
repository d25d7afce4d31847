package rebound_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound"
)

func TestAConflictThatOurOwnWriteMayHaveCausedIsNotTheResult(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		lock := func(script ...step) result {
			srv := p.serve(t, script...)
			req := request(t, "PUT", srv.URL, strings.NewReader("mine"))
			req.Header.Set("If-None-Match", "*")
			return do(clientOf(srv), req)
		}
		taken := step{Status: 412}

		r := lock(reset, taken)
		r.fails(t, 2, rebound.ReasonUnknown)
		assert.Equal(t, "connection", r.Final.Cause())
		assert.True(t, r.MaybeApplied())

		r = lock(step{Status: 504, Body: "timed out"}, step{Status: 429}, taken)
		r.is(t, 504, 3, rebound.ReasonUnknown)
		assert.Equal(t, "timed out", r.body)

		lock(taken).is(t, 412, 1, rebound.ReasonAnswered)
		r = lock(step{Status: 429}, taken)
		r.is(t, 412, 2, rebound.ReasonAnswered)
		assert.False(t, r.MaybeApplied())
	})
}

func TestWhichAnswersEachMethodMayHaveCaused(t *testing.T) {
	for method, caused := range map[string][]int{
		"GET":    nil,
		"PUT":    {409, 412},
		"DELETE": {409, 412},
		"POST":   {409, 412},
		"LOCK":   {409, 412, 423},
		"MOVE":   {403, 404, 405, 409, 410, 412},
	} {
		var got []int
		for status := 400; status <= 425; status++ {
			r := do(clientOn(statuses(502, status), rebound.AllowMethods("POST", "LOCK")), request(t, method, anyURL, nil))
			if r.StatusCode == 502 {
				got = append(got, status)
			}
			assert.Equal(t, method != "GET", r.MaybeApplied())
		}
		assert.Equal(t, caused, got, method)
	}
}

func TestAWriteThatNeverConnectedCannotHaveCausedAConflict(t *testing.T) {
	srv := h1.serve(t, step{Status: 412})
	closed := rebound.WithBeforeAttempt(func(req *http.Request, last rebound.Attempt) error {
		if last.Number == 0 {
			req.URL.Host = refusedAddr(t)
		}
		return nil
	})

	do(clientOf(srv, closed), request(t, "PUT", srv.URL, nil)).is(t, 412, 2, rebound.ReasonAnswered)
}

func TestAKeyedPostWaitsOutItsOwnEarlierAttempt(t *testing.T) {
	slow, running := step{Delay: time.Hour}, step{Status: 409}
	post := func(script ...step) (r result) {
		synctest.Test(t, func(t *testing.T) {
			srv := memory.serve(t, script...)
			r = do(clientOf(srv, rebound.WithIdempotencyKeys(true), rebound.WithAttemptTimeout(time.Second)), request(t, "POST", srv.URL, nil))
		})
		return r
	}

	post(slow, running, step{Status: 201}).is(t, 201, 3, rebound.ReasonAnswered)
	post(running).is(t, 409, 1, rebound.ReasonAnswered)

	r := post(slow, running)
	r.fails(t, 3, rebound.ReasonUnknown)
	looksLikeATimeout(t, r.err)
}

func TestAConflictAfterARedirectIsNotTheResultEither(t *testing.T) {
	for _, lost := range []step{reset, {Status: 504}} {
		srv := h1.serve(t, lost, step{Status: 307, Header: header("Location", "/leader")}, step{Status: 412})

		r := do(clientOf(srv), request(t, "PUT", srv.URL, strings.NewReader("mine")))

		assert.Error(t, r.err)
		assert.Equal(t, rebound.ReasonUnknown, r.Reason)
		assert.True(t, r.MaybeApplied())
	}
}
