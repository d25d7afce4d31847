package sendonce

import (
	"hash/maphash"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/rebound/rebound/internal/neterr"
	"github.com/rebound/rebound/internal/timing"
)

// resendWaits come before each resend to a host that answers nobody. The first usually
// follows a GOAWAY, and needs only a new connection. Each is changed at random by up to
// half, or a burst would come back as one, to a connection that takes only so many.
var resendWaits = [...]time.Duration{0, 250 * time.Millisecond, 2 * time.Second, 8 * time.Second}

// maxResends bounds the resends after GOAWAYs from a host that does answer others. One that
// takes 100 requests on a connection turns some of 2,000 callers away 20 times.
const maxResends = 100

// answers counts the answers to the requests that Send may resend. Hosts share a counter at random.
var (
	answers     [256]atomic.Uint32
	answersSeed = maphash.MakeSeed()
)

func answersOf(req *http.Request) *atomic.Uint32 {
	return &answers[maphash.String(answersSeed, req.URL.Host)%uint64(len(answers))]
}

// A resendPause spaces out the resends of one attempt.
type resendPause struct {
	resends   int
	fruitless int // of those, since the host last answered anyone
	answers   uint32
}

// wait reports whether there is to be another resend after err, once it is time for it. A
// refused stream is a server shedding load, and its answers to others do not hurry that.
func (p *resendPause) wait(req *http.Request, err error) bool {
	if n := answersOf(req).Load(); n != p.answers && !neterr.RefusedStream(err) {
		p.answers, p.fruitless = n, 0
	}
	if p.resends == maxResends || p.fruitless == len(resendWaits) {
		return false
	}
	p.resends++
	p.fruitless++
	return timing.Sleep(req, timing.Scale(resendWaits[p.fruitless-1], 0.5+rand.Float64()), nil)
}
