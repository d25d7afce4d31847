package queue

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/queue"
)

// A selection is the requests that a command line picks. Its flags refuse every
// value that would pick nothing out, such as that of an unset variable: ignoring
// one would make "drop" delete more than was meant.
type selection struct {
	queue.Filter
	matched bool
	seen    map[string]bool // kept only if ids were given
}

func newSelection(cmd *cobra.Command) *selection {
	s := &selection{seen: map[string]bool{}}
	flags := cmd.Flags()
	for _, state := range []queue.State{queue.Pending, queue.Dead} {
		flags.BoolFunc(string(state), "only the requests that are "+string(state), func(text string) error {
			if on, _ := strconv.ParseBool(text); !on {
				return errors.New("give ids, --dead or --pending, with no value")
			}
			s.State = state
			return nil
		})
	}
	cmd.MarkFlagsMutuallyExclusive(string(queue.Pending), string(queue.Dead))
	flags.Func("host", "only those to these `hosts`, as stats shows them: example.com,example.com:8443", s.addHosts)
	flags.Func("status", "only those whose last try had one of these `statuses`, as in '404,5xx', or none: no answer, or no try yet", s.addStatuses)
	return s
}

func (s *selection) addHosts(text string) error {
	for host := range strings.SplitSeq(text, ",") {
		// A leading dash is the next flag, where the value is missing.
		if host = strings.TrimSpace(host); host == "" || host[0] == '-' || strings.ContainsAny(host, "/*@ ") {
			return errors.New("want a host as stats shows it, such as example.com or example.com:8443")
		}
		s.Hosts = append(s.Hosts, host)
	}
	return nil
}

func (s *selection) addStatuses(text string) error {
	codes, err := rebound.ParseStatusCodes(text)
	switch {
	case strings.EqualFold(strings.TrimSpace(text), "none"):
		codes = []int{0}
	case err != nil || len(codes) == 0:
		return errors.New("want HTTP statuses such as 404,5xx, or the word none; a state is picked with --dead or --pending")
	}
	s.Statuses = append(s.Statuses, codes...)
	return nil
}

func (s *selection) hasFlags() bool { return s.State != "" || len(s.Hosts) > 0 || len(s.Statuses) > 0 }

func (s *selection) found(id string) {
	if s.matched = true; len(s.IDs) > 0 {
		s.seen[id] = true
	}
}

func (s *selection) list(ctx context.Context, q *queue.Queue) iter.Seq2[queue.Item, error] {
	return func(yield func(queue.Item, error) bool) {
		for item, err := range q.List(ctx, s.Filter) {
			if s.found(item.ID); !yield(item, err) {
				return
			}
		}
	}
}

// reportMissing fails for each id that was not found. A host with no requests is no
// failure, but may be misspelt, and so gets a note.
func (s *selection) reportMissing(notes io.Writer) error {
	among := ""
	if s.hasFlags() {
		among = " among those that the flags pick"
	}
	var missing []error
	for _, id := range slices.Compact(slices.Sorted(slices.Values(s.IDs))) {
		if !s.seen[id] {
			missing = append(missing, fmt.Errorf("found no request with the id %q%s", id, among))
		}
	}
	if len(missing) == 0 && !s.matched && len(s.Hosts) > 0 {
		fmt.Fprintln(notes, "rebound: no request matches; 'rebound queue stats' shows the hosts")
	}
	return errors.Join(missing...)
}
