package queue

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rebound/rebound/internal/redact"
	"github.com/rebound/rebound/queue"
)

func (c *command) listCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list [ID...]",
		Short: "Show the pending requests and the dead letters",
		Long: "Show the pending requests and the dead letters, without their headers, bodies,\ncredentials or query strings.\n\n" +
			"An item of --json has id, method, url, added, state and deliveries, and where\nthey apply key, due, status and error.",
	}
	picked := newSelection(cmd)
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		picked.IDs = ids
		write := writeItemTable
		if asJSON {
			write = writeItemsAsJSON
		}
		return c.use(cmd.Context(), false, func(q *queue.Queue) error {
			out := bufio.NewWriter(cmd.OutOrStdout())
			if err := cmp.Or(write(out, picked.list(cmd.Context(), q)), out.Flush()); err != nil {
				return err
			}
			return picked.reportMissing(cmd.ErrOrStderr())
		})
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "write a JSON array")
	return cmd
}

// writeItemTable has columns of fixed width, so that it need not hold the rows.
func writeItemTable(w io.Writer, items iter.Seq2[queue.Item, error]) error {
	const row = "%-36s  %-7s  %10v  %-19s  %s\n"
	fmt.Fprintf(w, row, "ID", "STATE", "DELIVERIES", "NEXT", "REQUEST (LAST RESULT)")
	for item, err := range items {
		if err != nil {
			return err
		}
		next, last := "-", item.Error
		if item.State == queue.Pending {
			next = item.Due.Format(time.DateTime)
		}
		if item.Status != 0 {
			last = strings.TrimSpace(fmt.Sprint(item.Status, " ", last))
		}
		request := item.Method + " " + item.URL
		if last != "" {
			request += " (" + last + ")"
		}
		_, err = fmt.Fprintf(w, row, redact.Printable(item.ID), item.State, item.Deliveries, next, redact.Printable(strings.TrimSpace(request)))
		if err != nil {
			return err
		}
	}
	return nil
}

// writeItemsAsJSON leaves the array open after an error, so that no reader takes
// a part of the list for all of it.
func writeItemsAsJSON(w io.Writer, items iter.Seq2[queue.Item, error]) error {
	fmt.Fprint(w, "[")
	separator := ""
	for item, err := range items {
		var text []byte
		if err == nil {
			text, err = json.Marshal(item)
		}
		if err == nil {
			_, err = fmt.Fprintf(w, "%s\n%s", separator, text)
		}
		if err != nil {
			return err
		}
		separator = ","
	}
	fmt.Fprint(w, "\n]\n")
	return nil
}

func (c *command) retryCommand() *cobra.Command {
	return c.editCommand((*queue.Queue).Retry, &cobra.Command{
		Use:   "retry [ID...]",
		Short: "Send requests again now, and print their ids",
		Long: `Make the requests that "list" shows for the same ids and flags due now, and print
their ids. A dead letter gets a new start. A pending request stops waiting, and
keeps its count of deliveries.`,
		Example: "  rebound queue retry --pending --host api.example.com\n  rebound queue retry --dead --status 5xx",
	})
}

func (c *command) dropCommand() *cobra.Command {
	return c.editCommand((*queue.Queue).Drop, &cobra.Command{
		Use:     "drop [ID...]",
		Short:   "Delete requests for good, and print their ids",
		Long:    "Delete the requests that \"list\" shows for the same ids and flags, and print their ids.",
		Example: "  rebound queue drop --dead --host api.example.com --status 410",
	})
}

type queueEdit func(*queue.Queue, context.Context, queue.Filter) ([]string, error)

// editCommand makes cmd apply edit to the requests that its arguments pick.
func (c *command) editCommand(edit queueEdit, cmd *cobra.Command) *cobra.Command {
	picked := newSelection(cmd)
	cmd.Args = func(_ *cobra.Command, ids []string) error {
		if len(ids) == 0 && !picked.hasFlags() {
			return errors.New("give ids, or pick requests with --dead, --pending, --host or --status")
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		picked.IDs = ids
		return c.use(cmd.Context(), false, func(q *queue.Queue) error {
			edited, err := edit(q, cmd.Context(), picked.Filter)
			out := bufio.NewWriter(cmd.OutOrStdout())
			for _, id := range edited {
				picked.found(id)
				fmt.Fprintln(out, redact.Printable(id))
			}
			if err = cmp.Or(err, out.Flush()); err != nil {
				return err
			}
			return picked.reportMissing(cmd.ErrOrStderr())
		})
	}
	return cmd
}
