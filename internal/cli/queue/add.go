package queue

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/cli/request"
	"github.com/rebound/rebound/queue"
)

const addHelp = `Store a request, and print its id once it is on disk. Nothing is sent until
"rebound queue work" runs.

A crash can repeat a delivery, so a POST or PATCH needs an Idempotency-Key header,
--idempotency-key or --allow-method.

With --from, each line is a JSON object, and gets one id, in order:

  url      is required
  method   is GET by default, or POST with a body
  headers  is an object, in which a value is a string or an array of strings
  body     is a string that is sent as it is, or other JSON that is sent as
           application/json

Blank lines are skipped. A line may have 64 MiB, and its body 8 MiB. At the first
bad line it names that line and exits with 2: every line before it is stored, and
none after it. If it is killed or the store fails, up to 500 lines after the last
id may be stored as well.`

func (c *command) addCommand() *cobra.Command {
	var described request.Flags
	var from string
	requestFlags := pflag.NewFlagSet("", pflag.ContinueOnError)
	requestFlags.SortFlags = false
	described.Register(requestFlags)
	cmd := &cobra.Command{
		Use:   "add {URL | --from FILE}",
		Short: "Store requests, and print their ids",
		Long:  addHelp,
		Args: func(cmd *cobra.Command, args []string) (err error) {
			if from == "" {
				return cobra.ExactArgs(1)(cmd, args)
			}
			if len(args) > 0 {
				return errors.New("give a URL or --from, not both")
			}
			requestFlags.VisitAll(func(f *pflag.Flag) {
				if f.Changed {
					err = fmt.Errorf("--%s does not go with --from, where each line describes its own request", f.Name)
				}
			})
			return err
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := rebound.Override(cmd.Context(), c.policy.Overrides...)
			if from != "" {
				return c.addFrom(ctx, cmd, from)
			}
			req, err := described.Build(ctx, args[0], cmd.InOrStdin())
			if err != nil {
				return err
			}
			return c.addOne(ctx, cmd, req)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Func("from", "store a request for each line of JSON in this `file`; - is stdin", cli.SetPath(&from))
	flags.AddFlagSet(requestFlags)
	c.policy.RegisterForEnqueue(flags)
	return cmd
}

func (c *command) addOne(ctx context.Context, cmd *cobra.Command, req *http.Request) error {
	return c.use(ctx, true, func(q *queue.Queue) error {
		id, err := cli.Await(ctx, func() (string, error) { return q.Enqueue(req) })
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), id)
		}
		return inTermsOfFlags(err, req)
	})
}

// inTermsOfFlags replaces the library's advice for a request that is not safe to repeat.
func inTermsOfFlags(err error, req *http.Request) error {
	if !errors.Is(err, queue.ErrUnsafe) {
		return err
	}
	return exit.Errorf(exit.Usage, "%w\ngive it an Idempotency-Key header or --idempotency-key, "+
		"or accept repeats with --allow-method %s", queue.ErrUnsafe, req.Method)
}
