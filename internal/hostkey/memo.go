package hostkey

import (
	"hash/maphash"
	"math/rand/v2"
	"net/http"
	"net/url"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/rebound/rebound/internal/method"
)

// A Memo remembers which hosts have answered through one base transport, in which version
// of HTTP, and for how long they keep an idle connection. It is for the path of a healthy
// call, where a [Table] would cost a lock. All memos share 32 KiB, in which a host may push
// out another. Its users must be safe with a host that is forgotten.
type Memo struct{ salt uint64 }

const byWrite = 0x80

var (
	memoSlots [4096]atomic.Uint64 // a hash, a byte of seconds, the bit byWrite and the major version
	memoSeed  = maphash.MakeSeed()

	// The key is not the address of a pool, which a later one may be given.
	poolMemos sync.Map // weak.Pointer[http.Transport] → Memo
)

// NewMemo returns the memo of base. Those for one *http.Transport are the same.
func NewMemo(base http.RoundTripper) Memo {
	memo := Memo{rand.Uint64()}
	pool, _ := base.(*http.Transport)
	if pool == nil {
		return memo
	}
	key := weak.Make(pool)
	if known, ok := poolMemos.LoadOrStore(key, memo); ok {
		memo, _ = known.(Memo)
	} else {
		runtime.AddCleanup(pool, func(key weak.Pointer[http.Transport]) { poolMemos.Delete(key) }, key)
	}
	return memo
}

func (m Memo) slot(u *url.URL) (slot *atomic.Uint64, hash uint64) {
	hash = m.salt ^ maphash.String(memoSeed, u.Host) + uint64(len(u.Scheme))<<16
	return &memoSlots[hash>>16%uint64(len(memoSlots))], hash &^ 0xffff
}

// Note records that req got resp. An upgrade is always asked for in HTTP/1, and so
// tells nothing. A GET to a known host is spared the look at the headers.
func (m Memo) Note(req *http.Request, resp *http.Response) {
	slot, hash := m.slot(req.URL)
	old, note := slot.Load(), hash|uint64(resp.ProtoMajor&0x7f)
	known := old&^(0xff00|byWrite) == note
	switch {
	case known && req.Method == http.MethodGet:
		return
	case !method.Safe(req.Method), known && old&byWrite != 0:
		note |= byWrite
	}
	if note |= keepAliveSeconds(resp) << 8; note != old && req.Header["Upgrade"] == nil {
		slot.Store(note)
	}
}

// keepAliveSeconds reads "Keep-Alive: timeout=5, max=100". No pool keeps an idle connection
// for so long that more than a byte would matter.
func keepAliveSeconds(resp *http.Response) uint64 {
	values := resp.Header["Keep-Alive"]
	if len(values) == 0 || resp.ProtoMajor != 1 {
		return 0
	}
	for param := range strings.SplitSeq(values[0], ",") {
		if name, value, _ := strings.Cut(param, "="); strings.EqualFold(strings.TrimSpace(name), "timeout") {
			seconds, _ := strconv.ParseUint(strings.Trim(value, ` "`), 10, 8)
			return seconds
		}
	}
	return 0
}

func (m Memo) load(u *url.URL) (note uint64, found bool) {
	slot, hash := m.slot(u)
	if note = slot.Load(); note&^0xffff != hash {
		return 0, false
	}
	return note, true
}

// Version returns the major version in which the host of u last answered, if it has.
func (m Memo) Version(u *url.URL) (major int, answered bool) {
	note, found := m.load(u)
	return int(note & 0x7f), found
}

// AnsweredAWrite reports whether a request that is not safe has been answered in that version.
func (m Memo) AnsweredAWrite(u *url.URL) bool {
	note, _ := m.load(u)
	return note&byWrite != 0
}

// KeepAlive returns for how long the host of u says that it keeps an idle connection, or zero.
func (m Memo) KeepAlive(u *url.URL) time.Duration {
	note, _ := m.load(u)
	return time.Duration(note>>8&0xff) * time.Second
}
