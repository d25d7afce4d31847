package hostkey

import (
	"hash/maphash"
	"math/rand/v2"
	"net/http"
	"net/url"
	"sync/atomic"
)

// A Memo remembers which hosts have answered through one base transport, and in which
// version of HTTP. It is for the path of a healthy call, where a [Table] would cost a
// lock. All memos share 32 KiB, in which a host may push out another, so what it
// says is only a hint.
type Memo struct{ salt uint64 }

var (
	memoSlots [4096]atomic.Uint64 // a hash, with the major version in its lowest byte
	memoSeed  = maphash.MakeSeed()
)

// NewMemo returns the memo of base. Those for one *http.Transport are the same.
func NewMemo(base http.RoundTripper) Memo {
	if pool, ok := base.(*http.Transport); ok {
		return Memo{maphash.Comparable(memoSeed, pool)}
	}
	return Memo{rand.Uint64()}
}

func (m Memo) slot(u *url.URL) (slot *atomic.Uint64, hash uint64) {
	hash = m.salt ^ maphash.String(memoSeed, u.Host) + uint64(len(u.Scheme))<<8
	return &memoSlots[hash>>8%uint64(len(memoSlots))], hash &^ 0xff
}

// Note records that req got resp. An upgrade is always asked for in HTTP/1, and so
// tells nothing.
func (m Memo) Note(req *http.Request, resp *http.Response) {
	slot, hash := m.slot(req.URL)
	if note := hash | uint64(uint8(resp.ProtoMajor)); slot.Load() != note && req.Header["Upgrade"] == nil {
		slot.Store(note)
	}
}

// Version returns the major version in which the host of u last answered, if it has.
func (m Memo) Version(u *url.URL) (major int, answered bool) {
	slot, hash := m.slot(u)
	if note := slot.Load(); note&^0xff == hash {
		return int(note & 0xff), true
	}
	return 0, false
}
