// Package gateway is a reverse proxy that sends each request on through a rebound
// transport, so that programs in any language get its retries and guards.
//
// A [Gateway] takes its routes from a [config.File]. The first route that matches
// a request says which endpoints may receive it, and with which settings. Nothing
// in a request can send it anywhere else.
//
// It is an [net/http.Handler]. [Gateway.Serve] adds a server with limits on
// clients and a graceful drain, and [Gateway.Reload] swaps the routes while
// requests are under way. The command "rebound proxy" is these three.
//
// Bodies stream in both directions at once, and upgraded connections pass through.
// Whatever an endpoint answered last reaches the client as it was, with
// "X-Should-Retry: false" added if the retries were spent. Where there is
// no answer, the gateway gives its own, with nothing in it but the status:
//
//	400  the path can be read in two ways, or the request body is broken
//	404  no route with endpoints matches
//	405  the method is CONNECT
//	408  the request body stalled
//	429  the rate limit refused; with Retry-After
//	502  no endpoint could be reached
//	503  another guard refused; with Retry-After
//	504  the last attempt timed out
package gateway
