// Package proxy is "rebound proxy", which runs package gateway as a process: it adds
// the listeners, the signals, the log and the metrics.
package proxy

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"strings"
	"time"
	"unicode"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/rebound/rebound/config"
	"github.com/rebound/rebound/gateway"
	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/daemon"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/proxypool"
	"github.com/rebound/rebound/internal/redact"
)

type command struct {
	path, listen, admin, logFormat string
	accessLog, check               bool
	cfg                            gateway.Config

	registry *prometheus.Registry
	file     *config.File // the one in force
	gateway  *gateway.Gateway
}

// NewCommand returns "rebound proxy".
func NewCommand() *cobra.Command {
	p := command{cfg: gateway.Config{ClientTimeout: 30 * time.Second, DrainTimeout: 25 * time.Second}, registry: prometheus.NewRegistry()}
	cmd := &cobra.Command{
		Use:   "proxy --config FILE [--listen ADDR]",
		Short: "Run a retrying gateway in front of the endpoints in a configuration file",
		Long: `Proxy sends each request to the endpoints of the first route that it matches, with
that route's retries and guards. It logs to stderr, at most 50 ms late.

SIGHUP reloads the file, with its secrets and certificates. What did not change keeps
its state and connections. If the new file is bad, the old one stays in force.
SIGTERM or SIGINT lets open requests finish, and then exits.`,
		Example: `  rebound proxy --config rebound.yaml --listen 127.0.0.1:8080 --admin 127.0.0.1:9090
  rebound proxy --config rebound.yaml --check`,
		Args: cobra.NoArgs,
		RunE: p.run,
	}
	flags := cmd.Flags()
	flags.Func("config", "the configuration `file`", cli.SetPath(&p.path))
	flags.BoolVar(&p.check, "check", false, "read the file, its secrets and its certificates, and exit without listening or sending")
	flags.StringVar(&p.listen, "listen", "127.0.0.1:8080", "the `address` to serve; a port alone is on loopback, and 0.0.0.0:PORT is every interface")
	flags.StringVar(&p.admin, "admin", "", "an `address` for /healthz and /metrics (default none)")
	flags.Func("trusted-proxies", "the `networks` or addresses whose X-Forwarded-* headers are kept, as in 10.0.0.0/8,::1 (default none)", p.trust)
	flags.StringVar(&p.logFormat, "log-format", "text", "the `format` of the log: text or json")
	flags.BoolVar(&p.accessLog, "access-log", true, "log every request; --access-log=false turns it off")
	flags.Func("client-timeout", "the `time` for which a client may stall, in sending or in reading (default 30s)", cli.SetSeconds(&p.cfg.ClientTimeout))
	flags.Func("drain-timeout", "the `time` that open requests get to finish after SIGTERM (default 25s)", cli.SetSeconds(&p.cfg.DrainTimeout))
	cobra.CheckErr(cmd.MarkFlagRequired("config"))
	return cmd
}

// trust adds a list to the trusted proxies. A bare address is a network of one.
func (p *command) trust(list string) error {
	for _, text := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		if strings.Contains(text, "%") {
			return fmt.Errorf("%q has a zone; leave it out, since an address is trusted on every interface", text)
		}
		network, err := netip.ParsePrefix(text)
		if addr, notBare := netip.ParseAddr(strings.Trim(text, "[]")); notBare == nil {
			network, err = addr.Prefix(addr.BitLen())
		}
		if err != nil {
			return fmt.Errorf("%q is neither a network such as 10.0.0.0/8 nor an IP address", text)
		}
		p.cfg.TrustedProxies = append(p.cfg.TrustedProxies, network)
	}
	return nil
}

func (p *command) run(cmd *cobra.Command, _ []string) error {
	hangups, stop := daemon.Hangups()
	defer stop()
	out := newBatchWriter(cmd.ErrOrStderr())
	defer out.flush()
	if err := p.build(out); err != nil {
		return err
	}
	defer p.gateway.Close()
	if p.check {
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s is ready to serve.\n", redact.Printable(p.path))
		return err
	}

	listener, err := daemon.Listen("--listen", p.listen)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	ctx, log, reloads := cmd.Context(), p.cfg.Logger, newReloadMetrics(p.registry)
	if p.admin != "" {
		admin, err := daemon.ServeAdmin(ctx, p.admin, p.registry, log)
		if err != nil {
			return err
		}
		defer func() { _ = admin.Close() }()
	}
	defer proxypool.RaiseHeapFloor()()

	log.Info("listening", "address", listener.Addr().String())
	out.flush()
	defer context.AfterFunc(ctx, func() { log.Info("draining") })()
	served := make(chan error, 1)
	go func() { served <- p.gateway.Serve(ctx, listener) }()
	for {
		select {
		case <-hangups:
			err := p.reload()
			reloads.record(err)
			daemon.LogReload(log, p.path, err)
		case err := <-served:
			return err
		}
	}
}

// build makes the gateway, which logs to out. It is all of a start that needs no network.
func (p *command) build(out io.Writer) (err error) {
	if p.cfg.ClientTimeout <= 0 || p.cfg.DrainTimeout <= 0 {
		return exit.Errorf(exit.Usage, "--client-timeout and --drain-timeout must be above zero")
	}
	switch strings.ToLower(p.logFormat) {
	case "text":
		p.cfg.Logger = slog.New(slog.NewTextHandler(out, nil))
	case "json":
		p.cfg.Logger = slog.New(slog.NewJSONHandler(out, nil))
	default:
		return exit.Errorf(exit.Usage, "--log-format must be text or json, not %q", p.logFormat)
	}
	if p.accessLog {
		p.cfg.AccessLog = p.cfg.Logger
	}
	if _, err := daemon.Address("--listen", p.listen); err != nil {
		return err
	}
	if p.admin != "" {
		if _, err := daemon.Address("--admin", p.admin); err != nil {
			return err
		}
		if p.cfg.Telemetry, err = newTelemetry(p.registry); err != nil {
			return err
		}
	}
	if p.file, err = config.Load(p.path); err != nil {
		return err
	}
	if p.gateway, err = gateway.New(p.file, p.cfg); err != nil {
		return fmt.Errorf("%s: %w", p.path, err)
	}
	return nil
}

func (p *command) reload() error {
	file, err := p.file.Reload(p.path)
	if err != nil {
		return err
	}
	if err := p.gateway.Reload(file); err != nil {
		return fmt.Errorf("%s: %w", p.path, err)
	}
	p.file = file
	return nil
}
