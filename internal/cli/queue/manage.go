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
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rebound/rebound/internal/redact"
	"github.com/rebound/rebound/queue"
)

// stateFlags adds a flag for each state, which narrows f to it.
func stateFlags(cmd *cobra.Command, f *queue.Filter, states ...queue.State) {
	var names []string
	for _, state := range states {
		names = append(names, string(state))
		cmd.Flags().BoolFunc(string(state), "the requests that are "+string(state), func(text string) error {
			on, err := strconv.ParseBool(text)
			if on {
				f.State = state
			}
			return err
		})
	}
	cmd.MarkFlagsMutuallyExclusive(names...)
}

func (c *command) listCommand() *cobra.Command {
	var filter queue.Filter
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list [ID...]",
		Short: "Show the pending requests and the dead letters",
		Long:  "Show the pending requests and the dead letters, without their headers, bodies,\ncredentials or query strings.",
		RunE: func(cmd *cobra.Command, ids []string) error {
			filter.IDs = ids
			write := writeItemTable
			if asJSON {
				write = writeItemsAsJSON
			}
			return c.use(cmd.Context(), false, func(q *queue.Queue) error {
				out := bufio.NewWriter(cmd.OutOrStdout())
				return cmp.Or(write(out, q.List(cmd.Context(), filter)), out.Flush())
			})
		},
	}
	stateFlags(cmd, &filter, queue.Pending, queue.Dead)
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
	cmd := &cobra.Command{Use: "retry {ID... | --dead}", Short: "Give dead letters a new start, and print their ids"}
	return c.editCommand(cmd, (*queue.Queue).Retry, "dead letter", queue.Dead)
}

func (c *command) dropCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "drop {ID... | --dead | --pending}", Short: "Delete requests for good, and print their ids"}
	return c.editCommand(cmd, (*queue.Queue).Drop, "request", queue.Pending, queue.Dead)
}

type queueEdit func(*queue.Queue, context.Context, queue.Filter) ([]string, error)

// editCommand makes cmd apply edit to the requests that its arguments pick.
func (c *command) editCommand(cmd *cobra.Command, edit queueEdit, noun string, states ...queue.State) *cobra.Command {
	var filter queue.Filter
	stateFlags(cmd, &filter, states...)
	cmd.Args = func(_ *cobra.Command, ids []string) error {
		if len(ids) == 0 && filter.State == "" {
			return errors.New("give ids, or --dead for every dead letter")
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		filter.IDs = ids
		return c.use(cmd.Context(), false, func(q *queue.Queue) error {
			edited, err := edit(q, cmd.Context(), filter)
			found := map[string]bool{}
			for _, id := range edited {
				found[id] = true
				fmt.Fprintln(cmd.OutOrStdout(), redact.Printable(id))
			}
			var missing []error
			for _, id := range ids {
				if !found[id] {
					missing = append(missing, fmt.Errorf("found no %s with the id %q", noun, id))
				}
			}
			return cmp.Or(err, errors.Join(missing...))
		})
	}
	return cmd
}
