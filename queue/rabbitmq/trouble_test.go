package rabbitmq_test

import (
	"context"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/queue"
	"github.com/rebound/rebound/queue/internal/testbroker"
	"github.com/rebound/rebound/queue/rabbitmq"
)

// drain returns the ids of the entries that it met.
func drain(t *testing.T, store queue.Store) (met []string) {
	t.Helper()
	q, err := queue.New(store, queue.Config{Concurrency: 1, OnResult: func(_ context.Context, r queue.Result) { met = append(met, r.ID) }})
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.NoError(t, q.Drain(ctx))
	return met
}

// One broker serves both, since it takes seconds to start.
func TestABrokerThatLimitsQueuesOrCrashes(t *testing.T) {
	t.Parallel()
	broker := testenv.StartBroker(t)

	t.Run("a limit on queues is no foreign format", func(t *testing.T) {
		broker.Control("set_vhost_limits", `{"max-queues": 10}`)
		_, err := rabbitmq.Open(t.Context(), broker.URL)
		require.ErrorContains(t, err, "limit")
		assert.NotErrorIs(t, err, queue.ErrFormat)

		broker.Control("set_vhost_limits", `{"max-queues": 25}`) // none to spare
		store := open(t, broker.URL)
		require.NoError(t, store.Add(t.Context(), entry("a", time.Second)))
		assert.Equal(t, []string{"a"}, drain(t, store))
		broker.Control("clear_vhost_limits")
	})

	// A broker that starts may expire a message before it has recovered the way to its
	// lane. That is a race, which taking the way away decides.
	t.Run("a request that a crash hides is waited for", func(t *testing.T) {
		address, _, _ := strings.Cut(broker.URL, "?")
		idle := open(t, address+"?queue=idle&dead_letter_timeout=1h")
		require.NoError(t, idle.Add(t.Context(), entry("long ago", time.Second)))
		drain(t, idle)

		store := open(t, broker.URL)
		require.NoError(t, store.Add(t.Context(), entry("waiting", 250*time.Millisecond)))
		broker.Restart()
		ch, lane := testbroker.Channel(t, broker.URL), amqp.Table{"lane": "1"}
		require.NoError(t, ch.QueueUnbind("rebound"+laneOfEntry, "", "rebound", lane))
		require.NoError(t, ch.QueueUnbind("rebound.dead", "", "rebound.v1", nil))
		require.NoError(t, ch.Confirm(false))
		confirm, err := ch.PublishWithDeferredConfirm("", "rebound.wait.1000ms", true, false, amqp.Publishing{MessageId: "hidden", Headers: lane})
		require.NoError(t, err)
		require.True(t, confirm.Wait())
		require.Eventually(t, func() bool {
			q, err := ch.QueueDeclarePassive("rebound.wait.1000ms", true, false, false, false, nil)
			return err == nil && q.Messages == 0
		}, patience, 50*time.Millisecond)

		assert.Subset(t, drain(t, store), []string{"waiting", "hidden"})
		assert.Empty(t, drain(t, idle), "a store that was drained has nothing to wait for")
	})
}

func TestAWaitOutlastsACorrectionOfTheClockThatTimedIt(t *testing.T) {
	t.Parallel()
	const day = 24 * time.Hour
	for name, c := range map[string]struct {
		wait, wrongBy time.Duration
		in            string
	}{
		"overdue, a day fast": {0, day, laneOfEntry},
		"waiting, a day fast": {8 * time.Second, day, ".wait.4000ms"},
		"waiting, a day slow": {8 * time.Second, -day, ".wait.4000ms"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, name := testbroker.NewStore(t)
			store, ch := open(t, url), testbroker.Channel(t, url)
			deliveries, err := ch.Consume(name+c.in, "test", true, false, false, false, nil)
			require.NoError(t, err)
			e := entry("a", c.wait)
			require.NoError(t, store.Add(t.Context(), e))
			d := <-deliveries
			require.NoError(t, ch.Cancel("test", false))
			d.Headers["due"] = e.Due.Add(c.wrongBy).UnixMicro()
			require.NoError(t, ch.Publish("", name+c.in, true, false, amqp.Publishing{MessageId: e.ID, Headers: d.Headers}))

			consumer, err := store.Consume(t.Context(), 1)
			require.NoError(t, err)
			defer consumer.Close()
			require.Eventually(t, func() bool {
				claims, _ := consumer.Claim(t.Context(), func(string) bool { return true })
				return len(claims) > 0
			}, patience, 10*time.Millisecond)
			assert.Greater(t, time.Since(e.Due), -2*time.Second, "the broker tells its time in whole seconds")
		})
	}
}
