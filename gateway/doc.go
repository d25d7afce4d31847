// Package gateway is a reverse proxy that sends each request on through a rebound
// transport, so that programs in any language get its retries and guards.
//
// A [Gateway] takes its routes from a [config.File]. The first route that matches
// a request says which endpoints may receive it, and with which settings. Nothing
// in a request can send it anywhere else.
//
// A request is routed on the path that is sent on. Dot segments are resolved, escaped
// ones too, and repeated slashes are merged; %2F stays escaped, and the query is untouched.
// A path is refused if taking %2F or a backslash for a slash, or dropping a ;parameter,
// uncovers a dot segment or changes the route. Prefixes are case-sensitive.
//
// It is an [net/http.Handler]. [Gateway.Serve] adds a server with limits on
// clients and a graceful drain, and [Gateway.Reload] swaps the routes while
// requests are under way. The command "rebound proxy" is these three.
//
// A client's idempotency key is passed on, but lets a POST be repeated only on a route with
// trust_idempotency_key or idempotency_keys. A POST that an HTTP/2 endpoint says it did not
// process is always passed on again; for that, the first 4 MiB of each body to an https or
// h2c endpoint are recorded. The total of body_buffer counts for each route apart, and
// memory_limit for all together. An attempt_timeout includes the time of an upload.
//
// Bodies stream in both directions at once, though a request of up to 4 KiB waits 5 ms for
// its first bytes. Upgraded connections pass through, except that an upgrade to h2c is ignored:
// that tunnel would carry requests past the routes.
//
// Whatever an endpoint answered last reaches the client as it was, with
// "X-Should-Retry: false" added if the retries were spent. Where there is
// no answer, the gateway gives its own, with nothing in it but the status:
//
//	400  the path can be read in two ways, or the Host or the body is malformed
//	404  no route with endpoints matches
//	405  the method is CONNECT
//	408  the request body stalled
//	429  the rate limit refused, or the quota is spent; with Retry-After
//	502  no endpoint could be reached
//	503  another guard refused, or the endpoints are overloaded; with Retry-After
//	504  the last attempt timed out
package gateway
