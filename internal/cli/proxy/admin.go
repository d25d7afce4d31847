package proxy

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/rebound/rebound/otelrebound"
)

// An adminServer serves health and metrics, apart from the traffic.
type adminServer struct {
	server    *http.Server
	telemetry *otelrebound.Telemetry
}

// startAdmin reports the proxy healthy until ctx ends, and draining from then on.
func startAdmin(ctx context.Context, address string, log *slog.Logger) (*adminServer, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry),
		otelprometheus.WithoutScopeInfo(), otelprometheus.WithoutTargetInfo())
	if err != nil {
		return nil, err
	}
	// The only hosts that the gateway calls are those in its file.
	telemetry, err := otelrebound.New(otelrebound.Config{
		MeterProvider:  metric.NewMeterProvider(metric.WithReader(exporter)),
		TracerProvider: noop.NewTracerProvider(),
		MaxHosts:       2000,
	})
	if err != nil {
		return nil, err
	}

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if ctx.Err() != nil {
			http.Error(w, "draining", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	listener, err := listenOn("--admin", address)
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
	return &adminServer{server, telemetry}, nil
}

func (a *adminServer) close() { _ = a.server.Close() }
