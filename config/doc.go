// Package config reads rebound's settings from a YAML or JSON file. One file
// serves a library client, the gateway and the command line.
//
//	defaults:
//	  max_attempts: 3
//	  status_codes: [429, 502-504]
//	  attempt_timeout: 2s
//	routes:
//	  - name: orders
//	    match: {host: orders.internal}
//	    endpoints: ["http://10.0.0.1:8080", "http://10.0.0.2:8080"]
//	    breaker: {}
//	  - name: pay
//	    match: {host: pay.example.com}
//	    headers: {Authorization: {env: PAY_TOKEN, prefix: Bearer}}
//	    max_attempts: 1
//
// [Load] checks the whole file, and [File.Options] turns it into the options of
// a transport. Every key under defaults may also stand in a route, where it
// changes only what it names. docs/configuration.md lists the keys, and
// example.yaml in this directory shows each one.
//
// # Headers and TLS
//
// A route's headers and tls apply last, past every guard and hook, and only if the request
// is then addressed to the route's own host or endpoints. So a hook, a listener, a record and a
// rate limit's key_header see the caller's headers, and an [net/http/httptrace] hook sees ***.
// Flow control keeps quotas apart by the credential that is sent. Health checks have the
// headers of the outer route. A TRACE gets none, since its answer would repeat them.
//
// A route cannot change Host, Idempotency-Key, Range, If-Range, Accept-Encoding,
// Proxy-Authorization, or the headers that describe the connection or frame the body.
//
// With tls, requests go through a copy of the base transport, which must therefore be an
// [net/http.Transport] with no wrapper around it and no DialTLSContext.
//
// # Errors and limits
//
// Nothing is guessed or skipped. An unknown or repeated key, a duration with no
// unit, an impossible value or a route that can never match is an error:
//
//	rebound.yaml:2: defaults.max_atempts: unknown key; did you mean max_attempts?
//
// A file is UTF-8, or UTF-16 with a byte order mark. It has at most 1 MiB and 1,000 routes. A
// route has at most 1,000 endpoints of 2 KiB, 100 headers of 64 KiB, 100 methods in a list and
// 32 segments in its prefix. With its aliases written out, a file has at most 20,000 endpoints,
// 200,000 values, 32 levels and 16 MiB of text, of which 256 KiB may be lists of statuses and methods.
package config
