package flow

// maxWaking bounds the calls that have been woken and have yet to run.
const maxWaking = 64

// wakeups wakes the sleepers that have left a line, a few at a time. Each needs the lock of
// its lane, so a long line that was woken at once would only line up again there. It
// decides nothing: who may go has been settled by then.
type wakeups struct {
	pending []chan struct{}
	waking  int // those woken, less those that have run
}

func (u *wakeups) add(sleeper chan struct{}) {
	u.pending = append(u.pending, sleeper)
	u.wakeSome()
}

// ran comes once from each sleeper that was added, even if something else woke it first.
func (u *wakeups) ran() {
	u.waking--
	u.wakeSome()
}

func (u *wakeups) wakeSome() {
	for ; len(u.pending) > 0 && u.waking < maxWaking; u.waking++ {
		close(u.pending[0])
		u.pending = u.pending[1:]
	}
	if len(u.pending) == 0 {
		u.pending = nil // or the lane would keep the memory of its longest line
	}
}
