package fetch

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/reboundtest"
)

func portOf(t *testing.T, address string) string {
	u, err := url.Parse(address)
	require.NoError(t, err)
	return u.Port()
}

func TestARoutesSecretGoesToItsHostAndNowhereElse(t *testing.T) {
	for _, start := range []func(...reboundtest.Step) *reboundtest.Server{reboundtest.NewServer, reboundtest.NewHTTP2Server} {
		for _, storeName := range []string{"store.test", "api.test"} { // another host, and another port
			a := tagged(contentA, `"a"`)
			store := start(cutShort(a), a)
			t.Cleanup(store.Close)
			api := start(redirectTo(http.StatusFound, strings.Replace(store.URL, "127.0.0.1", storeName, 1)))
			t.Cleanup(api.Close)
			file := clitest.TempFile(t, "c.yaml", fmt.Sprintf("routes: [{match: {host: api.test}, headers: {X-Plain: {file: %q}}}]", clitest.TempFile(t, "secret", "hush\n")))
			args := []string{"-kvL", "-x", "", "-D-", "-w", "%{json}", "--config", file, strings.Replace(api.URL, "127.0.0.1", "api.test", 1),
				"--resolve", "*:" + portOf(t, api.URL) + ":127.0.0.1", "--resolve", "*:" + portOf(t, store.URL) + ":127.0.0.1"}

			path := leavePart(t, args...)
			assert.NotContains(t, fmt.Sprint(filesIn(t, filepath.Dir(path))), "hush")
			got := clitest.Run(t, quickFetch(append(args, "-C-", "-o", path)...)...)
			assertOnly(t, path, contentA)
			assert.Contains(t, got.Stderr, "resuming")
			assert.Contains(t, strings.ToLower(got.Stderr), "> x-plain: ***\n")
			assert.NotContains(t, got.Stderr+got.Stdout, "hush")
			for _, req := range api.Requests() {
				assert.Equal(t, "hush", req.Header.Get("X-Plain"))
			}
			for _, req := range store.Requests() {
				assert.Empty(t, req.Header.Get("X-Plain"))
			}
		}
	}
}

func TestConnectionFlagsWorkWithARoutesTLS(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.files["other.pem"] = otherAuthority(t)
	for _, c := range []struct {
		tls, env string
		args     []string
		code     int
	}{
		{"{ca: ca.pem, cert: client.pem, key: client.key}", "", []string{s.mutualURL}, 0},
		{"{ca: ca.pem}", "", []string{"--cert", "both.pem", s.mutualURL}, 0},
		{"{cert: client.pem, key: client.key}", "CURL_CA_BUNDLE=ca.pem", []string{s.mutualURL}, 0},
		{"{ca: ca.pem}", "CURL_CA_BUNDLE=missing", []string{"-x", s.proxy, s.tlsURL}, 0},
		{"{ca: ca.pem}", "", []string{"--cacert", "other.pem", s.tlsURL}, exit.Certificate},
		{"{ca: other.pem}", "", []string{"--cacert", "ca.pem", s.tlsURL}, 0},
		{"{ca: other.pem}", "CURL_CA_BUNDLE=ca.pem", []string{s.tlsURL}, exit.Certificate},
		{"{ca: other.pem}", "", []string{"-k", s.tlsURL}, 0},
		{"{ca: ca.pem, server_name: example.com}", "CURL_CA_BUNDLE=ca.pem", []string{"-x", s.tlsURL, "https://127.0.0.1/"}, 0},
		{"{ca: ca.pem}", "CURL_CA_BUNDLE=ca.pem", []string{"-x", s.tlsURL, s.url}, 0},
		{"{ca: ca.pem}", "CURL_CA_BUNDLE=other.pem", []string{"-x", s.tlsURL, s.url}, exit.Certificate},
	} {
		s.files["c.yaml"] = "routes: [{match: {host: 127.0.0.1}, tls: " + c.tls + "}]"
		got := s.observe(t, clitest.NewChild(t, quickFetch(append(c.args, "--config", "c.yaml", "-o", os.DevNull)...)...), strings.Fields(c.env))
		assert.Equal(t, c.code, got.code, c)
	}
}

// otherAuthority returns a certificate that has signed nothing, in PEM.
func otherAuthority(t *testing.T) string {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{IsCA: true, BasicConstraintsValid: true}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}
