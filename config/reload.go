package config

import (
	"fmt"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/failover"
)

// Reload is [Load] for a program that already runs on f. The new File keeps what f has learned:
//
//   - a guard, budget or memory limit is the same one, if its settings are the same;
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
	pools   map[stateKey]*failover.Pool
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

// inherit gives pool the health that the earlier file's had. The pool itself is never carried over:
// the old routes would send their secrets to new endpoints, and its checks would use old ones.
func (d *document) inherit(pool *failover.Pool, key stateKey) {
	if earlier := d.earlier.pools[key]; earlier != nil {
		pool.Inherit(earlier)
	}
	d.state.pools[key] = pool
}
