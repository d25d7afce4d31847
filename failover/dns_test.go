package failover_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/internal/testdns"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/internal/tlsname"
)

func byAddresses(t *testing.T, url string, addresses ...string) failover.Config {
	resolver, err := failover.DNS(failover.DNSConfig{URL: url, DNS: testdns.Addresses(func() []string { return addresses })})
	require.NoError(t, err)
	return failover.Config{Service: "orders", Resolver: resolver}
}

func TestEachAddressOfANameIsAnEndpoint(t *testing.T) {
	r := rigOf(t, byAddresses(t, "http://Pods.example.test./v1", "127.0.0.2", "::1"))
	r.calls(2)
	assert.ElementsMatch(t, []string{"http://127.0.0.2/v1/", "http://[::1]/v1/"}, r.urls())
	for _, req := range r.Sent() {
		assert.Equal(t, "pods.example.test", req.Host)
	}

	r.all(redirect("http://pods.example.test/v1/moved"))
	r.Client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	assert.Equal(t, "/moved", r.Get(service).Header.Get("Location"), "a redirect to the name stays in the service")
}

func TestARequestWithNoHostIsGivenTheName(t *testing.T) {
	r := rigOf(t, byAddresses(t, "http://pods.example.test", "127.0.0.2"))
	req := guardtest.Request(t.Context(), t, "GET", service, nil)
	req.Host = "" // as in a literal, or after ProxyRequest.SetURL

	guardtest.Call(r.Client, req)

	require.Len(t, r.Sent(), 1)
	assert.Equal(t, "pods.example.test", r.Sent()[0].Host)
}

// startPods starts a server on each of two loopback addresses, with one port. Their
// certificate is for example.com and 127.0.0.1.
func startPods(t *testing.T, http2 bool) (port string, base *http.Transport) {
	base, port = rebound.NewPool(), "0"
	for _, ip := range []string{"127.0.0.1", "127.0.0.2"} {
		listener, err := net.Listen("tcp", net.JoinHostPort(ip, port))
		if err != nil {
			testenv.Missing(t, "a second loopback address: "+err.Error())
		}
		_, port, _ = net.SplitHostPort(listener.Addr().String())
		srv := &httptest.Server{Listener: listener, EnableHTTP2: http2, Config: &http.Server{
			Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprintln(w, ip, r.TLS.ServerName, r.Host, r.ProtoMajor)
			}),
		}}
		srv.StartTLS()
		t.Cleanup(srv.Close)
		base.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		base.TLSClientConfig.RootCAs.AddCert(srv.Certificate())
	}
	return port, base
}

func clientOf(t *testing.T, base http.RoundTripper, cfg failover.Config) func() guardtest.Result {
	client := &http.Client{Transport: rebound.NewTransport(base, rebound.WithGuard(guardtest.Must(failover.New(cfg))))}
	t.Cleanup(client.CloseIdleConnections)
	return func() guardtest.Result {
		return guardtest.Call(client, guardtest.Request(t.Context(), t, "PUT", service, strings.NewReader("order")))
	}
}

func TestAddressesKeepTheNameForTLSAndTheHostHeader(t *testing.T) {
	for major := 1; major <= 2; major++ {
		t.Run(fmt.Sprint("HTTP", major), func(t *testing.T) {
			port, base := startPods(t, major == 2)
			base.Proxy = func(req *http.Request) (*url.URL, error) {
				assert.Equal(t, "example.com", req.URL.Hostname(), "NO_PROXY lists names")
				return nil, nil //nolint:nilnil // No proxy.
			}
			call := clientOf(t, base, byAddresses(t, "https://example.com:"+port, "127.0.0.1", "127.0.0.2"))
			rest := fmt.Sprintf(" example.com example.com:%s %d\n", port, major)
			assert.ElementsMatch(t, []string{"127.0.0.1" + rest, "127.0.0.2" + rest}, []string{call().Body, call().Body})
			assert.Empty(t, base.TLSClientConfig.ServerName, "the user's transport is unchanged")
		})
	}
}

func TestACertificateForTheAddressIsNotEnough(t *testing.T) {
	port, base := startPods(t, false)
	cfg := byAddresses(t, "https://other.test:"+port, "127.0.0.1")
	var wrongName x509.HostnameError
	require.ErrorAs(t, clientOf(t, base, cfg)().Err, &wrongName)
	assert.ErrorIs(t, clientOf(t, guardtest.Base(base.RoundTrip), cfg)().Err, tlsname.ErrUnknownBase, "a wrapper would check just that")
}

func TestABadDNSConfigNamesTheField(t *testing.T) {
	_, err := failover.DNS(failover.DNSConfig{URL: "pods.example.test"})
	assert.ErrorContains(t, err, "DNSConfig.URL must")
}

// record returns the data of an SRV record for port 81, as in RFC 2782.
func record(target string, priority, weight uint16) []byte {
	return append(testdns.Uint16s(priority, weight, 81), testdns.Name(target)...)
}

// fakeDNS has SRV records for _orders._tcp.example.test.
func fakeDNS(records ...[]byte) *net.Resolver {
	return testdns.Resolver(func(name string, _ uint16) (uint16, [][]byte) {
		if name != "_orders._tcp.example.test." {
			return testdns.NoSuchName, nil
		}
		return testdns.Success, records
	})
}
