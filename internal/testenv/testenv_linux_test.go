package testenv_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/testenv"
)

func TestAFreeAddressIsKeptForItsTest(t *testing.T) {
	free := map[string]bool{}
	for range 100 {
		free[testenv.FreeAddr(t)] = true
	}
	for range 2000 {
		other, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		require.NoError(t, other.Close())
		require.False(t, free[other.Addr().String()])
	}

	addr := testenv.FreeAddr(t)
	_, err := net.Dial("tcp", addr)
	require.Error(t, err)
	own, err := net.Listen("tcp", addr)
	require.NoError(t, err)
	assert.NoError(t, own.Close())
}
