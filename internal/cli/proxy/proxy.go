// Package proxy is "rebound proxy", which runs package gateway as a process: it adds
// the listeners, the signals, the log and the metrics.
package proxy

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rebound/rebound/config"
	"github.com/rebound/rebound/gateway"
	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/daemon"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/proxypool"
)

type command struct {
	path, listen, admin, logFormat string
	accessLog                      bool
	cfg                            gateway.Config
}

// NewCommand returns "rebound proxy".
func NewCommand() *cobra.Command {
	p := command{cfg: gateway.Config{ClientTimeout: 30 * time.Second, DrainTimeout: 25 * time.Second}}
	cmd := &cobra.Command{
		Use:   "proxy --config FILE [--listen ADDR]",
		Short: "Run a retrying gateway in front of the endpoints in a configuration file",
		Long: `Proxy sends each request to the endpoints of the first route that it matches, with
that route's retries and guards. It logs to stderr.

SIGHUP reloads the file; if the new one is bad, the old one stays in force.
SIGTERM or SIGINT lets open requests finish, and then exits.`,
		Example: "  rebound proxy --config rebound.yaml --listen 127.0.0.1:8080 --admin 127.0.0.1:9090",
		Args:    cobra.NoArgs,
		RunE:    p.run,
	}
	flags := cmd.Flags()
	flags.Func("config", "the configuration `file`", cli.SetPath(&p.path))
	flags.StringVar(&p.listen, "listen", "127.0.0.1:8080", "the `address` to serve; a port alone is on loopback, and 0.0.0.0:PORT is every interface")
	flags.StringVar(&p.admin, "admin", "", "an `address` for /healthz and /metrics (default none)")
	flags.StringVar(&p.logFormat, "log-format", "text", "the `format` of the log: text or json")
	flags.BoolVar(&p.accessLog, "access-log", true, "log every request; --access-log=false turns it off")
	flags.Func("client-timeout", "the `time` for which a client may stall, in sending or in reading (default 30s)", cli.SetSeconds(&p.cfg.ClientTimeout))
	flags.Func("drain-timeout", "the `time` that open requests get to finish after SIGTERM (default 25s)", cli.SetSeconds(&p.cfg.DrainTimeout))
	cobra.CheckErr(cmd.MarkFlagRequired("config"))
	return cmd
}

func (p *command) run(cmd *cobra.Command, _ []string) error {
	if p.cfg.ClientTimeout <= 0 || p.cfg.DrainTimeout <= 0 {
		return exit.Errorf(exit.Usage, "--client-timeout and --drain-timeout must be above zero")
	}
	hangups, stop := daemon.Hangups()
	defer stop()

	out := newBatchWriter(cmd.ErrOrStderr())
	defer out.flush()
	var log *slog.Logger
	switch strings.ToLower(p.logFormat) {
	case "text":
		log = slog.New(slog.NewTextHandler(out, nil))
	case "json":
		log = slog.New(slog.NewJSONHandler(out, nil))
	default:
		return exit.Errorf(exit.Usage, "--log-format must be text or json, not %q", p.logFormat)
	}
	if p.cfg.Logger = log; p.accessLog {
		p.cfg.AccessLog = log
	}

	file, err := config.Load(p.path)
	if err != nil {
		return err
	}
	listener, err := daemon.Listen("--listen", p.listen)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	ctx := cmd.Context()
	if p.admin != "" {
		admin, err := startAdmin(ctx, p.admin, log)
		if err != nil {
			return err
		}
		defer admin.close()
		p.cfg.Telemetry = admin.telemetry
	}
	g, err := gateway.New(file, p.cfg)
	if err != nil {
		return fmt.Errorf("%s: %w", p.path, err)
	}
	defer g.Close()
	defer proxypool.RaiseHeapFloor()()

	log.Info("listening", "address", listener.Addr().String())
	out.flush()
	defer context.AfterFunc(ctx, func() { log.Info("draining") })()
	served := make(chan error, 1)
	go func() { served <- g.Serve(ctx, listener) }()
	for {
		select {
		case <-hangups:
			p.reload(g, log)
		case err := <-served:
			return err
		}
	}
}

func (p *command) reload(g *gateway.Gateway, log *slog.Logger) {
	file, err := config.Load(p.path)
	if err == nil {
		err = g.Reload(file)
	}
	daemon.LogReload(log, p.path, err)
}
