package fetch

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/cli/exit"
)

// startSOCKS starts a SOCKS5 proxy (RFC 1928 and 1929) that wants the password "open", and
// reaches only the site's own TLS server.
func (s *site) startSOCKS(t *testing.T) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go s.serveSOCKS(client)
		}
	}()
	return listener.Addr().String()
}

func (s *site) serveSOCKS(client net.Conn) {
	defer client.Close() //nolint:errcheck // The client has seen all that it will.
	read := func(n byte) []byte {
		data := make([]byte, n)
		_, _ = io.ReadFull(client, data)
		return data
	}
	read(read(2)[1]) // the ways to log in
	fmt.Fprint(client, "\x05\x02")
	user, password := read(read(2)[1]), read(read(1)[0])
	if string(password) != "open" {
		fmt.Fprint(client, "\x01\x01")
		return
	}
	fmt.Fprint(client, "\x01\x00")

	var host string
	if isIPv4 := read(4)[3] == 1; isIPv4 {
		host = netip.AddrFrom4([4]byte(read(4))).String()
	} else {
		host = string(read(read(1)[0]))
	}
	s.note(fmt.Sprintf("SOCKS %s port=%x user=%s", host, read(2), user))
	fmt.Fprint(client, "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00")
	s.relayToTLS(client)
}

func TestASOCKSProxyThatRefusesThePasswordIsNoConnection(t *testing.T) {
	s := newSite(t)
	got := clitest.Run(t, quickFetch("-v", "-x", "socks5://me:hush@"+s.socks, s.tlsURL)...)
	assert.Equal(t, exit.Connect, got.Code)
	assert.Contains(t, got.Stderr, "authentication failed")
	assert.NotContains(t, got.Stderr, "hush")
}
