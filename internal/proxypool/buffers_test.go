package proxypool

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlySoManyLongBodiesGetALargeBuffer(t *testing.T) {
	long, stream := Buffers{Length: 1 << 30}, Buffers{Length: -1}
	assert.Len(t, stream.Get(), smallSize)

	for range 2 { // the second time shows that they came back
		var lent [][]byte
		for range maxLarge + 2 {
			lent = append(lent, long.Get())
		}
		assert.Len(t, lent[maxLarge-1], largeSize)
		assert.Len(t, lent[maxLarge], smallSize)
		for _, buf := range lent {
			long.Put(buf)
		}
	}
}
