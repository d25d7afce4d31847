package queue

import "time"

// Stats holds the counts of each host, by the names that [Filter.Hosts] takes. Under
// the empty name are the requests whose host the store cannot tell.
type Stats map[string]HostStats

// HostStats counts the requests of one host.
type HostStats struct {
	Pending int       `json:"pending"`
	Dead    int       `json:"dead"`
	Oldest  time.Time `json:"oldest,omitzero"` // when the oldest pending request was added
}

// Add counts e.
func (s Stats) Add(e Entry) {
	one := HostStats{Pending: 1, Oldest: e.Added}
	if e.State == Dead {
		one = HostStats{Dead: 1}
	}
	s[e.Host] = s[e.Host].Plus(one)
}

// Plus returns the counts of both together.
func (h HostStats) Plus(other HostStats) HostStats {
	if h.Oldest.IsZero() || !other.Oldest.IsZero() && other.Oldest.Before(h.Oldest) {
		h.Oldest = other.Oldest
	}
	return HostStats{Pending: h.Pending + other.Pending, Dead: h.Dead + other.Dead, Oldest: h.Oldest}
}
