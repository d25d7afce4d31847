package ranges

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPropertyAHashDependsOnEveryByteAndNotOnTheWrites(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 1))
	inPieces := func(p []byte) uint64 {
		var h runningHash
		for len(p) > 0 {
			n, _ := h.Write(p[:dice.IntN(len(p)+1)])
			p = p[n:]
		}
		return h.sum()
	}
	seen := map[uint64]bool{}
	for size := range 2*blockSize + 10 {
		for changed := -1; changed < size; changed++ {
			content := make([]byte, size)
			if changed >= 0 {
				content[changed] = 1
			}
			sum := inPieces(content)
			require.Equal(t, sum, inPieces(content))
			require.False(t, seen[sum], "size %d, byte %d", size, changed)
			seen[sum] = true
		}
	}
}

func BenchmarkRunningHash(b *testing.B) {
	var h runningHash
	piece := make([]byte, 32<<10)
	b.SetBytes(int64(len(piece)))
	for b.Loop() {
		_, _ = h.Write(piece)
	}
}
