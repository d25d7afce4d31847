package otelrebound

import (
	"net/http"

	"github.com/rebound/rebound"
)

// NewClient is [rebound.NewClient] with all metrics and traces. Its error names what is
// wrong with cfg, or everything that [rebound.Check] finds in opts.
//
// The client is observed for as long as the program runs, so make one and keep it. For
// a short-lived transport, several that call the same host, or a base of your own, use [New].
func NewClient(cfg Config, opts ...rebound.Option) (*http.Client, error) {
	if err := rebound.Check(opts...); err != nil {
		return nil, err
	}
	t, err := New(cfg)
	if err != nil {
		return nil, err
	}
	transport := rebound.NewTransport(rebound.NewPool(), append(t.Options(), opts...)...)
	t.Observe(transport)
	return &http.Client{Transport: transport}, nil
}
