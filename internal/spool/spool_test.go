package spool_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/spool"
)

func TestPropertyASpoolGivesBackItsBytesAndItsMemory(t *testing.T) {
	for seed := range uint64(200) {
		dice := rand.New(rand.NewPCG(seed, 0))
		limit := spool.NewLimit(dice.Int64N(160 << 10))
		s := spool.Spool{InMemory: dice.Int64N(160 << 10), Memory: limit}
		want := make([]byte, dice.IntN(200<<10))
		_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(want)

		for rest := want; len(rest) > 0; {
			n := min(len(rest), 1+dice.IntN(100<<dice.IntN(10)))
			require.True(t, s.Append(rest[:n]))
			require.LessOrEqual(t, limit.Used.Load(), min(limit.Max, s.InMemory))
			rest = rest[n:]
		}

		got := make([]byte, s.Size())
		for offset := 0; offset < len(got); {
			n, err := s.ReadFromOffset(got[offset:min(len(got), offset+1+dice.IntN(20<<10))], int64(offset))
			require.NoError(t, err)
			offset += n
		}
		require.Equal(t, want, got, "seed %d", seed)
		s.Free()
		assert.Zero(t, limit.Used.Load())
	}
}
