package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/rebound/rebound"
)

// A File is a configuration that has been read and found valid.
//
// Its guards and budgets are made once, as it is read. Transports that take their
// options from the same File share them; load it again for separate ones.
type File struct {
	defaults []rebound.Option
	schedule schedule // of the defaults
	routes   []Route
}

// Load reads the file at path. The error lists what is wrong with it, a line for
// each problem, in the form "path:line: key: what is wrong; how to mend it".
func Load(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	return Parse(path, data)
}

// Reload is [Load] for a program that already runs on f.
func (f *File) Reload(path string) (*File, error) { return Load(path) }

// Parse is [Load] for a file that is in memory. Errors call it name.
func Parse(name string, data []byte) (*File, error) {
	doc := &document{name: name}
	root, err := doc.parse(data)
	if err != nil {
		return nil, err
	}
	f := &File{schedule: schedules["exponential"]}
	if root.isNull() {
		return f, nil
	}

	// Routes build on the defaults, wherever those stand in the file.
	later := func(value) {}
	given := root.block(keys{"defaults": later, "routes": later})
	defaults := newLevel()
	if v, ok := given["defaults"]; ok && !v.isNull() {
		defaults.check(v.block(defaults.keys()))
	}
	f.defaults, f.schedule = defaults.options, defaults.schedule
	if v, ok := given["routes"]; ok && !v.isNull() {
		f.routes = readRoutes(v, defaults)
	}
	if err := doc.err(); err != nil {
		return nil, err
	}
	return f, nil
}

// Options returns the file as the options of a client's transport.
//
// A client calls many hosts, so a route that has endpoints but no match.host is
// narrowed to the requests that are meant for it: those addressed to its name, as
// in http://orders/, or to one of its listed endpoints. Any other request passes
// the route by, whatever its path.
func (f *File) Options() []rebound.Option {
	opts := slices.Clone(f.defaults)
	for _, r := range f.routes {
		for _, a := range r.forClients {
			r.Match.Host = a.host
			opts = append(opts, rebound.WithRoute(r.Match, slices.Concat(a.options, r.inner)...))
		}
	}
	return opts
}

// Routes returns the routes in the order of the file, each after those inside it, for a
// program that chooses among them itself, as the gateway does.
func (f *File) Routes() []Route { return slices.Clone(f.routes) }

// CheckGateway reports why a gateway could not serve f, though a client can use it.
func (f *File) CheckGateway() error {
	if !slices.ContainsFunc(f.routes, func(r Route) bool { return r.HasEndpoints }) {
		return errors.New("no route has endpoints, so there is nowhere to send a request")
	}
	return nil
}

// RouteOptions returns the options of a transport that serves r alone: the file's
// defaults, and over them the settings of r for every request. Requests reach the
// endpoints of r if r.Outer.Name is their host. A nil r gives just the defaults.
func (f *File) RouteOptions(r *Route) []rebound.Option {
	opts := slices.Clone(f.defaults)
	if r != nil {
		opts = append(opts, rebound.WithRoute(rebound.Route{Name: r.Match.Name}, slices.Concat(r.served, r.inner)...))
	}
	return opts
}

// BackoffRange returns the shortest and the longest wait that the back-off of r
// can give before each retry. Neither is random, and neither ever shrinks from one
// retry to the next. A nil r stands for the defaults.
func (f *File) BackoffRange(r *Route) (shortest, longest rebound.Backoff) {
	if r == nil {
		return f.schedule.bounds()
	}
	return r.schedule.bounds()
}
