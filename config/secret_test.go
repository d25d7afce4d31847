package config_test

import (
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/rebound/rebound/config"
)

const keyFromFile = `routes: [{match: {host: api.test}, headers: {X-Key: {file: key}}}]`

func TestASecretFileAsPeopleSaveItGivesTheSameValue(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("k3y\r\n")
	require.NoError(t, err)
	for _, text := range []string{"k3y", "k3y\n", "\uFEFFk3y\r\n\r\n", " k3y \n", utf16} {
		dir := newFolder(t)
		dir.write("key", text)
		assert.Equal(t, "k3y", get(t, clientOf(t, dir.load(keyFromFile), everyHost(echoKey)), "https://api.test/"), "%q", text)
	}
}

func TestARotatedSecretIsInUseWithinASecond(t *testing.T) {
	dir := newFolder(t)
	dir.write("rebound.yaml", keyFromFile)
	path := dir.write("key", "first")
	t.Chdir(dir.dir)
	f, err := config.LoadWithoutSecrets("rebound.yaml")
	require.NoError(t, err)
	t.Chdir(t.TempDir())

	synctest.Test(t, func(t *testing.T) {
		client := clientOf(t, f, everyHost(echoKey))
		later := func() string {
			time.Sleep(time.Second)
			return get(t, client, "https://api.test/")
		}
		assert.Equal(t, "first", later())
		dir.write("key", "")
		assert.Equal(t, "first", later(), "a file that is being written")
		require.NoError(t, os.Remove(path))
		assert.Equal(t, "first", later(), "a file that is being replaced")
		dir.write("key", "second")
		assert.Equal(t, "second", later())
	})
}

func TestASecretThatCannotBeUsedIsNamedAndNotShown(t *testing.T) {
	t.Setenv("EMPTY", " ")
	t.Setenv("TWO_LINES", "hunter2\r\nX-Admin: yes")
	dir := newFolder(t)
	dir.write("two", "hunter2\nhunter2\n")
	dir.write("nul", "hunter2\x00")
	dir.write("huge", strings.Repeat("hunter2", 10_000))
	for from, want := range map[string]string{
		"{env: NOT_SET_ANYWHERE}": "the environment variable NOT_SET_ANYWHERE is not set",
		"{env: EMPTY}":            "$EMPTY is empty",
		"{env: TWO_LINES}":        "$TWO_LINES must hold one line",
		"{file: two}":             "two must hold one line",
		"{file: nul}":             "no control characters",
		"{file: huge}":            "larger than the limit of 64 KiB",
		"{file: missing}":         "missing: ",
		"{file: .}":               "is not a plain file",
	} {
		path := dir.write("rebound.yaml", "routes:\n- name: api\n  endpoints: https://a.test\n  headers: {X-Key: "+from+"}")
		_, atLoad := config.Load(path)
		f, err := config.LoadWithoutSecrets(path)
		require.NoError(t, err)
		n, body := new(network), &closeCounter{Reader: strings.NewReader("x")}
		_, atSend := clientOf(t, f, n).Post("http://api/", "", body)

		assert.Empty(t, n.seen)
		assert.Equal(t, 1, body.closed)
		for _, err := range []error{atLoad, f.CheckGateway(), atSend} {
			require.ErrorContains(t, err, "rebound.yaml:4: routes[0].headers.X-Key: ", from)
			assert.ErrorContains(t, err, want)
			assert.NotContains(t, err.Error(), "hunter2")
		}
		_, err = n.call(clientOf(t, f, n).Transport, http.MethodGet, "https://other.test/")
		assert.NoError(t, err, "other hosts need no secret")
	}
}

type closeCounter struct {
	io.Reader
	closed int
}

func (c *closeCounter) Close() error { c.closed++; return nil }

func TestMistakesInHeadersAndTLSAreExplainedWithoutTheirValues(t *testing.T) {
	for keys, want := range map[string]string{
		`headers: "Authorization: hunter2"`:            "want a block of names and values",
		`headers: {Authorization:hunter2}`:             "a space follows its colon",
		`headers: {A: "hunter2\r\nX-Admin: yes"}`:      "a value is one line",
		`headers: {A: {env: X, prefix: "hunter2\nB"}}`: "a value is one line",
		`headers: {A: [hunter2]}`:                      "join several values with commas",
		`headers: {A: {hunter2}}`:                      "want {env: NAME} or {file: PATH}",
		`headers: {A: {env: hunter2-x}}`:               "want the name of a variable",
		`headers: {A: {env: $KEY}}`:                    "with no $",
		`headers: {A: {env: A, file: b}}`:              "give one of env and file",
		`headers: {A: }`:                               "null to remove the header",
		`headers: {X-A: hunter2, x_a: hunter2}`:        "in another spelling",
		`headers: {host: a}`:                           "preserve_host",
		`headers: {content-length: null}`:              "it follows from the body",
		`headers: {connection: close}`:                 "it belongs to the connection",
		`headers: {range: bytes=0-1}`:                  "other bytes",
		`headers: {idempotency-key: null}`:             "each write needs its own",
		`tls: {}`:                                      "give ca, cert or server_name",
		`tls: {key: k}`:                                "a key needs its cert",
		`tls: {cert: c, key: "-----BEGIN\nhunter2"}`:   "not what it holds",
		`tls: {ca_file: c}`:                            "did you mean ca?",
		`tls: {server_name: "a.test:443"}`:             "with no scheme, port",
		`tls: {server_name: a}, endpoints: http://a`:   "no endpoint has an https:// URL",
		`routes: [{tls: {server_name: a}}]`:            "move the key there",
	} {
		_, err := config.Parse("f", []byte("routes: [{match: {host: a}, "+keys+"}]"))
		require.ErrorContains(t, err, want, keys)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	for text, want := range map[string]string{
		"defaults: {headers: {A: b}}":                                "it belongs directly under a route",
		"routes: [{match: {path_prefix: /a}, headers: {A: b}}]":      "add match.host or endpoints",
		"routes: [{tls: {server_name: a}}]":                          "add match.host or endpoints",
		"routes: [{routes: [{match: {methods: GET}, headers: {}}]}]": "add match.host or endpoints",
	} {
		_, err := config.Parse("f", []byte(text))
		assert.ErrorContains(t, err, want, text)
	}
}

func TestASecretThatLooksLikeAnAliasIsNotShown(t *testing.T) {
	_, err := config.Parse("f", []byte("routes:\n- endpoints: https://a.test\n  headers: {X-Key: *hunter2}"))

	require.ErrorContains(t, err, "f:3: ")
	assert.ErrorContains(t, err, "in quotes")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestAVariableIsNeverSentAsItIsWritten(t *testing.T) {
	const useHeaders = "the route's headers key"
	for keys, want := range map[string]string{
		`endpoints: "https://$API_KEY@a"`:                  useHeaders,
		`endpoints: "https://u:$password@a"`:               useHeaders,
		`endpoints: "https://a/bot$TOKEN/x"`:               useHeaders,
		`endpoints: "https://a?key=${KEY}"`:                useHeaders,
		`endpoints: [{url: "https://a/$(cat key)"}]`:       useHeaders,
		`endpoints: "https://a/{{.Key}}"`:                  useHeaders,
		`endpoints: "https://a/{env.KEY}"`:                 useHeaders,
		`dns: {url: "https://u:$KEY@a"}`:                   useHeaders,
		`srv: {url: "https://_a._tcp.$DOMAIN"}`:            useHeaders,
		`failover: {health_check: {path: "/up?key=$KEY"}}`: useHeaders,
		`match: {path_prefix: /$TENANT}`:                   "not expanded",
		`match: {host: $HOST}`:                             "not expanded",
		`srv: {url: "https://_a._tcp.b", domain: $DOMAIN}`: "not expanded",
		`fallback: {headers: {A: $VALUE}}`:                 "not expanded",
		`tls: {ca: ~/ca.pem}`:                              "not expanded",
		`headers: {A: {file: $HOME/key}}`:                  "not expanded",
		`headers: {A: Bearer $token}`:                      "write {env: NAME}",
		`headers: {A: "Bearer {env: TOKEN}"}`:              "write {env: NAME}",
		`headers: {A: "%TOKEN%"}`:                          "write {env: NAME}",
		`headers: {A: !env TOKEN }`:                        "a YAML tag",
	} {
		_, err := config.Parse("f", []byte("routes: [{"+keys+"}]"))
		assert.ErrorContains(t, err, want, keys)
	}
	parse(t, `routes: [{endpoints: ["https://u:pa$$word@a/odata/$batch", "https://b/%24KEY/%C3%A9TAT%20"], headers: {A: '{"price": "$5"}'}}]`)
}
