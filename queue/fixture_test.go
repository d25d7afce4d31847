package queue_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/queue"
	"github.com/rebound/rebound/queue/internal/testbroker"
	"github.com/rebound/rebound/reboundtest"
)

// The files in testdata hold the same three requests in version 1 of each store.
// They stand for users' stores, so they are never made again.

func TestAVersion1FileStillWorks(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata")))
	checkVersion1(t, openFile(t, filepath.Join(dir, "v1.db")))
}

func TestVersion1MessagesStillWork(t *testing.T) {
	url, name := testbroker.NewStore(t)
	store := openBroker(t, url)
	data, err := os.ReadFile("testdata/v1-messages.json")
	require.NoError(t, err)
	var messages []struct {
		Queue, ID string
		Texts     map[string]string
		Numbers   map[string]int64
		Body      []byte
	}
	require.NoError(t, json.Unmarshal(data, &messages))

	ch := testbroker.Channel(t, url)
	require.NoError(t, ch.Confirm(false))
	for _, m := range messages {
		headers := amqp.Table{}
		for header, text := range m.Texts {
			headers[header] = text
		}
		for header, number := range m.Numbers {
			headers[header] = number
		}
		confirm, err := ch.PublishWithDeferredConfirm("", name+"."+m.Queue, true, false,
			amqp.Publishing{MessageId: m.ID, Headers: headers, Body: m.Body})
		require.NoError(t, err)
		require.True(t, confirm.Wait())
	}
	checkVersion1(t, store)
}

func checkVersion1(t *testing.T, store queue.Store) {
	server := reboundtest.NewMemoryServer()
	defer server.Close()
	q := newQueue(t, store, queue.Config{Transport: rebound.NewTransport(server.Transport())})
	var listed []string
	for item, err := range q.List(t.Context(), queue.Filter{}) {
		require.NoError(t, err)
		listed = append(listed, fmt.Sprintln(item.URL, item.State, item.Deliveries, item.Status, item.Added.UTC().Year()))
	}
	assert.ElementsMatch(t, []string{
		"http://fixture.test/gone dead 1 410 2000\n",
		"http://fixture.test/failed pending 1 503 2000\n",
		"http://fixture.test/new pending 0 0 2000\n",
	}, listed)

	_, err := q.Retry(t.Context(), queue.Filter{State: queue.Dead})
	require.NoError(t, err)
	require.NoError(t, q.Drain(t.Context()))
	var want, got []string
	for _, name := range []string{"gone", "failed", "new"} {
		want = append(want, fmt.Sprintf("POST /%[1]s?v=1 key-%[1]s [caf\xe9 two] \x00%[1]s", name))
	}
	for _, r := range server.Requests() {
		got = append(got, fmt.Sprintf("%s %s %s %s %s", r.Method, r.URI, r.Header.Get("Idempotency-Key"), r.Header["Latin"], r.Body))
	}
	assert.ElementsMatch(t, want, got)
}
