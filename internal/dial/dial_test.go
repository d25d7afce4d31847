package dial_test

import (
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rebound/rebound/internal/dial"
	"github.com/rebound/rebound/internal/testdns"
	"github.com/rebound/rebound/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func dialerFor(addresses ...string) *dial.Dialer {
	d := dial.New(time.Minute)
	d.Resolver = testdns.Addresses(func() []string { return addresses })
	return d
}

func TestErrorsAreThoseOfNetsOwnDialer(t *testing.T) {
	_, port, _ := net.SplitHostPort(testenv.FreeAddr(t))
	for _, addresses := range [][]string{nil, {"127.0.0.1"}, {"127.0.0.1", "127.0.0.1"}} {
		d := dialerFor(addresses...)
		_, want := (&net.Dialer{Resolver: d.Resolver}).DialContext(t.Context(), "tcp", "service.test.:"+port)

		_, err := d.DialContext(t.Context(), "tcp", "service.test.:"+port)

		require.IsType(t, new(net.OpError), err) //nolint:testifylint // It must be no wrapper.
		assert.EqualError(t, err, want.Error())
		if addresses != nil {
			assert.ErrorIs(t, err, syscall.ECONNREFUSED)
		}
	}
}
