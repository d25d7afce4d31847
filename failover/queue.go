package failover

import "container/heap"

// A queue is a heap of endpoints, in which any one can be moved or removed.
type queue struct {
	items  []*endpoint
	before func(a, b *endpoint) bool
	slot   func(*endpoint) *int // where an endpoint keeps its index plus one, or zero while it is not in the queue
}

// first returns nil if q is empty.
func (q *queue) first() *endpoint {
	if len(q.items) == 0 {
		return nil
	}
	return q.items[0]
}

// set puts e in its right place if it belongs in q, and else takes it out.
func (q *queue) set(e *endpoint, belongs bool) {
	switch at := *q.slot(e) - 1; {
	case belongs && at < 0:
		heap.Push(q, e)
	case belongs:
		heap.Fix(q, at)
	case at >= 0:
		heap.Remove(q, at)
	}
}

// The rest is for container/heap.

func (q *queue) Len() int           { return len(q.items) }
func (q *queue) Less(i, j int) bool { return q.before(q.items[i], q.items[j]) }

func (q *queue) Swap(i, j int) {
	q.items[i], q.items[j] = q.items[j], q.items[i]
	*q.slot(q.items[i]), *q.slot(q.items[j]) = i+1, j+1
}

func (q *queue) Push(item any) {
	if e, ok := item.(*endpoint); ok {
		q.items = append(q.items, e)
		*q.slot(e) = len(q.items)
	}
}

func (q *queue) Pop() any {
	last := len(q.items) - 1
	e := q.items[last]
	q.items[last], q.items = nil, q.items[:last]
	*q.slot(e) = 0
	return e
}
