package queue

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/daemon"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/queue"
)

func (c *command) workCommand() *cobra.Command {
	var untilEmpty, quiet bool
	var admin string
	cmd := &cobra.Command{
		Use:   "work",
		Short: "Deliver the stored requests",
		Long: `Deliver the stored requests until SIGINT or SIGTERM, and log each outcome to
stderr. Any number of workers may share a store.

Each delivery is one attempt, under the statuses, timeouts and guards of --config.
The schedule is the queue's own: --backoff and --max-deliveries set it, and the
file's backoff and max_attempts do not.

SIGHUP reloads the file; if the new one is bad, the old one stays in force.`,
		Args: cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			// Whoever writes 0 means no limit, and the queue would take it for its default.
			for name, positive := range map[string]bool{
				"max-deliveries": c.cfg.MaxDeliveries > 0, "timeout": c.cfg.Timeout > 0,
				"concurrency": c.cfg.Concurrency > 0, "per-host": c.cfg.PerHost > 0,
			} {
				if cmd.Flags().Changed(name) && !positive {
					return exit.Errorf(exit.Usage, "--%s must be more than 0", name)
				}
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			hangups, stop := daemon.Hangups()
			defer stop()
			level := slog.LevelInfo
			if quiet {
				level = slog.LevelWarn
			}
			log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
			var delivered, dead atomic.Int64
			c.cfg.Logger, c.policy.NeedsSecrets = log, true
			c.cfg.OnResult = func(ctx context.Context, r queue.Result) {
				switch r.State {
				case queue.Delivered:
					delivered.Add(1)
					log.InfoContext(ctx, "delivered", resultAttrs(r)...)
				case queue.Dead:
					dead.Add(1)
					log.WarnContext(ctx, "dead letter", resultAttrs(r)...)
				default:
					log.InfoContext(ctx, "will retry", append(resultAttrs(r), "wait", time.Until(r.Due).Round(time.Millisecond))...)
				}
			}
			return c.use(cmd.Context(), true, func(q *queue.Queue) error {
				work := q.Work
				if untilEmpty {
					work = q.Drain
				}
				if admin != "" {
					stop, err := serveAdmin(cmd.Context(), admin, q, log)
					if err != nil {
						return err
					}
					defer stop()
				}
				log.Info("started")
				err := c.runReloading(q, hangups, log, func() error { return work(cmd.Context()) })
				log.Info("stopped", "delivered", delivered.Load(), "dead", dead.Load())
				switch {
				case !errors.Is(err, context.Canceled):
					return err
				case untilEmpty:
					return exit.Errorf(exit.Interrupted, "stopped before the queue was empty")
				}
				return nil
			})
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&untilEmpty, "until-empty", false, "stop once nothing is pending, now or later")
	flags.Func("config", "take settings from this YAML `file`", cli.SetPath(&c.policy.File))
	flags.Func("backoff", "waits that double, with jitter: `first[,longest]` (default 1s,4h)", c.setBackoff)
	flags.IntVar(&c.cfg.MaxDeliveries, "max-deliveries", 0, "make a dead letter after `n` failed deliveries (default 33)")
	flags.Func("timeout", "the most `time` for one delivery (default 60)", func(text string) (err error) {
		c.cfg.Timeout, err = cli.ParseSeconds(text)
		return err
	})
	flags.IntVar(&c.cfg.Concurrency, "concurrency", 0, "make at most `n` deliveries at once, those that hang included (default 2048, or half of ulimit -Hn if that is less)")
	flags.IntVar(&c.cfg.PerHost, "per-host", 0, "make at most `n` to one host (default 32, or half of --concurrency if that is given)")
	flags.StringVar(&admin, "admin", "", "an `address` for /healthz and /metrics; a port alone is on loopback (default none)")
	flags.BoolVarP(&quiet, "quiet", "q", false, "log only dead letters and trouble with the store")
	return cmd
}

// runReloading runs work, and meanwhile reloads the file at each hangup.
func (c *command) runReloading(q *queue.Queue, hangups <-chan os.Signal, log *slog.Logger, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	for {
		select {
		case err := <-done:
			return err
		case <-hangups:
			c.reload(q, log)
		}
	}
}

func (c *command) reload(q *queue.Queue, log *slog.Logger) {
	if c.policy.File == "" {
		log.Warn("nothing to reload, since there is no --config")
		return
	}
	old := c.cfg.Transport
	err := c.loadTransport()
	if err == nil {
		q.SetTransport(c.cfg.Transport)
		old.CloseIdleConnections()
	}
	daemon.LogReload(log, c.policy.File, err)
}

func (c *command) setBackoff(text string) (err error) {
	c.cfg.Backoff, err = cli.ParseBackoff(text, 4*time.Hour, 0.2)
	return err
}

func resultAttrs(r queue.Result) []any {
	attrs := []any{"id", r.ID, "method", r.Method, "url", r.URL, "deliveries", r.Deliveries}
	if r.Status != 0 {
		attrs = append(attrs, "status", r.Status)
	}
	if r.Error != "" {
		attrs = append(attrs, "error", r.Error)
	}
	return attrs
}
