package hostkey

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Limit is the number of hosts at which a table forgets half of them.
const Limit = 10_000

// Worth says what would be lost with the state of a host.
type Worth uint8

// A full table forgets Spare hosts before Wanted ones, and of each kind those
// that have gone unused the longest.
const (
	Spare  Worth = iota // history at most
	Wanted              // a restraint on the host
	Held                // calls depend on it, so it is never forgotten
)

// A Table holds one T for each host. It starts no goroutine.
type Table[T any] struct {
	init  func(*Entry[T])
	worth func(*T) Worth

	entries sync.Map                 // slot → *Entry[T]
	latest  atomic.Pointer[Entry[T]] // spares a client of one host the parsing and hashing of its name
	size    atomic.Int64
	added   atomic.Int64 // serves as the clock for Entry.used

	mu      sync.Mutex // for adding
	sweepAt int64
}

// An Entry is the state of one host, and the lock that guards it. Whoever keeps
// one may lock it again, though unless it was Held the table may have moved on.
type Entry[T any] struct {
	sync.Mutex
	Host  string // as Text spells it
	State T

	key       slot
	spelling  spelling // of the URL that it was added for
	used      int64
	forgotten bool
}

// A slot is a host, or one part of it.
type slot struct {
	Key
	part uint64
}

type spelling struct{ scheme, host string }

// NewTable returns an empty table. init prepares a new entry, and worth
// is called with the entry locked.
func NewTable[T any](init func(*Entry[T]), worth func(*T) Worth) *Table[T] {
	return &Table[T]{init: init, worth: worth, sweepAt: Limit}
}

// Lock returns the entry for the host of u, locked. It adds one if there is none.
func (t *Table[T]) Lock(u *url.URL) *Entry[T] { return t.LockPart(u, 0) }

// LockPart is Lock for a table that divides its hosts. Each part counts as a host.
func (t *Table[T]) LockPart(u *url.URL, part uint64) *Entry[T] {
	for {
		if e := t.lockIfKnown(u, part); e != nil {
			return e
		}
		t.add(u, part)
	}
}

// LockIfKnown returns the entry for the host of u, locked, or nil if there is none.
// For a host with no entry it takes no lock.
func (t *Table[T]) LockIfKnown(u *url.URL) *Entry[T] { return t.lockIfKnown(u, 0) }

func (t *Table[T]) lockIfKnown(u *url.URL, part uint64) *Entry[T] {
	if t.size.Load() == 0 {
		return nil
	}
	e := t.latest.Load()
	if e == nil || e.key.part != part || e.spelling != (spelling{u.Scheme, u.Host}) {
		e = t.find(slot{Of(u), part})
	}
	if e == nil {
		return nil
	}
	e.Lock()
	if e.forgotten {
		e.Unlock()
		return nil
	}
	e.used = t.added.Load()
	return e
}

// Forget removes e, which the caller has locked.
func (t *Table[T]) Forget(e *Entry[T]) {
	if !e.forgotten {
		e.forgotten = true
		t.latest.CompareAndSwap(e, nil)
		t.entries.Delete(e.key)
		t.size.Add(-1)
	}
}

// Snapshot returns a view of each entry, taken under its lock, in order of host.
func Snapshot[T, V any](t *Table[T], view func(*Entry[T]) V) []V {
	entries := t.all()
	slices.SortFunc(entries, func(a, b *Entry[T]) int {
		return cmp.Or(strings.Compare(a.Host, b.Host), strings.Compare(a.key.Port, b.key.Port), cmp.Compare(a.key.part, b.key.part))
	})
	views := make([]V, len(entries))
	for i, e := range entries {
		e.Lock()
		views[i] = view(e)
		e.Unlock()
	}
	return views
}

func (t *Table[T]) find(key slot) *Entry[T] {
	v, _ := t.entries.Load(key)
	e, _ := v.(*Entry[T])
	return e
}

func (t *Table[T]) all() (entries []*Entry[T]) {
	for _, v := range t.entries.Range {
		if e, ok := v.(*Entry[T]); ok {
			entries = append(entries, e)
		}
	}
	return entries
}

func (t *Table[T]) add(u *url.URL, part uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.find(slot{Of(u), part}) != nil {
		return
	}
	if t.size.Load() >= t.sweepAt {
		t.sweep()
	}
	own := &url.URL{Scheme: u.Scheme, Host: strings.Clone(u.Host)} // it may be a slice of a long URL
	e := &Entry[T]{Host: Text(own), key: slot{Of(own), part}, spelling: spelling{own.Scheme, own.Host}, used: t.added.Add(1)}
	t.init(e)
	t.size.Add(1)
	e.Lock() // or it could be forgotten between the two stores
	defer e.Unlock()
	t.latest.Store(e)
	t.entries.Store(e.key, e)
}

// sweep forgets hosts until half of Limit are left, or only those that are Held.
func (t *Table[T]) sweep() {
	type ranked struct {
		entry *Entry[T]
		worth Worth
		used  int64
	}
	order := Snapshot(t, func(e *Entry[T]) ranked { return ranked{e, t.worth(&e.State), e.used} })
	slices.SortFunc(order, func(a, b ranked) int {
		return cmp.Or(cmp.Compare(a.worth, b.worth), cmp.Compare(a.used, b.used))
	})
	for _, r := range order[:max(len(order)-Limit/2, 0)] {
		e := r.entry
		e.Lock()
		if t.worth(&e.State) != Held { // asked again, since it may have changed
			t.Forget(e)
		}
		e.Unlock()
	}
	t.sweepAt = max(Limit, 2*t.size.Load())
}
