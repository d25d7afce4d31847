package rabbitmq

import (
	"cmp"
	"context"
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rebound/rebound/queue"
)

// maxCounted is how many messages a count reads. Workers cannot have them meanwhile.
const maxCounted = 20_000

// Count implements [queue.Counter]. The broker knows only how long each queue is, so
// it reads up to 20,000 messages from their fronts, and counts the rest under the
// empty host. It includes the requests that workers on this Store hold, and misses
// those of other workers.
func (s *Store) Count(ctx context.Context) (queue.Stats, error) {
	l, err := s.dial(ctx)
	if err != nil {
		return nil, s.explain(err)
	}
	defer l.close()
	lengths := map[string]int{}
	for _, name := range s.names.all() {
		if lengths[name], err = l.count(ctx, name); err != nil {
			return nil, s.explain(err)
		}
	}
	maps.DeleteFunc(lengths, func(_ string, n int) bool { return n == 0 })

	stats, seen := queue.Stats{}, map[string]bool{}
	add := func(e queue.Entry) {
		if !seen[e.ID] { // it may have moved on since it was counted
			seen[e.ID] = true
			stats.Add(e)
		}
	}
	for c := range s.consumers.Range {
		for _, e := range c.(*consumer).holding() {
			add(e)
		}
	}
	// The shortest come first, and leave what they do not need to the others.
	names := slices.SortedFunc(maps.Keys(lengths), func(a, b string) int { return cmp.Compare(lengths[a], lengths[b]) })
	for i, left := 0, maxCounted; i < len(names); i++ {
		name, state := names[i], s.names.stateIn(names[i])
		share := min(lengths[name], left/(len(names)-i))
		left -= share
		err := l.browse(ctx, name, share, func(d amqp.Delivery) (bool, error) {
			add(entryOf(d, state))
			return false, nil
		})
		if err != nil {
			return nil, s.explain(err)
		}
		if unread := lengths[name] - share; unread > 0 && state == queue.Dead {
			stats[""] = stats[""].Plus(queue.HostStats{Dead: unread})
		} else if unread > 0 {
			stats[""] = stats[""].Plus(queue.HostStats{Pending: unread})
		}
	}
	return stats, nil
}
