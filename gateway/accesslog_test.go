package gateway_test

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/gateway"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/reboundtest"
)

func TestTheAccessLogTellsWhoAnswered(t *testing.T) {
	dead := testenv.FreeAddr(t)
	host := func(step reboundtest.Step) string { return strings.TrimPrefix(scripted(t, step).URL, "http://") }
	good, bad, cut := host(reboundtest.Step{}), host(reboundtest.Step{Status: 503}), host(reboundtest.Step{Body: "all of it", CutAfter: 3})
	g := start(t, file(t, `
defaults: {max_attempts: 2, backoff: {initial: 0s}}
routes:
  - {name: good, match: {path_prefix: /good}, endpoints: "http://%[1]s", fallback: {status: 200}}
  - {name: moved, match: {path_prefix: /moved}, endpoints: ["http://%[2]s", {url: "http://%[1]s", priority: 1}]}
  - {name: dead, match: {path_prefix: /dead}, endpoints: "http://%[2]s"}
  - {name: stock, match: {path_prefix: /stock}, endpoints: "http://%[3]s", fallback: {status: 200}}
  - {name: limited, match: {path_prefix: /limited}, endpoints: "http://%[1]s", ratelimit: {per_second: 0.001, max_wait: 0s}}
  - {name: cut, match: {path_prefix: /cut}, endpoints: "http://%[4]s", resume: false}
`, good, dead, bad, cut), gateway.Config{})
	g.get(t, "/limited")

	for path, want := range map[string]string{
		"/good":    `status=200 .* route=good attempts=1 endpoint=` + good + `\n`,
		"/moved":   `status=200 .* attempts=2 endpoint=` + good + `\n`,
		"/dead":    `status=502 .* attempts=2 endpoint=` + dead + ` error=.*refused`,
		"/stock":   `status=200 .* attempts=2 endpoint=` + bad + ` fallback=true\n`,
		"/limited": `status=429 .* attempts=1 error=`,
		"/cut":     `status=200 bytes=3 .* endpoint=` + cut + ` error="the response broke off"`,
		"/none":    `status=404 bytes=10 duration=\S+\n`,
	} {
		_, in := g.dial(t, "GET "+path+" HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
		_, err := io.Copy(io.Discard, in)
		require.NoError(t, err)
		g.awaitLog(t, "path="+path+" "+want)
	}
}

func TestTheAccessLogHasOnlyAValidTraceID(t *testing.T) {
	const id = "0af7651916cd43dd8448eb211c80319c"
	g := start(t, oneRoute(t, scripted(t).URL, "match: {path_prefix: /on}"), gateway.Config{})

	g.open(t, "GET", "/on", nil, "traceparent", "00-"+id+"-b7ad6b7169203331-00")
	g.open(t, "GET", "/off", nil, "traceparent", "00-"+id+"-b7ad6b7169203331-01")
	g.open(t, "GET", "/on/bad", nil, "traceparent", "00-secret-1-01")

	g.awaitLog(t, `path=/on .* trace_id=`+id+`\n`)
	g.awaitLog(t, `path=/off .* trace_id=`+id+`\n`)
	g.awaitLog(t, `path=/on/bad .* endpoint=\S+\n`)
}
