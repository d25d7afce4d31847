package config

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/access"
)

// Reload is [Load] for a program that already runs on f. The new File keeps what f has learned:
//
//   - a pool, guard, budget or memory limit is the same one, if its settings are the same;
//   - an endpoint keeps its health, even if others came or went or their weights changed.
//
// A route is known by its name, or by its match if it has none. f is not changed, and serves
// the requests under way. After those, call CloseIdleConnections on its transports, which also
// stops their health checks.
func (f *File) Reload(path string) (*File, error) {
	return load(path, &document{earlier: f.state})
}

// state is the parts of a File that change as it is used.
type state struct {
	options map[stateKey]rebound.Option
	pools   map[stateKey]keptPool
}

type stateKey struct {
	owner    string // the identity of a route, or "" for the defaults
	settings string // all that must be the same for the state to hold
}

// identity says which route of another version of the file is the same as r. The number in a
// made-up name changes when a route is put before it.
func (r *Route) identity(given map[string]value) string {
	if _, named := given["name"]; named {
		return r.Match.Name
	}
	return fmt.Sprintf("%q %q %q", r.Match.Host, r.Match.PathPrefix, r.Match.Methods)
}

// A stateful is an option that holds state, and its settings as in a stateKey.
type stateful struct {
	option   rebound.Option
	settings string
}

func (l *level) addStateful(option rebound.Option, settings string) {
	l.stateful = append(l.stateful, stateful{option, settings})
}

// carryOver adds the stateful options of l to the others, each from the earlier file if that has it.
func (d *document) carryOver(l *level, owner string) {
	for _, s := range l.stateful {
		key := stateKey{owner, s.settings}
		if earlier, ok := d.earlier.options[key]; ok {
			s.option = earlier
		}
		d.state.options[key] = s.option
		l.add(s.option)
	}
}

// A keptPool is a pool, and all that its requests and health checks depend on.
type keptPool struct {
	pool      *failover.Pool
	cfg       failover.Config
	endpoints []failover.Endpoint
	h2c       bool
	access    access.Route
}

func (k keptPool) sameAs(other keptPool) bool {
	sameHeader := func(a, b access.Header) bool { return a.String() == b.String() && a.Text == b.Text }
	return reflect.DeepEqual(k.cfg, other.cfg) && slices.Equal(k.endpoints, other.endpoints) && k.h2c == other.h2c &&
		slices.EqualFunc(k.access.Headers, other.access.Headers, sameHeader) && k.access.DescribeTLS() == other.access.DescribeTLS()
}

// keepPool returns the earlier file's pool if nothing about it has changed, and else fresh.pool with
// that one's health. To change the earlier one would send old secrets to new endpoints.
func (d *document) keepPool(key stateKey, fresh keptPool) *failover.Pool {
	switch earlier, ok := d.earlier.pools[key]; {
	case ok && earlier.sameAs(fresh):
		fresh.pool = earlier.pool
	case ok:
		fresh.pool.Inherit(earlier.pool)
	}
	d.state.pools[key] = fresh
	return fresh.pool
}
