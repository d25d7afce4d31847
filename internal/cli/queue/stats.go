package queue

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/rebound/rebound/internal/redact"
	"github.com/rebound/rebound/queue"
)

// otherHosts stands for the hosts that are not named.
const otherHosts = "(other)"

type hostRow struct {
	Host string `json:"host"`
	queue.HostStats
}

// rowsOf returns a row for each host, with the most requests first.
func rowsOf(stats queue.Stats) []hostRow {
	rows := make([]hostRow, 0, len(stats))
	for host, counts := range stats {
		rows = append(rows, hostRow{cmp.Or(redact.Printable(host), otherHosts), counts})
	}
	slices.SortFunc(rows, func(a, b hostRow) int {
		return cmp.Or(cmp.Compare(b.Pending+b.Dead, a.Pending+a.Dead), cmp.Compare(a.Host, b.Host))
	})
	return rows
}

func ageOf(h queue.HostStats) time.Duration { return max(time.Since(h.Oldest), 0) }

func (c *command) statsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "stats",
		Short: "Count the pending requests and the dead letters of each host",
		Long: `Count the pending requests and the dead letters of each host, and show the age of
its oldest pending request. An item of --json has host, pending and dead, and
the time oldest if a request is pending.

On RabbitMQ it reads 20,000 requests at most, and counts the rest as (other).`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return c.use(cmd.Context(), false, func(q *queue.Queue) error {
				stats, err := q.Stats(cmd.Context())
				if err != nil {
					return err
				}
				if looksLikeURL.MatchString(c.location()) {
					defer fmt.Fprintln(cmd.ErrOrStderr(), "rebound: the broker hides the requests that running workers hold; 'work --admin' counts a worker's own")
				}
				if asJSON {
					return json.NewEncoder(cmd.OutOrStdout()).Encode(rowsOf(stats))
				}
				return writeStatsTable(cmd.OutOrStdout(), rowsOf(stats))
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "write a JSON array")
	return cmd
}

func writeStatsTable(w io.Writer, rows []hostRow) error {
	total := hostRow{Host: "(total)"}
	for _, row := range rows {
		total.HostStats = total.Plus(row.HostStats)
	}
	out := bufio.NewWriter(w)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "HOST\tPENDING\tDEAD\tOLDEST")
	for _, row := range append(rows, total) {
		age := "-"
		if !row.Oldest.IsZero() {
			age = ageOf(row.HostStats).Round(time.Second).String()
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\n", row.Host, row.Pending, row.Dead, age)
	}
	return cmp.Or(table.Flush(), out.Flush())
}
