// Package daemon holds what the subcommands that run until they are stopped have in
// common: their listeners, the admin server and the signal to reload.
package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/rebound/rebound/internal/cli/exit"
)

// Address returns the address that a flag gave, in full. One with no host is on loopback:
// serving the network has to be asked for by name.
func Address(flag, given string) (string, error) {
	address := given
	if port := strings.TrimPrefix(address, ":"); port != "" && !strings.ContainsAny(port, ":.") {
		address = "127.0.0.1:" + port
	}
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = net.LookupPort("tcp", port)
	}
	if err != nil || port == "" {
		return "", exit.Errorf(exit.Usage, "%s wants a port or host:port, such as 127.0.0.1:8080, not %q", flag, given)
	}
	return address, nil
}

// Listen listens on the [Address] that a flag gave.
func Listen(flag, address string) (net.Listener, error) {
	address, err := Address(flag, address)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return listener, nil
}

// ServeAdmin serves /metrics from registry, to which it adds those of the process.
// Its /healthz says ok until ctx ends, and draining from then on.
func ServeAdmin(ctx context.Context, address string, registry *prometheus.Registry, log *slog.Logger) (*http.Server, error) {
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if ctx.Err() != nil {
			http.Error(w, "draining", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	listener, err := Listen("--admin", address)
	if err != nil {
		return nil, err
	}
	server := &http.Server{
		Handler:        mux,
		MaxHeaderBytes: 16 << 10,
		ReadTimeout:    30 * time.Second,
		WriteTimeout:   30 * time.Second,
		IdleTimeout:    2 * time.Minute,
		ErrorLog:       slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	go func() { _ = server.Serve(listener) }()
	log.Info("serving health and metrics", "admin", listener.Addr().String())
	return server, nil
}

// Hangups keeps SIGHUP from ending the process until stop is called, and reports it.
func Hangups() (hangups <-chan os.Signal, stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP)
	return signals, func() { signal.Stop(signals) }
}

// LogReload tells how the reload of a file ended.
func LogReload(log *slog.Logger, path string, err error) {
	if err != nil {
		log.Error("reload failed; the old configuration stays in force", "error", err)
		return
	}
	log.Info("reloaded", "file", path)
}
