// Package testbroker gives tests a store of their own on the shared RabbitMQ broker,
// and a way to look behind it.
package testbroker

import (
	"crypto/rand"
	"fmt"
	"net/url"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/testenv"
)

// NewStore returns the URL and the name of a store that does not exist yet, on the
// broker that all tests share. The store is deleted when the test ends.
func NewStore(tb testing.TB) (storeURL, name string) {
	tb.Helper()
	u, err := url.Parse(testenv.SharedBroker(tb))
	require.NoError(tb, err)
	name = "test-" + rand.Text()
	query := u.Query()
	query.Set("queue", name)
	u.RawQuery = query.Encode()
	ch := Channel(tb, u.String())
	tb.Cleanup(func() {
		for _, q := range queues(name) {
			_, err := ch.QueueDelete(q, false, false, false)
			require.NoError(tb, err)
		}
		for _, exchange := range []string{name, name + ".v1", name + ".waited"} {
			require.NoError(tb, ch.ExchangeDelete(exchange, false, false))
		}
	})
	return u.String(), name
}

func queues(name string) []string {
	var names []string
	for ms := 250; ms <= 4_096_000; ms *= 4 {
		names = append(names, fmt.Sprintf("%s.wait.%dms", name, ms))
	}
	for lane := range 8 {
		names = append(names, fmt.Sprintf("%s.ready.%d", name, lane), fmt.Sprintf("%s.slow.%d", name, lane))
	}
	return append(names, name+".dead", name+".running", name+".recovering")
}

// Channel returns a channel of the test's own, for looking behind a store.
func Channel(tb testing.TB, brokerURL string) *amqp.Channel {
	tb.Helper()
	conn, err := amqp.Dial(brokerURL)
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	require.NoError(tb, err)
	return ch
}
