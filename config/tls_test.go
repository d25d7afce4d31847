package config_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/config"
	"github.com/rebound/rebound/internal/testcert"
	"github.com/rebound/rebound/internal/testdns"
)

func echoClient(w http.ResponseWriter, req *http.Request) {
	fmt.Fprintf(w, "%s to %s over HTTP/%d", testcert.ClientOf(req), req.TLS.ServerName, req.ProtoMajor)
}

// withCA returns a folder with ca.pem, and NAME.pem and NAME.key for each client.
func withCA(t *testing.T, clients ...string) (folder, *testcert.CA) {
	dir, ca := newFolder(t), testcert.NewCA(t)
	dir.write("ca.pem", ca.PEM)
	for _, name := range clients {
		cert, key := ca.Issue(name)
		dir.write(name+".pem", cert)
		dir.write(name+".key", key)
	}
	return dir, ca
}

func TestRoutesToOneServerKeepTheirOwnTLSSettings(t *testing.T) {
	for _, major := range []int{1, 2} {
		dir, ca := withCA(t, "ann")
		cert, key := ca.Issue("bob")
		dir.write("bob.pem", "\uFEFF"+strings.ReplaceAll(cert+key, "\n", "\r\n"))
		server := ca.Serve("orders.test", major == 2, echoClient)
		base := rebound.NewPool()
		base.TLSClientConfig = &tls.Config{ClientSessionCache: tls.NewLRUClientSessionCache(0)}
		client := clientOf(t, dir.load(`
x-tls: &tls {ca: ca.pem, server_name: orders.test}
routes:
  - {match: {host: 127.0.0.1, path_prefix: /ann}, tls: {<<: *tls, cert: ann.pem, key: ann.key}, routes: [{match: {methods: GET}}]}
  - {match: {host: 127.0.0.1, path_prefix: /nobody}, tls: *tls}
  - {match: {host: 127.0.0.1, path_prefix: /misnamed}, tls: {<<: *tls, server_name: stock.test}}
  - {name: bob, match: {path_prefix: /bob}, endpoints: %q, tls: {<<: *tls, cert: bob.pem}}`, server.URL), base)

		for range 2 {
			for path, who := range map[string]string{"/ann": "ann", "/bob": "bob", "/nobody": ""} {
				assert.Equal(t, fmt.Sprintf("%s to orders.test over HTTP/%d", who, major), get(t, client, server.URL+path))
			}
		}
		for _, path := range []string{"/misnamed", "/on-no-route"} {
			_, err := client.Get(server.URL + path)
			assert.ErrorAs(t, err, new(*tls.CertificateVerificationError), path)
		}
	}
}

func TestEndpointsFromDNSAndTheirHealthChecksHaveTheRoutesAccess(t *testing.T) {
	dir, ca := withCA(t, "ann")
	checked := make(chan string, 10)
	server := ca.Serve("orders.test", true, func(w http.ResponseWriter, req *http.Request) {
		who := testcert.ClientOf(req) + " " + req.Header.Get("X-Key")
		if fmt.Fprint(w, who); req.URL.Path == "/up" {
			checked <- who
		}
	})
	port := server.Listener.Addr().(*net.TCPAddr).Port
	usual := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = usual })
	net.DefaultResolver = testdns.Resolver(func(_ string, recordType uint16) (uint16, [][]byte) {
		return testdns.Success, map[uint16][][]byte{
			testdns.TypeA:   {{127, 0, 0, 1}},
			testdns.TypeSRV: {append(testdns.Uint16s(0, 1, uint16(port)), testdns.Name("node.test.")...)},
		}[recordType]
	})

	for _, keys := range []string{
		fmt.Sprintf(`dns: {url: "https://orders.test:%d"}, tls: {`, port),
		fmt.Sprintf(`dns: {url: "https://alias.test:%d"}, tls: {server_name: orders.test, `, port),
		`srv: {url: "https://_orders._tcp.test"}, tls: {server_name: orders.test, `,
	} {
		client := clientOf(t, dir.load(`routes: [{name: api, %s ca: ca.pem, cert: ann.pem, key: ann.key},
  headers: {X-Key: k}, failover: {health_check: {path: /up, every: 1h, timeout: 1m}}}]`, keys), nil)
		assert.Equal(t, "ann k", get(t, client, "http://api/"), keys)
		select {
		case who := <-checked:
			assert.Equal(t, "ann k", who)
		case <-time.After(10 * time.Second):
			t.Fatal("no health check came through", keys)
		}
	}
}

func TestARenewedCertificateIsUsedWithoutAReload(t *testing.T) {
	dir, ca := withCA(t, "ann")
	server := ca.Serve("127.0.0.1", true, func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprint(w, testcert.ClientOf(req), " from ", req.RemoteAddr)
	})
	client := clientOf(t, dir.load(`routes: [{name: api, endpoints: %q, tls: {ca: ca.pem, cert: ann.pem, key: ann.key}}]`, server.URL), nil)
	first := get(t, client, "http://api/")

	cert, key := ca.Issue("renewed")
	dir.write("ann.pem", cert)
	time.Sleep(time.Second)
	assert.Equal(t, first, get(t, client, "http://api/"), "until its key has come too, the old connection serves")

	dir.write("ann.key", key)
	time.Sleep(time.Second)
	assert.Contains(t, get(t, client, "http://api/"), "renewed")
}

func TestTLSSettingsThatCannotApplyFailTheRequest(t *testing.T) {
	n := new(network)
	_, err := clientOf(t, parse(t, "routes: [{match: {host: a}, tls: {server_name: b}}]"), n).Get("https://a/")
	assert.ErrorContains(t, err, "needs an *http.Transport as the base")
	assert.Empty(t, n.seen)
}

func TestCertificatesAreCheckedAtLoad(t *testing.T) {
	dir, _ := withCA(t, "ann", "bob")
	dir.write("locked.key", "-----BEGIN ENCRYPTED PRIVATE KEY-----\n")
	for block, want := range map[string]string{
		"{ca: missing.pem}":                "missing.pem: ",
		"{ca: ann.key}":                    "ann.key holds no PEM certificate",
		"{cert: ann.pem, key: bob.key}":    "private key does not match",
		"{cert: ann.pem}":                  "found a certificate rather than a key",
		"{cert: ann.pem, key: locked.key}": "has a passphrase",
	} {
		path := dir.write("rebound.yaml", "routes: [{match: {host: a}, tls: "+block+"}]")
		_, err := config.Load(path)
		assert.ErrorContains(t, err, want)
		_, err = config.LoadWithoutSecrets(path)
		require.NoError(t, err)
	}
}
