package explain

import (
	"cmp"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/rebound/rebound"
)

// ages stands for any time too long to be worth adding up.
const ages = 100 * 365 * 24 * time.Hour

// waits are the two ends of a back-off's range.
type waits struct{ shortest, longest rebound.Backoff }

// before describes the wait before a retry. There is none before retry 0.
func (w waits) before(retry int) string {
	if retry == 0 {
		return spell(0)
	}
	low, high := spell(w.shortest(retry)), spell(w.longest(retry))
	if low == high {
		return high
	}
	return low + " to " + high
}

func (w waits) String() string {
	first, second, third := w.before(1), w.before(2), w.before(3)
	if first == second && second == third {
		return first + " each time"
	}
	return first + ", " + second + ", " + third + ", ..."
}

func spell(d time.Duration) string {
	if d >= ages {
		return "over 100 years"
	}
	return d.String()
}

// A timeline is the slowest course of a call: each attempt runs into its timeout,
// and each wait is the longest of its range.
type timeline struct {
	plan     rebound.Plan
	deadline time.Duration
	waits    waits
	starts   []time.Duration // of each attempt
}

func newTimeline(plan rebound.Plan, w waits, attempts int, deadline time.Duration) *timeline {
	plan.AttemptTimeout = min(plan.AttemptTimeout, ages)
	t := &timeline{plan: plan, deadline: deadline, waits: w, starts: make([]time.Duration, attempts)}
	// Most back-offs soon reach a cap, and need not be asked for the rest of 10,000 waits.
	wait, last := time.Duration(0), min(w.longest(attempts), ages)
	for retry := 1; retry < attempts; retry++ {
		if wait < last {
			wait = min(w.longest(retry), ages)
		}
		t.starts[retry] = min(t.end(retry-1)+wait, ages)
	}
	return t
}

func (t *timeline) end(attempt int) time.Duration {
	return min(t.starts[attempt]+t.plan.AttemptTimeout, ages)
}

func (t *timeline) write(w io.Writer) {
	const mostShown = 10
	last, bounded := len(t.starts)-1, t.plan.AttemptTimeout > 0
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  ATTEMPT\tWAIT BEFORE\tSTARTS BY\tENDS BY")
	for i, start := range t.starts {
		switch {
		case i == mostShown && i < last:
			fmt.Fprintln(table, "  ...\t...\t...\t...")
		case i < mostShown || i == last:
			starts, ends := spell(start), spell(t.end(i))
			if !bounded {
				ends = "no limit"
			}
			if !bounded && i > 0 {
				starts += " + attempts"
			}
			fmt.Fprintf(table, "  %d\t%v\t%s\t%s\n", i+1, t.waits.before(i), starts, ends)
		}
	}
	_ = table.Flush()

	fmt.Fprintf(w, "\n  Worst case: %s.\n", t.worstCase())
	for _, note := range t.notes() {
		fmt.Fprintf(w, "  %s\n", note)
	}
}

func (t *timeline) worstCase() string {
	last := len(t.starts) - 1
	if t.plan.AttemptTimeout == 0 {
		if t.deadline > 0 {
			return spell(t.deadline) + ", the deadline"
		}
		return "no limit, since there is no attempt_timeout; the waits alone take up to " + spell(t.starts[last])
	}
	worst, why := t.end(last), " until the response headers"
	if limit := t.plan.MaxElapsed; limit > 0 && limit < t.starts[last] {
		worst, why = limit+t.plan.AttemptTimeout, ", if an attempt starts just within max_elapsed"
	}
	if t.deadline > 0 && t.deadline < worst {
		worst, why = t.deadline, ", the deadline"
	}
	return spell(worst) + why
}

// notes returns what the table leaves out, and then the traps.
func (t *timeline) notes() []string {
	var notes []string
	notef := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	p, last := t.plan, len(t.starts)-1
	if last > 0 && p.MaxRetryAfter > 0 {
		notef("A server's Retry-After can lengthen each wait, to at most %v.", p.MaxRetryAfter)
	}
	if p.Budget != nil && p.MaxRetryAfter > 0 {
		notef("While the host is being paced, waiting for a turn can add up to %v, before the first attempt too.", p.MaxRetryAfter)
	}
	if last > 0 && hasGuard(p, rebound.StageFailover) {
		notef("The first two retries skip their wait if they go to an endpoint that the call has not tried.")
	}
	if !p.Repeatable && p.MaxAttempts > 1 && hasGuard(p, rebound.StageFailover) {
		notef("If it could not be sent at all, it moves on to another endpoint.")
	}
	if hasGuard(p, rebound.StageRateLimit) || hasGuard(p, rebound.StageBulkhead) {
		notef("Waiting for the rate limit or the bulkhead comes on top.")
	}

	fit := func(within func(attempt int) bool) (n int) {
		for n <= last && within(n) {
			n++
		}
		return n
	}
	if p.MaxElapsed > 0 && p.MaxElapsed < t.starts[last] {
		notef("Warning: max_elapsed is too short: in %v only %d of %d attempts may start. Raise it to %s, or lower max_attempts or attempt_timeout.",
			p.MaxElapsed, fit(func(i int) bool { return t.starts[i] <= p.MaxElapsed }), last+1, spell(t.starts[last]))
	}
	if t.deadline > 0 && t.deadline < t.end(0) {
		notef("Warning: the deadline is shorter than attempt_timeout, so one attempt that hangs uses it up. Raise it to %s, or lower attempt_timeout.",
			spell(t.end(last)))
	} else if t.deadline > 0 && t.deadline < t.end(last) {
		notef("Warning: the deadline is too short: in %v only %d of %d attempts may finish. Raise it to %s, or lower max_attempts or attempt_timeout.",
			t.deadline, fit(func(i int) bool { return t.end(i) <= t.deadline }), last+1, spell(t.end(last)))
	}
	if last > 0 && p.AttemptTimeout == 0 && cmp.Or(p.MaxElapsed, t.deadline) > 0 {
		notef("Warning: one attempt that hangs can use up the overall limit. Set attempt_timeout.")
	}
	if p.AttemptTimeout == 0 && p.ReadTimeout > 0 {
		notef("Warning: read_timeout covers only the body. Set attempt_timeout to limit the wait for the headers.")
	}
	return notes
}
