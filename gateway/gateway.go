package gateway

import (
	"cmp"
	"crypto/tls"
	"errors"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/config"
	"github.com/rebound/rebound/internal/defaults"
	"github.com/rebound/rebound/internal/urlpath"
	"github.com/rebound/rebound/otelrebound"
)

// Config holds what a [Gateway] does not take from its file. The zero value works.
type Config struct {
	// Logger gets retries, the changes of guards and the gateway's own troubles.
	// AccessLog gets a record for each request. Nil is silence, for either.
	Logger    *slog.Logger
	AccessLog *slog.Logger

	// Telemetry, if set, measures and traces every route.
	Telemetry *otelrebound.Telemetry

	// Options apply to every route, beneath the file's defaults. They are for what
	// a file cannot say, such as a Strategy or a hook that signs requests.
	Options []rebound.Option

	// TLS is for https endpoints that need a private CA or a client certificate.
	TLS *tls.Config

	// ClientTimeout is how long a client may take over its headers, and how long it
	// may leave the gateway waiting for a piece of its body or for room to write.
	// It is no limit on a whole transfer. The default is 30 seconds.
	ClientTimeout time.Duration

	// DrainTimeout is how long Serve lets open requests finish once it is told to
	// stop. The default is 25 seconds.
	DrainTimeout time.Duration
}

// A Gateway is a retrying reverse proxy. It is safe for concurrent use.
type Gateway struct {
	cfg   Config
	table atomic.Pointer[table]
}

// New returns a gateway for the routes of f, at least one of which must have
// endpoints. Close it when done.
func New(f *config.File, cfg Config) (*Gateway, error) {
	if cfg.ClientTimeout < 0 || cfg.DrainTimeout < 0 {
		return nil, errors.New("gateway: ClientTimeout and DrainTimeout cannot be negative")
	}
	cfg.ClientTimeout = cmp.Or(cfg.ClientTimeout, 30*time.Second)
	cfg.DrainTimeout = cmp.Or(cfg.DrainTimeout, 25*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	// Each route has a transport of its own, and all share one limit, through reloads too.
	cfg.Options = append([]rebound.Option{rebound.WithMemoryLimit(defaults.MemoryLimit)}, cfg.Options...)
	g := &Gateway{cfg: cfg}
	if err := g.Reload(f); err != nil {
		return nil, err
	}
	return g, nil
}

// Reload gives new requests the routes of f. Those under way finish with the old
// routes, whose connections are closed after them. On an error nothing changes.
func (g *Gateway) Reload(f *config.File) error {
	t, err := newTable(f, g.cfg)
	if err != nil {
		return err
	}
	if old := g.table.Swap(t); old != nil {
		old.retire()
	}
	return nil
}

// Close takes g out of its Telemetry, and closes its connections to endpoints
// once no request is under way.
func (g *Gateway) Close() { g.table.Load().retire() }

// ServeHTTP sends req on to an endpoint of its route.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	t := g.table.Load()
	t.enter()
	defer t.leave()

	x := newExchange(w, req, &g.cfg)
	defer x.end() // ReverseProxy panics to abort a response that broke

	if req.Method == http.MethodConnect {
		x.answer(http.StatusMethodNotAllowed)
		return
	}
	switch x.route, x.path, x.err = urlpath.Route(req, t.first); {
	case x.err != nil:
		x.answer(http.StatusBadRequest)
	case x.route == nil || !x.route.HasEndpoints:
		x.answer(http.StatusNotFound)
	default:
		x.forward()
	}
}
