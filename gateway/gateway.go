package gateway

import (
	"cmp"
	"crypto/tls"
	"errors"
	"log"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/config"
	"github.com/rebound/rebound/internal/defaults"
	"github.com/rebound/rebound/internal/proxypool"
	"github.com/rebound/rebound/internal/urlpath"
	"github.com/rebound/rebound/otelrebound"
)

// Config holds what a [Gateway] does not take from its file. The zero value works.
type Config struct {
	// Logger gets retries, the changes of guards and the gateway's own troubles.
	// AccessLog gets a record for each request. Nil is silence, for either.
	Logger    *slog.Logger
	AccessLog *slog.Logger

	// Telemetry, if set, measures and traces every route, and measures what clients see.
	Telemetry *otelrebound.Telemetry

	// Options apply to every route, beneath the file's defaults. They are for what
	// a file cannot say, such as a Strategy or a hook that signs requests.
	Options []rebound.Option

	// TLS is for all https endpoints. A route's tls key lies over it.
	TLS *tls.Config

	// TrustedProxies are the networks of the proxies in front of the gateway, such as a
	// TLS terminator. Their X-Forwarded-* headers are passed on, and name the client in
	// the access log. Anyone else's are replaced. Forwarded, X-Real-IP, X-Client-IP,
	// True-Client-IP, X-Original-URL and X-Rewrite-URL are dropped whoever sends them, and
	// so is any of these that is spelled with underscores.
	TrustedProxies []netip.Prefix

	// ClientTimeout is how long a client may take over its headers, and how long it
	// may leave the gateway waiting for a piece of its body or for room to write.
	// It is no limit on a whole transfer, but a client must take a piece of up to 32 KiB
	// in that time. The default is 30 seconds.
	ClientTimeout time.Duration

	// DrainTimeout is how long Serve lets open requests finish once it is told to
	// stop. The default is 25 seconds.
	DrainTimeout time.Duration
}

// A Gateway is a retrying reverse proxy. It is safe for concurrent use.
type Gateway struct {
	cfg      Config
	options  []rebound.Option // of every route
	trusted  trustedProxies
	metrics  *clientMetrics // nil without Telemetry
	errorLog *log.Logger

	// The connections outlast the routes, so that a reload finds them warm.
	pool, h2c *http.Transport

	reloading sync.Mutex
	table     atomic.Pointer[table]
}

// New returns a gateway for the routes of f, at least one of which must have
// endpoints. It makes no connection and looks no name up. Close it when done.
func New(f *config.File, cfg Config) (*Gateway, error) {
	if cfg.ClientTimeout < 0 || cfg.DrainTimeout < 0 {
		return nil, errors.New("gateway: ClientTimeout and DrainTimeout cannot be negative")
	}
	if slices.ContainsFunc(cfg.TrustedProxies, func(n netip.Prefix) bool { return !n.IsValid() }) {
		return nil, errors.New("gateway: one of the TrustedProxies is not a valid prefix")
	}
	cfg.ClientTimeout = cmp.Or(cfg.ClientTimeout, 30*time.Second)
	cfg.DrainTimeout = cmp.Or(cfg.DrainTimeout, 25*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	g := &Gateway{
		cfg: cfg, options: cfg.routeOptions(), trusted: newTrustedProxies(cfg.TrustedProxies),
		errorLog: slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelWarn),
	}
	err := rebound.Check(g.options...)
	if err == nil && cfg.Telemetry != nil {
		g.metrics, err = newClientMetrics(cfg.Telemetry.Meter())
	}
	if err != nil {
		return nil, err
	}

	g.pool, g.h2c = proxypool.New(), proxypool.New()
	g.pool.TLSClientConfig = cfg.TLS.Clone()
	g.h2c.Protocols = new(http.Protocols)
	g.h2c.Protocols.SetUnencryptedHTTP2(true)
	g.table.Store(new(table))
	if err := g.Reload(f); err != nil {
		return nil, err
	}
	return g, nil
}

// routeOptions returns what lies beneath the file on every route.
func (c *Config) routeOptions() []rebound.Option {
	// Each route has a transport of its own, and all share one limit, through reloads too.
	opts := slices.Concat([]rebound.Option{rebound.WithMemoryLimit(defaults.MemoryLimit)}, c.Options)
	opts = append(opts, rebound.WithLogger(c.Logger))
	if c.Telemetry != nil {
		opts = append(opts, c.Telemetry.Options()...)
	}
	return opts
}

// Reload gives new requests the routes of f, while those under way finish with the old.
// On an error nothing changes.
//
// Connections stay open, and those to an endpoint that f no longer has close after 90
// idle seconds. If f comes from [config.File.Reload], what did not change also keeps the
// health of its endpoints, the state of its guards and its pace.
func (g *Gateway) Reload(f *config.File) error {
	g.reloading.Lock()
	defer g.reloading.Unlock()
	t, err := g.newTable(f, g.table.Load())
	if err != nil {
		return err
	}
	old := g.table.Swap(t)
	old.retire(func() { old.closeIdle(g.table.Load()) })
	return nil
}

// Close takes g out of its Telemetry, and closes its connections to endpoints
// once no request is under way.
func (g *Gateway) Close() {
	t := g.table.Load()
	t.retire(func() {
		t.closeIdle(new(table))
		g.pool.CloseIdleConnections()
		g.h2c.CloseIdleConnections()
	})
}

// ServeHTTP sends req on to an endpoint of its route.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	t := g.table.Load()
	t.enter()
	defer t.leave()

	x := newExchange(w, req, g)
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
	case x.route.PreserveHost && !httpguts.ValidHostHeader(req.Host): // the HTTP/2 server does not check it
		x.answer(http.StatusBadRequest)
	default:
		x.forward()
	}
}
