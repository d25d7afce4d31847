package sendonce

import (
	"hash/maphash"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/rebound/rebound/internal/timing"
)

// resendWaits come before each resend to a host that answers nobody. The first usually
// follows a GOAWAY, and needs only a new connection.
var resendWaits = [...]time.Duration{0, 250 * time.Millisecond, 500 * time.Millisecond, time.Second}

// maxResends bounds the resends to a host that does answer others. One that takes 100
// requests on a connection turns some of 2,000 callers away 20 times.
const maxResends = 100

// answers counts the answers to disguised requests. Hosts share a counter at random.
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

// wait reports whether there is to be another resend, once it is time for it.
func (p *resendPause) wait(req *http.Request) bool {
	if n := answersOf(req).Load(); n != p.answers {
		p.answers, p.fruitless = n, 0
	}
	if p.resends == maxResends || p.fruitless == len(resendWaits) {
		return false
	}
	p.resends++
	p.fruitless++
	return timing.Sleep(req, resendWaits[p.fruitless-1], nil)
}
