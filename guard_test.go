package rebound_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/breaker"
	"github.com/rebound/rebound/bulkhead"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/reboundtest"
)

type guardSend = func(*http.Request, rebound.Next) rebound.Attempt

type customGuard struct {
	stage rebound.Stage
	send  guardSend
}

func (g customGuard) Stage() rebound.Stage { return g.stage }

func (g customGuard) Send(req *http.Request, next rebound.Next) rebound.Attempt {
	return g.send(req, next)
}

func withCustomGuard(stage rebound.Stage, send guardSend) rebound.Option {
	return rebound.WithGuard(customGuard{stage, send})
}

func TestGuardsNestByStageAndALaterOneTakesThePlace(t *testing.T) {
	var order []string
	named := func(stage rebound.Stage, name string) rebound.Option {
		return withCustomGuard(stage, func(req *http.Request, next rebound.Next) rebound.Attempt {
			order = append(order, name)
			return next.Send(req)
		})
	}
	r := guardtest.New(t, named(rebound.StageBulkhead, "bulkhead"), named(rebound.StageHedge, "hedge"), named(rebound.StageBreaker, "breaker"))
	r.Do(rebound.Override(t.Context(), named(rebound.StageBreaker, "mine"), rebound.WithoutGuard(rebound.StageHedge)), "GET", anyURL)
	r.Get(anyURL)
	assert.Equal(t, "mine bulkhead hedge breaker bulkhead", strings.Join(order, " "))
}

func TestAGuardMustExistAndHaveAStage(t *testing.T) {
	assert.ErrorContains(t, rebound.Check(rebound.WithGuard(nil)), "WithGuard: the guard is nil")
	assert.ErrorContains(t, rebound.Check(rebound.WithGuard((*customGuard)(nil))), "WithGuard: the guard is nil")
	assert.ErrorContains(t, rebound.Check(withCustomGuard(0, nil)), "WithGuard: 0 is not a stage")
	assert.ErrorContains(t, rebound.Check(rebound.WithoutGuard(0)), "WithoutGuard: 0 is not a stage")
}

func TestTheErrorOfAGuardsConstructorFailsCheckAndEveryRequest(t *testing.T) {
	bad := rebound.WithGuard((*customGuard)(nil), assert.AnError)
	server := reboundtest.NewServer()
	defer server.Close()

	_, err := rebound.NewClient(bad).Get(server.URL)

	assert.ErrorIs(t, err, assert.AnError)
	assert.Empty(t, server.Requests())
	assert.ErrorIs(t, rebound.Check(rebound.WithRoute(rebound.Route{}, bad)), assert.AnError)
}

func TestAGuardCannotSendOneAttemptTwice(t *testing.T) {
	r := guardtest.New(t, withCustomGuard(rebound.StageFailover, func(req *http.Request, next rebound.Next) rebound.Attempt {
		next.Send(req).Response.Body.Close()
		return next.Send(req)
	}))
	assert.ErrorContains(t, r.Do(t.Context(), "POST", anyURL).Err, "sent one attempt twice")
	assert.Len(t, r.Sent(), 1)
}

func TestARefusedRequestHasItsBodyClosedUnread(t *testing.T) {
	why := errors.New("not now")
	r := guardtest.New(t, withCustomGuard(rebound.StageBreaker, func(req *http.Request, next rebound.Next) rebound.Attempt {
		return next.Refuse(req, why, time.Second)
	}))
	text, closed := strings.NewReader("body"), false
	got := guardtest.Call(r.Client, request(t, "PUT", anyURL, &guardtest.Body{Reader: text, OnClose: func() { closed = true }}))
	assert.Equal(t, rebound.RefusedError{Guard: "rebound_test.customGuard", Stage: rebound.StageBreaker, Host: "service.test", RetryAfter: time.Second, Err: why}, got.Refusal(t, why))
	assert.Equal(t, rebound.ReasonRefused, got.Reason)
	assert.True(t, closed)
	assert.Equal(t, 4, text.Len())
}

func TestOnlyAnUnusedHedgeCanBeGivenBack(t *testing.T) {
	r := guardtest.New(t, rebound.WithMaxAttempts(2), withCustomGuard(rebound.StageHedge, func(req *http.Request, next rebound.Next) rebound.Attempt {
		next.GiveBack()
		second, granted := next.Hedge()
		require.True(t, granted)
		assert.False(t, next.CanHedge())
		second.GiveBack()

		second, granted = next.Hedge()
		require.True(t, granted)
		assert.Equal(t, 2, second.Number())
		second.Send(req).Response.Body.Close()
		second.GiveBack()
		assert.False(t, next.CanHedge())
		return next.Send(req)
	}))
	assert.Len(t, r.Get(anyURL).Attempts, 2)
}

func TestAGuardSeesWhatIsLeftOfEachRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var left []time.Duration
		r := guardtest.New(t, withCustomGuard(rebound.StageFailover, func(req *http.Request, next rebound.Next) rebound.Attempt {
			for _, a := range next.Attempts() {
				left = append(left, a.RetryAfter)
			}
			a := next.Send(req)
			a.RetryAfter = time.Second
			return a
		}))
		r.Script("a", guardtest.RetryAfter(503, "5"), guardtest.Reply{})
		r.Get("http://a/")
		require.Len(t, left, 1)
		assert.Equal(t, 5*time.Second-r.Times()[1], left[0])
		waitedAsAsked(t, time.Second, r.Times()[1])
	})
}

type namedGuard struct {
	customGuard
	name string
}

func (g namedGuard) Name() string { return g.name }

func TestAGuardOfOnesOwnWorksBesideOurs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order []string
		mine := func(stage rebound.Stage, name string) rebound.Option {
			return rebound.WithGuard(namedGuard{customGuard{stage, func(req *http.Request, next rebound.Next) rebound.Attempt {
				if order = append(order, name); req.URL.Path == "/"+name {
					return next.Refuse(req, assert.AnError, 0)
				}
				return next.Send(req)
			}}, name})
		}
		slots := guardtest.Must(bulkhead.New(bulkhead.Config{MaxInFlight: 1, MaxQueue: bulkhead.NoQueue}))
		r := guardtest.New(t, mine(rebound.StageTrace+1, "last"), rebound.WithGuard(slots), mine(rebound.StageBulkhead, "tenants"), mine(7, "first"))

		refusal := r.Get("http://a/tenants").Refusal(t, assert.AnError)
		assert.Equal(t, "tenants", refusal.Guard)
		assert.NotContains(t, refusal.Error(), "bulkhead")

		order = nil
		held, err := r.Client.Get("http://a/")
		require.NoError(t, err)
		defer held.Body.Close()
		assert.Equal(t, []string{"first", "tenants", "last"}, order)
		assert.Equal(t, "bulkhead", r.Get("http://a/").Refusal(t, bulkhead.ErrFull).Guard)

		plan, err := r.Client.Transport.(*rebound.Transport).Explain(held.Request)
		require.NoError(t, err)
		assert.Subset(t, explained(plan), map[string]string{"bulkhead": "1 in flight; no queue (transport)", "tenants": "on (transport)", "last": "on (transport)"})
	})
}

func TestAResultThatNextDidNotProduceFailsTheCall(t *testing.T) {
	var earlier rebound.Attempt
	for name, send := range map[string]guardSend{
		"nothing": func(*http.Request, rebound.Next) rebound.Attempt { return rebound.Attempt{} },
		"made up": func(req *http.Request, _ rebound.Next) rebound.Attempt {
			return rebound.Attempt{Number: 1, Response: respond(req, 200), StatusCode: 200, Outcome: rebound.OutcomeAnswered}
		},
		"another outcome": func(req *http.Request, next rebound.Next) rebound.Attempt {
			a := next.Send(req)
			a.Outcome = rebound.OutcomeAnswered
			return a
		},
		"another response": func(req *http.Request, next rebound.Next) rebound.Attempt {
			a := next.Send(req)
			a.Response = respond(req, 503)
			return a
		},
		"a refusal of what was sent": func(req *http.Request, next rebound.Next) rebound.Attempt {
			next.Send(req)
			return next.Refuse(req, assert.AnError, 0)
		},
		"an earlier attempt": func(req *http.Request, next rebound.Next) rebound.Attempt {
			if next.Number() == 1 {
				earlier = next.Send(req)
			}
			return earlier
		},
	} {
		guardtest.Bubble(t, name, func(t *testing.T) {
			r := guardtest.New(t, withCustomGuard(rebound.StageBreaker, send))
			r.Script("a", guardtest.Reply{Status: 503})
			assert.ErrorContains(t, r.Get("http://a/").Err, "rebound_test.customGuard returned a result that Next did not produce")
		})
	}
}

func TestAGuardHoldsItsSlotUntilTheBodyEndsOrTheCallWaits(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		var held atomic.Int32
		srv := p.serve(t, step{Status: 503, Body: noiseText(1, 1<<20)}, reset, ok)
		client := clientOf(srv, withCustomGuard(rebound.StageBulkhead, func(req *http.Request, next rebound.Next) rebound.Attempt {
			assert.EqualValues(t, 1, held.Add(1))
			return next.SendHolding(req, func() { held.Add(-1) })
		}))

		resp, err := client.Get(srv.URL)
		require.NoError(t, err)
		assert.EqualValues(t, 1, held.Load())
		_, _ = io.Copy(io.Discard, resp.Body)
		assert.Zero(t, held.Load())
		resp.Body.Close()
		assert.Zero(t, held.Load())
	})
}

func TestARefusedRetryLeavesAFailureOfAnySizeWhole(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, size := range []int64{1 << 10, 300 << 10, 5 << 20} {
			page := noiseText(1, size)
			srv := p.serve(t, step{Status: 503, Body: page})

			r := get(t, clientOf(srv, withCustomGuard(rebound.StageBreaker, func(req *http.Request, next rebound.Next) rebound.Attempt {
				if next.Number() > 1 {
					return next.Refuse(req, assert.AnError, 0)
				}
				return next.Send(req)
			})), srv.URL)

			r.is(t, 503, 2, rebound.ReasonRefused)
			sameBytes(t, page, r.body)
		}
	})
}

func TestAHostIsANameAndAPort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		circuits := guardtest.Must(breaker.New(breaker.Config{Window: 1, OpenFor: time.Hour}))
		r := guardtest.New(t, rebound.WithGuard(circuits))
		r.Script("a", guardtest.Reply{Status: 503}, guardtest.Reply{})
		r.Get("https://a/")

		r.Get("https://A:443/").Refusal(t, breaker.ErrOpen)
		assert.Equal(t, 200, r.Get("http://a/").Status)

		budget := rebound.NewBudget(rebound.BudgetConfig{PerSecond: 1e-9})
		for _, url := range []string{"https://h", "https://H:443"} {
			get(t, clientOn(statuses(503), rebound.WithBudget(budget)), url)
		}
		assert.Len(t, budget.Hosts(), 1)
	})
}
