package queue

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/queue"
	"github.com/rebound/rebound/reboundtest"
)

func TestMain(m *testing.M) { clitest.Main(m, NewCommand) }

func newStorePath(t *testing.T) string { return filepath.Join(t.TempDir(), "queue.db") }

// runQueue runs a subcommand that must succeed.
func runQueue(t *testing.T, store string, args ...string) clitest.Result {
	t.Helper()
	got := clitest.Run(t, append([]string{"queue", "--store", store}, args...)...)
	require.Zero(t, got.Code, got.Stderr)
	return got
}

func listQueue(t *testing.T, store string, args ...string) (items []queue.Item) {
	t.Helper()
	got := runQueue(t, store, append([]string{"list", "--json"}, args...)...)
	require.NoError(t, json.Unmarshal([]byte(got.Stdout), &items))
	return items
}

func TestQueueTakesARequestFromAddToDeadLetterToDelivery(t *testing.T) {
	t.Parallel()
	for name, newStore := range map[string]func(*testing.T) string{
		"sqlite":   newStorePath,
		"rabbitmq": func(t *testing.T) string { return testenv.StartBroker(t).URL },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := newStore(t)
			server := reboundtest.NewServer(reboundtest.Step{Status: 409}, reboundtest.Step{Status: 409}, reboundtest.Step{})
			defer server.Close()
			add := func() string {
				return strings.TrimSpace(runQueue(t, store, "add", "--idempotency-key", "--json", `"SECRET"`,
					"-u", "me:SECRET", "-H", "Token: SECRET", server.URL+"/hook?token=SECRET").Stdout)
			}
			kept, dropped := add(), add()
			assert.Equal(t, dropped+"\n", runQueue(t, store, "drop", dropped).Stdout)
			assert.Empty(t, server.Requests())

			config := clitest.TempFile(t, "rebound.yaml", "defaults: {status_codes: [409]}")
			log := runQueue(t, store, "work", "--until-empty", "--config", config, "--backoff", "1ms", "--max-deliveries", "2").Stderr
			assert.Contains(t, log, `msg="dead letter" id=`+kept)
			table := runQueue(t, store, "list").Stdout
			assert.Regexp(t, kept+` +dead +2 +- +POST `+server.URL+`/hook \(409\)`, table)
			assert.NotContains(t, log+table+runQueue(t, store, "list", "--json").Stdout, "SECRET")
			assert.Empty(t, listQueue(t, store, "--pending"))
			letters := listQueue(t, store, "--dead")
			require.Len(t, letters, 1)

			assert.Equal(t, kept+"\n", runQueue(t, store, "retry", "--dead").Stdout)
			assert.Contains(t, runQueue(t, store, "work", "--until-empty").Stderr, "delivered=1 dead=0")
			assert.Empty(t, listQueue(t, store))
			require.Len(t, server.Requests(), 3)
			for _, got := range server.Requests() {
				assert.Equal(t, letters[0].Key, got.Header.Get("Idempotency-Key"))
				assert.Equal(t, "SECRET", got.Header.Get("Token"))
				assert.Equal(t, `"SECRET"`, string(got.Body))
			}
		})
	}
}

func TestQueueNamesWhatIsWrong(t *testing.T) {
	store, missing, notes := newStorePath(t), newStorePath(t), clitest.TempFile(t, "notes.txt", "my notes")
	target := "http://" + testenv.FreeAddr(t)
	pending := strings.TrimSpace(runQueue(t, store, "add", "--allow-method", "POST", "-d", "x", target).Stdout)
	t.Setenv(storeVariable, "")
	for _, c := range []struct {
		code  int
		says  string
		store string
		args  []string
	}{
		{exit.Usage, "--idempotency-key, or accept repeats with --allow-method POST", store, []string{"add", "-d", "x", target}},
		{exit.Usage, "name the store", "", []string{"list"}},
		{exit.Usage, "unknown command", store, []string{"lost"}},
		{exit.Usage, "give ids", store, []string{"drop"}},
		{exit.Usage, "give ids", store, []string{"drop", "--pending=false"}},
		{exit.Usage, "none of the others", store, []string{"drop", "--pending", "--dead"}},
		{exit.Usage, "Concurrency is 10001", store, []string{"work", "--concurrency", "10001"}},
		{exit.Usage, "--concurrency must be more than 0", store, []string{"work", "--concurrency", "0"}},
		{exit.Usage, "--max-deliveries must be more than 0", store, []string{"work", "--max-deliveries", "0"}},
		{exit.Usage, "--timeout must be more than 0", store, []string{"work", "--timeout", "0"}},
		{exit.Usage, "shorter than the first", store, []string{"work", "--backoff", "2,1"}},
		{exit.Usage, "notes.txt", store, []string{"work", "--config", notes}},
		{exit.Failure, "found no request with the id", store, []string{"retry", "--dead", pending}},
		{exit.Failure, "found no request with the id", store, []string{"retry", "none"}},
		{exit.Usage, "want a host", store, []string{"drop", "--pending", "--host", ""}},
		{exit.Usage, "want a host", store, []string{"drop", "--host", "--dead"}},
		{exit.Usage, "want a host", store, []string{"drop", "--host", target}},
		{exit.Usage, "want a host", store, []string{"drop", "--host", "*"}},
		{exit.Usage, "want HTTP statuses", store, []string{"drop", "--pending", "--status", " , "}},
		{exit.Usage, "--dead or --pending", store, []string{"drop", "--status", "dead"}},
		{exit.Usage, "with no value", store, []string{"drop", "--pending=false", "--status", "none"}},
		{exit.Usage, "not both", store, []string{"add", "--from", notes, target}},
		{exit.Usage, "--header does not go with --from", store, []string{"add", "--from", notes, "-H", "A: b"}},
		{exit.Read, "no such file", missing, []string{"add", "--from", missing}},
		{exit.Usage, "--per-host must be more than 0", store, []string{"work", "--per-host", "0"}},
		{exit.Usage, "--admin wants a port", store, []string{"work", "--admin", "a.b"}},
		{exit.Failure, "no store", missing, []string{"stats"}},
		{exit.Failure, "found no request with the id", store, []string{"drop", ""}},
		{exit.Failure, "over 8 MiB", store, []string{"add", "-T", clitest.TempFile(t, "big", strings.Repeat("x", queue.MaxBody+1)), target}},
		{exit.Failure, "no store", missing, []string{"list"}},
		{exit.Failure, "not an SQLite file", notes, []string{"add", target}},
		{exit.Failure, "connection refused", "amqp://me:SECRET@" + testenv.FreeAddr(t), []string{"add", target}},
		{exit.Failure, "must look like amqp://", "ampq://me:SECRET@broker.test", []string{"list"}},
		{exit.Failure, "must look like amqp://", "amqp:me:SECRET@broker.test", []string{"list"}},
		{exit.Failure, "must look like amqp://", "me:SECRET@broker.test:5672", []string{"list"}},
	} {
		got := clitest.Run(t, append([]string{"queue", "--store", c.store}, c.args...)...)
		assert.Equal(t, c.code, got.Code, c.says)
		assert.Contains(t, got.Stderr, c.says)
		assert.NotContains(t, got.Stderr, "SECRET")
		assert.Empty(t, got.Stdout)
	}
	assert.NoFileExists(t, missing)
	text, _ := os.ReadFile(notes)
	assert.Equal(t, "my notes", string(text))

	t.Setenv(storeVariable, store)
	assert.Len(t, listQueue(t, ""), 1)
}

func TestQueueWorkRunsUntilItIsSignalled(t *testing.T) {
	t.Parallel()
	store := newStorePath(t)
	server := reboundtest.NewServer(reboundtest.Step{Status: 503})
	defer server.Close()
	for code, args := range map[int][]string{0: nil, exit.Interrupted: {"--until-empty"}} {
		before := len(server.Requests())
		runQueue(t, store, "add", server.URL)
		ctx, signal := context.WithCancel(t.Context())
		go func() {
			defer signal()
			assert.Eventually(t, func() bool { return len(server.Requests()) > before }, clitest.Patience, 10*time.Millisecond)
		}()
		got := clitest.RunWith(ctx, nil, append([]string{"queue", "work", "--store", store, "--backoff", "1h"}, args...)...)
		assert.Equal(t, code, got.Code)
		assert.Contains(t, got.Stderr, `msg="will retry"`)
	}
	assert.Len(t, listQueue(t, store, "--pending"), 2)
}
