// Package queue stores HTTP requests and delivers them in the background, so
// that they arrive even if the server is down for hours or the sender crashes.
//
//	store, err := sqlite.Open(ctx, "webhooks.db")
//	q, err := queue.New(store, queue.Config{})
//	go q.Work(ctx)
//	id, err := q.Enqueue(req)
//
// Package sqlite keeps a queue in one file, for the processes of one machine.
// Package rabbitmq keeps it on a broker, for many machines.
//
// # The promise
//
// Once [Queue.Enqueue] has returned an id, the request is on disk. It will be
// delivered at least once, or end as a dead letter with its last status or
// error, which stays until [Queue.Retry] or [Queue.Drop]. Order is not kept.
//
// A crash can repeat a delivery, so a request must be safe to repeat by the rules
// of package rebound: a POST needs an Idempotency-Key header,
// [rebound.WithIdempotencyKeys] or [rebound.AllowMethods]. The key is the same on
// every delivery.
//
// # Deliveries
//
// A delivery is one attempt through a [rebound.Transport], whose statuses,
// strategy, guards and hooks apply. The waits between deliveries are the queue's
// own, and are spent in the store.
//
// A 2xx ends the request. A 5xx, or any error on the way to the server, is tried
// again after [Config.Backoff], or after Retry-After if that is longer, up to
// [Config.MaxDeliveries]. A 4xx that the transport does not retry gets eight
// deliveries, in case the server is being deployed; a 410 makes a dead letter at
// once. A worker's shutdown does not count as a delivery, nor does a wait for a
// breaker, rate limit or bulkhead.
//
// Receivers that hang do not hold up the rest: see [Config.Concurrency].
//
// Headers are stored as they are given. To keep credentials out of the store,
// add them at each delivery with [rebound.WithBeforeAttempt].
package queue
