// Package queue is "rebound queue", which stores, delivers and manages requests
// with the library's package of the same name.
package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/cli/policy"
	"github.com/rebound/rebound/queue"
	"github.com/rebound/rebound/queue/rabbitmq"
	"github.com/rebound/rebound/queue/sqlite"
)

const storeVariable = "REBOUND_STORE"

// looksLikeURL also catches one whose scheme is mistyped or missing. Its password
// must not become the name of a file, in which no worker would look.
var looksLikeURL = regexp.MustCompile(`(?i)^\s*(amqps?:|[a-z+]{2,}:/|[^/\\:]{2,}:.*@)`)

// command holds what the subcommands of "rebound queue" share.
type command struct {
	store  string
	policy policy.Flags
	cfg    queue.Config
	pool   *http.Transport
}

// NewCommand returns "rebound queue".
func NewCommand() *cobra.Command {
	var c command
	cmd := &cobra.Command{
		Use:   "queue",
		Short: "Store requests, and deliver them until they arrive",
		Long: `Store requests in an SQLite file or on a RabbitMQ broker, and deliver them even
if the server is down for hours or a worker is killed.`,
		Example: `  rebound queue add --store hooks.db --idempotency-key --json '{"id":7}' https://example.com/hook
  rebound queue work --store hooks.db --until-empty
  rebound queue stats --store hooks.db
  rebound queue list --store hooks.db --dead`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.PersistentFlags().StringVar(&c.store, "store", "", "an SQLite `file`, or an amqp:// or amqps:// URL (default $"+storeVariable+")")
	cmd.AddCommand(c.addCommand(), c.workCommand(), c.statsCommand(), c.listCommand(), c.retryCommand(), c.dropCommand())
	return cmd
}

// use runs work on the queue that the flags describe. Unless create is set, a
// file that is missing is an error: it is more likely a typo than an empty queue.
func (c *command) use(ctx context.Context, create bool, work func(*queue.Queue) error) error {
	c.pool = rebound.NewPool()
	if err := c.loadTransport(); err != nil {
		return err
	}
	defer func() { c.cfg.Transport.CloseIdleConnections() }()

	store, err := openStore(ctx, c.location(), create)
	if err != nil {
		return err
	}
	q, err := queue.New(store, c.cfg)
	if err != nil {
		err = exit.Wrap(exit.Usage, err)
	} else {
		err = work(q)
	}
	return errors.Join(err, store.Close())
}

// loadTransport makes c.cfg.Transport from the file as it is now, or leaves it as it was.
func (c *command) loadTransport() error {
	options, err := c.policy.TransportOptions()
	if err == nil {
		c.cfg.Transport = rebound.NewTransport(c.pool, options...)
	}
	return err
}

func (c *command) location() string { return cmp.Or(c.store, os.Getenv(storeVariable)) }

type closableStore interface {
	queue.Store
	io.Closer
}

func openStore(ctx context.Context, location string, create bool) (closableStore, error) {
	switch {
	case location == "":
		return nil, exit.Errorf(exit.Usage, "name the store with --store or %s", storeVariable)
	case looksLikeURL.MatchString(location):
		return rabbitmq.Open(ctx, strings.TrimSpace(location))
	case !create:
		if _, err := os.Stat(location); err != nil {
			return nil, fmt.Errorf("no store: %w", err)
		}
	}
	return sqlite.Open(ctx, location)
}
