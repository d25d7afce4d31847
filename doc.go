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
// Three questions are asked apart, and each must be answered yes.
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
// tells how many attempts there were, what each met and why they stopped; a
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
package rebound
