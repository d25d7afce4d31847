package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/tlsname"
)

// A File is a configuration that has been read and found valid.
//
// Its guards and budgets are made once, as it is read. Transports that take their
// options from the same File share them; load it again for separate ones.
type File struct {
	name     string
	defaults []rebound.Option
	opaque   opaque // of the defaults
	routes   []Route
	needs    []need
	state    state
}

// Load reads the file at path, and the variables, secret files and certificates that it
// names. The error lists what is wrong, a line for each problem, in the form
// "path:line: key: what is wrong; how to mend it".
//
// While requests need them, those files are read again once a second. If one has become
// unreadable or invalid, the last good value stays in use.
func Load(path string) (*File, error) { return load(path, new(document)) }

// LoadWithoutSecrets is [Load] for a program that may never send a request on some routes. It
// reads a secret or certificate only when a request needs it, and that request fails if it cannot.
func LoadWithoutSecrets(path string) (*File, error) { return load(path, &document{lazy: true}) }

// Parse is [Load] for a file that is in memory. Errors call it name, and relative paths in it
// start at the folder of name.
func Parse(name string, data []byte) (*File, error) { return (&document{name: name}).read(data) }

func load(path string, doc *document) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	doc.name = path
	return doc.read(data)
}

func (d *document) read(data []byte) (*File, error) {
	root, err := d.parse(data)
	if err != nil {
		return nil, err
	}
	d.values, d.tls = map[valueSource]func() (string, error){}, map[tlsBlock]*tlsname.Source{}
	d.variables = map[string]bool{}
	d.state = state{options: map[stateKey]rebound.Option{}, pools: map[stateKey]keptPool{}}
	f := &File{name: d.name, opaque: newLevel().opaque, state: d.state}
	if root.isNull() {
		return f, nil
	}

	// Routes build on the defaults, wherever those stand in the file.
	later := func(value) {}
	given := root.block(keys{"defaults": later, "routes": later})
	defaults := newLevel()
	if v, ok := given["defaults"]; ok && !v.isNull() {
		defaults.check(v.block(defaults.keys()))
		d.carryOver(defaults, "")
	}
	f.defaults, f.opaque = defaults.options, defaults.opaque
	if v, ok := given["routes"]; ok && !v.isNull() {
		f.routes = readRoutes(v, defaults)
	}
	if f.needs = d.needs; !d.lazy {
		d.checkNeeds()
	}
	if err := d.err(); err != nil {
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

// CheckGateway reports why a gateway could not serve f here and now: no route has endpoints,
// or, after [LoadWithoutSecrets], a secret or certificate cannot be read.
func (f *File) CheckGateway() error {
	if !slices.ContainsFunc(f.routes, func(r Route) bool { return r.HasEndpoints }) {
		return errors.New("no route has endpoints, so there is nowhere to send a request")
	}
	doc := document{name: f.name, needs: f.needs}
	doc.checkNeeds()
	return doc.err()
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
	return f.opaqueOf(r).schedule.bounds()
}

// AllowedFailures returns the allow_when list that holds for r, as it is written. A nil r
// stands for the defaults.
func (f *File) AllowedFailures(r *Route) []string {
	return slices.Clone(f.opaqueOf(r).safeFailures)
}

func (f *File) opaqueOf(r *Route) opaque {
	if r == nil {
		return f.opaque
	}
	return r.opaque
}
