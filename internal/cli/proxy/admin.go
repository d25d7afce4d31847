package proxy

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/rebound/rebound/internal/cli/daemon"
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

	server, err := daemon.ServeAdmin(ctx, address, registry, log)
	if err != nil {
		return nil, err
	}
	return &adminServer{server, telemetry}, nil
}

func (a *adminServer) close() { _ = a.server.Close() }
