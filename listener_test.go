package rebound_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
)

func TestListenersHearOfABodyThatBreaksAndCannotBeResumed(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		srv := p.serve(t, step{Body: "whole"}, step{Body: "all of it", Header: header("Content-Type", "text/event-stream"), CutAfter: 3})
		var heard []string
		onAttempt := rebound.WithListener(rebound.Listener{OnAttempt: func(_ context.Context, a rebound.Attempt) {
			assert.Equal(t, a.Err != nil, a.Resume)
			heard = append(heard, a.Cause())
		}})
		onGiveUp := rebound.WithListener(rebound.Listener{OnGiveUp: func(_ context.Context, r rebound.Record) {
			heard = append(heard, string(r.Reason))
		}})

		get(t, clientOf(srv, onAttempt, onGiveUp), srv.URL).is(t, 200, 1, rebound.ReasonAnswered)
		got := get(t, clientOf(srv, onAttempt, onGiveUp), srv.URL)
		require.Error(t, got.readErr)
		assert.Equal(t, "all", got.body)
		assert.Equal(t, []string{"200", "200", "connection", "permanent"}, heard)

		heard = nil
		get(t, clientOf(srv, onGiveUp), srv.URL)
		assert.Equal(t, []string{"permanent"}, heard, "after a first attempt that was sent as it came")
	})
}
