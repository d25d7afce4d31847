package rabbitmq_test

import (
	"context"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/queue"
	"github.com/rebound/rebound/queue/internal/testbroker"
	"github.com/rebound/rebound/queue/queuetest"
	"github.com/rebound/rebound/queue/rabbitmq"
)

const patience = time.Minute

func TestMain(m *testing.M) {
	testenv.AnnounceSkippedBroker()
	goleak.VerifyTestMain(m)
}

func open(t *testing.T, url string) *rabbitmq.Store {
	t.Helper()
	store, err := rabbitmq.Open(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

func entry(id string, wait time.Duration) queue.Entry {
	return queue.Entry{ID: id, Host: "a.test", Request: []byte(id), Progress: queue.Progress{State: queue.Pending, Due: time.Now().Add(wait)}}
}

const laneOfEntry = ".ready.1"

func ids(t *testing.T, store queue.Store) (ids []string) {
	t.Helper()
	for e, err := range store.Entries(t.Context(), queue.Filter{}) {
		require.NoError(t, err)
		ids = append(ids, e.ID)
	}
	return ids
}

func TestConformance(t *testing.T) {
	queuetest.Run(t, func(t *testing.T) func() queue.Store {
		url, _ := testbroker.NewStore(t)
		return func() queue.Store { return open(t, url) }
	})
}

func TestNoErrorHoldsThePassword(t *testing.T) {
	closed := testenv.FreeAddr(t)
	for _, url := range []string{
		"amqp://user:SECRET@" + closed,
		"amqp://user:SECRET@" + closed + "/?queue=a.b",
		"amqp://user:SECRET@" + closed + "/?heartbeat=x",
		"amqp://user:SECRET@" + closed + "/?dead_letter_timeout=SECRET",
		"amqp://user:SEC RET@" + closed,
		"amqp://user:SECRET%zz@" + closed,
		"amqp://user:SECRET/x@" + closed,
		"amqp://127.0.0.1:0/SECRET@" + closed,
		"amqp://127.0.0.1:0#SECRET@" + closed,
		"amqp://user:x@127.0.0.1:0?SECRET@" + closed,
		"amqp:user:SECRET@" + closed,
		"http://user:SECRET@" + closed,
	} {
		_, err := rabbitmq.Open(t.Context(), url)
		require.Error(t, err, url)
		assert.NotContains(t, err.Error(), "SEC", url)
		assert.NotContains(t, err.Error(), ":0", url)
	}
}

func TestAWrongPasswordIsReportedWithoutIt(t *testing.T) {
	t.Parallel()
	url, _ := testbroker.NewStore(t)
	_, err := rabbitmq.Open(t.Context(), strings.Replace(url, "@", "SECRET@", 1))
	require.ErrorContains(t, err, "password not allowed")
	assert.NotContains(t, err.Error(), "SECRET")
}

func TestOpenHeedsItsContextWhenTheBrokerIsSilent(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { assert.NoError(t, silent.Close()) }()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = rabbitmq.Open(ctx, "amqp://"+silent.Addr().String())
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestAnotherVersionIsRefusedAndLeftUntouched(t *testing.T) {
	t.Parallel()
	url, name := testbroker.NewStore(t)
	ch := testbroker.Channel(t, url)
	require.NoError(t, ch.ExchangeDeclare(name, "headers", true, false, false, false, amqp.Table{"alternate-exchange": name + ".v2"}))

	_, err := rabbitmq.Open(t.Context(), url)
	assert.ErrorIs(t, err, queue.ErrFormat)
	assert.ErrorContains(t, err, "reads version 1")
	_, err = ch.QueueDeclarePassive(name+".dead", true, false, false, false, nil)
	assert.ErrorContains(t, err, "NOT_FOUND")
}

func TestAMessageThatCannotBeRoutedIsAFailureAndTheQueueIsMadeAgain(t *testing.T) {
	t.Parallel()
	url, name := testbroker.NewStore(t)
	store := open(t, url)
	_, err := testbroker.Channel(t, url).QueueDelete(name+laneOfEntry, false, false, false)
	require.NoError(t, err)

	assert.ErrorContains(t, store.Add(t.Context(), entry("lost", 0)), "deleted")
	require.NoError(t, store.Add(t.Context(), entry("kept", 0)))
	assert.Equal(t, []string{"kept"}, ids(t, store))
}

func TestAStrayMessageBecomesADeadLetterThatCanBeDropped(t *testing.T) {
	t.Parallel()
	url, name := testbroker.NewStore(t)
	store := open(t, url)
	stray := amqp.Publishing{Body: []byte("hello"), Headers: amqp.Table{"due": "soon"}}
	require.NoError(t, testbroker.Channel(t, url).Publish("", name+".ready.0", false, false, stray))
	q, err := queue.New(store, queue.Config{})
	require.NoError(t, err)
	require.NoError(t, q.Drain(t.Context()))

	dropped, err := q.Drop(t.Context(), queue.Filter{IDs: ids(t, store), State: queue.Dead})
	require.NoError(t, err)
	assert.Len(t, dropped, 1)
}

func TestAWaitThatWasListedStillEnds(t *testing.T) {
	t.Parallel()
	url, name := testbroker.NewStore(t)
	store, ch := open(t, url), testbroker.Channel(t, url)
	require.NoError(t, store.Add(t.Context(), entry("a", 4*time.Second)))
	assert.Contains(t, ids(t, store), "a")
	assert.Eventually(t, func() bool {
		q, err := ch.QueueDeclarePassive(name+laneOfEntry, true, false, false, false, nil)
		return err == nil && q.Messages == 1
	}, patience, 50*time.Millisecond)
}

// One broker serves all of these, since it takes seconds to start.
func TestABrokerInTroubleFailsAddAndLosesNothing(t *testing.T) {
	t.Parallel()
	broker := testenv.StartBroker(t)
	store := open(t, broker.URL)
	add := func(id string) error { return store.Add(t.Context(), entry(id, 0)) }
	require.NoError(t, add("first"))

	broker.Control("set_disk_free_limit", "1000000GB")
	require.Eventually(t, func() bool {
		err := add("racing the alarm")
		return err != nil && assert.ErrorContains(t, err, "low on disk")
	}, patience, 50*time.Millisecond)
	assert.ErrorContains(t, add("refused"), "low on disk")
	consumer, err := store.Consume(t.Context(), 1)
	require.NoError(t, err)
	var claims []queue.Claim
	require.Eventually(t, func() bool {
		claims, _ = consumer.Claim(t.Context(), func(string) bool { return true })
		return len(claims) > 0
	}, patience, 10*time.Millisecond)
	settled := make(chan error)
	go func() { settled <- claims[0].Settle(t.Context(), queue.Progress{State: queue.Dead}) }()
	broker.Control("set_disk_free_limit", "1MB")
	assert.NoError(t, <-settled, "a worker waits for the alarm to end")
	consumer.Close()
	require.Eventually(t, func() bool { return add("after the alarm") == nil }, patience, 50*time.Millisecond)

	broker.Control("set_policy", "full", "ready", `{"max-length": 1}`)
	require.Eventually(t, func() bool {
		err := add("racing the policy")
		return err != nil && assert.ErrorContains(t, err, "refused the message")
	}, patience, 50*time.Millisecond)
	broker.Control("clear_policy", "full")

	require.NoError(t, store.Add(t.Context(), entry("waiting", time.Hour)))
	broker.Kill()
	assert.Error(t, add("refused"))
	broker.Restart()
	require.NoError(t, add("after the restart"))

	stored := ids(t, store)
	assert.Subset(t, stored, []string{"first", "after the alarm", "waiting", "after the restart"})
	assert.NotContains(t, stored, "refused")
}

func TestAConsumerThatClosesWhileItMovesMessagesLeavesOneCopyOfEach(t *testing.T) {
	t.Parallel()
	const n = 1000
	url, _ := testbroker.NewStore(t)
	store := open(t, url)
	var adding sync.WaitGroup
	for i := range n {
		adding.Go(func() { assert.NoError(t, store.Add(t.Context(), entry(strconv.Itoa(i), 0))) })
	}
	adding.Wait()

	consumer, err := store.Consume(t.Context(), 64)
	require.NoError(t, err)
	time.Sleep(1500 * time.Millisecond) // a host that is kept waiting so long is moved to a slow lane
	_, err = consumer.Claim(t.Context(), func(string) bool { return false })
	require.NoError(t, err)
	consumer.Close()
	copies := len(ids(t, store))
	assert.Equal(t, n, copies)
}
