package queue

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"time"
)

// ErrFormat is in the error of a store that is damaged, is of an unknown version
// or is not a queue at all. Such a store is left as it is.
var ErrFormat = errors.New("not a usable queue store")

// A Store keeps entries durably, and knows nothing of HTTP. It is safe for
// concurrent use, also by several processes. Package queuetest checks one.
//
// It may also be a [BatchAdder], an [Advancer] or a [Counter]. A [Filter] that it is
// given has only IDs and State.
type Store interface {
	// Add returns nil only once e, which is pending, would survive a crash.
	Add(ctx context.Context, e Entry) error

	// Consume starts a worker that will hold at most capacity claims at once.
	Consume(ctx context.Context, capacity int) (Consumer, error)

	// Entries yields the entries that match f. An error ends the sequence.
	Entries(ctx context.Context, f Filter) iter.Seq2[Entry, error]

	// Revive makes the dead entries with these ids due now, with no deliveries
	// counted; all dead entries if there are no ids. It returns the ids of those
	// it revived, also with an error.
	Revive(ctx context.Context, ids []string) ([]string, error)

	// Remove deletes the entries that match f, and returns ids as Revive does.
	Remove(ctx context.Context, f Filter) ([]string, error)
}

// A BatchAdder is a [Store] that adds many entries faster than one by one.
type BatchAdder interface {
	// AddAll adds the entries in order, and returns nil only once all of them would
	// survive a crash.
	AddAll(ctx context.Context, entries []Entry) error
}

// An Advancer is a [Store] that can end a wait early.
type Advancer interface {
	// Advance makes the pending entries with these ids due now; all of them if there
	// are no ids. It does not change one that is claimed or is due already. It returns
	// the ids of all that it found, also with an error.
	Advance(ctx context.Context, ids []string) ([]string, error)
}

// A Counter is a [Store] that counts its entries faster than it can list them.
type Counter interface {
	Count(ctx context.Context) (Stats, error)
}

// An Entry is a request as a [Store] sees it.
type Entry struct {
	ID      string
	Host    string // entries with the same host take their turns together
	Request []byte // encoded; a store never looks inside
	Added   time.Time
	Progress
}

// Progress is how far a request has come. It is all that changes in an [Entry].
type Progress struct {
	State State `json:"state"`

	// Due is the earliest time of the next delivery, and zero unless the request
	// is pending. A store may round it up to a millisecond.
	Due time.Time `json:"due,omitzero"`

	// Deliveries counts those that have ended.
	Deliveries int `json:"deliveries"`

	// Status and Error are what the last try met. Error is one printable line, with
	// no credentials or query strings of URLs in it.
	Status int    `json:"status,omitzero"`
	Error  string `json:"error,omitzero"`
}

// A State is where a request stands.
type State string

// The states of a request.
const (
	Pending   State = "pending"   // waiting, or being delivered
	Dead      State = "dead"      // given up, and kept
	Delivered State = "delivered" // answered with a 2xx, and no longer stored
)

// A Filter picks requests. A request matches if it meets every field that is set.
type Filter struct {
	IDs   []string
	State State

	// Hosts are written as in the URL, with the port if that has one, in any letter case.
	Hosts []string

	// Statuses are those of the last try. A request that has had no answer has 0.
	Statuses []int
}

func (f Filter) isZero() bool { return len(f.IDs) == 0 && f.State == "" && !f.hasHostOrStatus() }

func (f Filter) hasHostOrStatus() bool { return len(f.Hosts) > 0 || len(f.Statuses) > 0 }

func (f Filter) matchesHostAndStatus(e Entry) bool {
	isHost := func(host string) bool { return strings.EqualFold(host, e.Host) }
	return (len(f.Hosts) == 0 || slices.ContainsFunc(f.Hosts, isHost)) &&
		(len(f.Statuses) == 0 || slices.Contains(f.Statuses, e.Status))
}

// A Consumer hands entries to one worker, which calls it from one goroutine.
// After an error the worker closes it and starts another.
type Consumer interface {
	// Claim takes entries that are due, and does not wait for more. It offers the
	// host of each to admit, and takes the entry only if the answer is true. Hosts
	// take turns, and those that are not admitted do not hold up the others.
	Claim(ctx context.Context, admit func(host string) bool) ([]Claim, error)

	// Ready signals that Claim may find something. Workers also poll.
	Ready() <-chan struct{}

	// Empty reports whether no entry is pending, now or later.
	Empty(ctx context.Context) (bool, error)

	// Close ends the consumer. Claims that were not settled pass to other workers,
	// as they do when a process dies. It may be called again.
	Close()
}

// A Claim is the sole right to deliver an entry.
type Claim struct {
	Entry

	// Held ends if the right is lost, and another worker may have the entry.
	Held context.Context

	// Settle ends the claim, and returns nil once the new progress is stored. An
	// entry that is Delivered is removed. A claim that was lost changes nothing
	// and gives an error. It may be called from any goroutine, once.
	Settle func(context.Context, Progress) error
}
