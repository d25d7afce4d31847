// Package testcert is a private certificate authority, and servers that trust it, for tests.
package testcert

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A CA signs certificates. PEM is its own.
type CA struct {
	PEM string

	t    testing.TB
	cert *x509.Certificate
	key  ed25519.PrivateKey
}

// NewCA returns an authority that nobody trusts yet.
func NewCA(t testing.TB) *CA {
	ca := &CA{t: t}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "test CA"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	ca.cert, ca.key = ca.sign(template)
	ca.PEM = encode("CERTIFICATE", ca.cert.Raw)
	return ca
}

// Issue returns a certificate and its key, in PEM, for a server or client with this name or address.
func (ca *CA) Issue(name string) (cert, key string) {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}}
	if ip := net.ParseIP(name); ip != nil {
		template.DNSNames, template.IPAddresses = nil, []net.IP{ip}
	}
	signed, private := ca.sign(template)
	der, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(ca.t, err)
	return encode("CERTIFICATE", signed.Raw), encode("PRIVATE KEY", der)
}

// sign has the certificate sign itself if ca has none yet.
func (ca *CA) sign(template *x509.Certificate) (*x509.Certificate, ed25519.PrivateKey) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(ca.t, err)
	template.NotAfter = time.Now().Add(time.Hour)
	parent, signer := ca.cert, ca.key
	if parent == nil {
		parent, signer = template, private
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, public, signer)
	require.NoError(ca.t, err)
	cert, err := x509.ParseCertificate(der)
	require.NoError(ca.t, err)
	return cert, private
}

func encode(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// Serve starts a server on loopback with a certificate for name, until the test ends. A
// client may show a certificate from ca.
func (ca *CA) Serve(name string, http2 bool, handler http.HandlerFunc) *httptest.Server {
	cert, key := ca.Issue(name)
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	require.NoError(ca.t, err)
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2, server.Config.ErrorLog = http2, log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: ca.Pool(), ClientAuth: tls.VerifyClientCertIfGiven}
	server.StartTLS()
	ca.t.Cleanup(server.Close)
	return server
}

// Pool returns roots that trust only ca.
func (ca *CA) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(ca.cert)
	return pool
}

// ClientOf returns the name in the certificate that came with req, if any did.
func ClientOf(req *http.Request) string {
	if req.TLS == nil || len(req.TLS.PeerCertificates) == 0 {
		return ""
	}
	return req.TLS.PeerCertificates[0].Subject.CommonName
}
