package sqlite

import (
	"database/sql"
	"slices"
)

// These bound the cost of a claim, however many entries and hosts are waiting.
const (
	frontHosts = 64
	backHosts  = 64
	handSize   = 64 // entries of one host

	// Between these, a claim sweeps as many hosts as its worker may hold claims.
	minSwept = 256
	maxSwept = 1024
)

// admissions keeps the slots that a worker has granted, for a transaction that is
// tried again.
type admissions struct {
	admit   func(host string) bool
	granted map[string]int
}

func (a admissions) fromTheStart() (admit func(host string) bool) {
	used := map[string]int{}
	return func(host string) bool {
		if used[host] == a.granted[host] {
			if !a.admit(host) {
				return false
			}
			a.granted[host]++
		}
		used[host]++
		return true
	}
}

// A place is where a host stands in the line.
type place struct {
	turn int64
	host string
	due  sql.NullInt64 // of its first pending entry
}

// candidates returns hosts whose turn has come, the front of the line first.
//
// Hosts that a worker refuses keep their places, and thousands may. So it also looks
// at the back, where a host stands that is new or was just served, and at a part of
// the middle that moves on with each call.
func (c *consumer) candidates(w *writer, now int64) (hosts []place) {
	seen := map[string]bool{}
	read := func(rest string, args ...any) (last place, n int) {
		w.query(func(rows *sql.Rows) error {
			err := rows.Scan(&last.turn, &last.host, &last.due)
			if n++; !seen[last.host] {
				hosts, seen[last.host] = append(hosts, last), true
			}
			return err
		}, `SELECT turn, host, (SELECT min(due) FROM entries WHERE host = hosts.host AND due IS NOT NULL)
			FROM hosts WHERE turn <= ? `+rest, append([]any{now}, args...)...)
		return last, n
	}
	front, n := read(`ORDER BY turn, host LIMIT ?`, frontHosts)
	if n < frontHosts {
		return hosts
	}
	read(`ORDER BY turn DESC, host DESC LIMIT ?`, backHosts)
	if c.swept.turn < front.turn {
		c.swept = front
	}
	if c.swept, n = read(`AND (turn, host) > (?, ?) ORDER BY turn, host LIMIT ?`, c.swept.turn, c.swept.host, c.sweep); n < c.sweep {
		c.swept = place{}
	}
	return hosts
}

// pick deals out due entries, one to each host in a round, and sends the hosts that
// it served to the back of the line.
func (c *consumer) pick(w *writer, now int64, admit func(host string) bool) (picked []int64) {
	type hand struct {
		host string
		due  []int64
	}
	var hands []hand
	for _, p := range c.candidates(w, now) {
		switch {
		case !p.due.Valid:
			w.exec(`DELETE FROM hosts WHERE host = ?`, p.host)
			c.store.wake() // it may have kept a host with work out of this round
		case p.due.Int64 > now:
			w.exec(`UPDATE hosts SET turn = ? WHERE host = ?`, p.due, p.host)
			c.store.wake()
		case admit(p.host):
			w.exec(`UPDATE hosts SET turn = ? WHERE host = ?`, now, p.host)
			hands = append(hands, hand{p.host, column[int64](w,
				`SELECT seq FROM entries WHERE host = ? AND due <= ? ORDER BY due LIMIT ?`, p.host, now, handSize)})
		}
	}
	for round := 0; len(hands) > 0; round++ {
		if round == handSize {
			c.store.wake()
		}
		hands = slices.DeleteFunc(hands, func(h hand) bool { return round >= len(h.due) || round > 0 && !admit(h.host) })
		for _, h := range hands {
			picked = append(picked, h.due[round])
		}
	}
	return picked
}
