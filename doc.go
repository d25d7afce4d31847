// Package rebound is an [net/http.RoundTripper] that retries what is worth
// retrying and safe to repeat, and nothing else.
//
// There are three ways in:
//
//	http.DefaultClient = rebound.NewClient()                  // replace a client
//	client.Transport = rebound.NewTransport(client.Transport) // wrap a transport
//	ctx = rebound.Override(ctx, rebound.WithMaxAttempts(8))   // change one request
//
// The same [Option] values serve all three, and a [Route] applies them to some of
// a transport's requests.
//
// # When a request is sent again
//
// The answer to each of three questions must be yes.
//
// Is the failure transient? The statuses 408, 429, 500, 502 to 504, 520 to 524, 529
// and 530 are, and so is every error that is not known to be permanent, as a bad
// certificate is. [WithStatusCodes] and a [Strategy] change the answer.
//
// Is it safe to repeat? GET, PUT, DELETE and the other idempotent methods are. A
// POST or PATCH is sent once, unless it has an Idempotency-Key header or you use
// [WithIdempotencyKeys], [AllowMethods] or [AllowWhen].
//
// Can the body be sent again? Bytes and files always can. A stream is recorded as
// it is sent, within the limits of [WithBodyBuffer].
//
// # How long it waits
//
// A call makes up to five attempts. The [Backoff] between them starts at 200 ms
// and doubles, and a server's Retry-After is a floor under it. No wait begins that
// would pass the deadline of the request. A [Budget] holds back the retries to a host
// that keeps failing, and paces all attempts to one that is overloaded or has a quota.
//
// # What the caller gets
//
// A call that gives up returns what its last attempt met: a readable response with
// a nil error, or an error. Code that checks statuses needs no change, and if nothing
// was retried the error is the base transport's own. [RecordOf]
// tells how many attempts there were, what each met and why they stopped. A
// [Listener] is told as it happens. A download that breaks midway goes on from
// where it stopped ([WithResume]).
//
// # The order of features
//
// Features nest in one order, whatever the order of their options:
//
//	fallback > resume > retry loop and budget > hedge > failover > breaker
//	  > rate limit > bulkhead > before-attempt hook > timeouts > base transport
//
// Those from hedge to bulkhead are each a [Guard], in a package of its own.
//
// The rest of this page is detail that few programs need. To get started, read
// docs/tutorial.md in the repository.
//
// # Errors that are not retried
//
//   - A bad certificate, a TLS alert about certificates or negotiation, or a server that
//     does not speak TLS.
//   - A host name that does not exist, unless it has answered through this base transport
//     before. A DNS server that fails is retried.
//   - An invalid request, or an error from its body or from a hook.
//   - A proxy's answer to CONNECT whose status is not retried. A pool other than that of
//     [NewPool] keeps only the words after the status. If they are not the standard ones,
//     the refusal counts as permanent, or as transient beneath a wrapper.
//   - Response headers over the base transport's limit. If they end an HTTP/2 connection
//     there is a second attempt, since they may have been another request's.
//   - An error that holds an *http.Response whose status is not retried, as
//     oauth2.RetrieveError does for wrong credentials.
//   - The caller's cancellation or deadline, and a guard's refusal.
//
// # Conflicts after a write that may have been applied
//
// If a retry gets 409 or 412, the caller gets the earlier failure with [ReasonUnknown]. So
// it does for a 423 to a LOCK, and for a 403, 404, 405 or 410 to a WebDAV write such as
// MOVE. A 409 to a request with an idempotency key is retried first, since the earlier
// attempt may still be running.
//
// # Requests that net/http repeats
//
// net/http repeats some requests by itself, outside the count of attempts. rebound lets it
// do so for reads and for plain PUTs and DELETEs. It does not for a POST, a PATCH, a keyed
// or WebDAV write, or one with a condition such as If-Match, because Go 1.26 also resends
// after an HTTP/2 PROTOCOL_ERROR, which does not promise that nothing was processed.
//
// rebound resends such a request if an HTTP/2 server said that it did not process it. That
// is not an attempt. It happens at most four times, in about ten seconds, while the host
// answers nobody, and 100 times in all. A stream is resent only if it is still unread or is
// being recorded, as it is with AllowWhen(NeverSent).
//
// Where a host speaks HTTP/2, a base that wraps an *http.Transport sees these requests with
// no GetBody, and a POST that had no body with an empty one of unknown length. Beneath such
// a base, net/http may still resend a keyed request that has no body. The deprecated
// Transport.CancelRequest does not reach these requests.
//
// # Connections
//
// A call that waits to retry first reads up to 256 KiB of the failed response, for at most
// 250 ms, to free its connection. A longer or slower one stays open until the retry is sent.
// If it is returned after that, or took more memory than was left, its body ends in an
// error after the part that was kept.
//
// After repeated failures, attempts avoid the host's pooled connections. Requests under way
// on an HTTP/2 connection finish there, and beneath a base that wraps the *http.Transport it
// takes one last attempt. If new connections do not help they are made ever more rarely,
// down to one round in 8 seconds.
package rebound
