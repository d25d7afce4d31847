package failover

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/rebound/rebound/internal/field"
)

const (
	maxRetries = 1000
	mustBeHost = `must be a host alone, such as "orders" or "api.example.com:8443"`
)

// Config describes a [Pool]. Zero fields take their defaults, and a pool with
// neither Endpoints nor a Resolver passes every request on unchanged.
type Config struct {
	// Service is the host that callers write in their URLs, such as "orders" or
	// "api.example.com:8443". It is never looked up. If it is empty, callers write
	// the URL of any of the Endpoints.
	Service string

	// Endpoints lists base URLs, as in [Endpoint.URL], up to 1,000. Beside a
	// Resolver they serve until its first answer.
	Endpoints []string

	// Resolver supplies a list that changes. It needs Service.
	Resolver Resolver

	// RefreshEvery is the age at which a request has the Resolver asked again. An
	// ejection or a failed lookup brings that forward. The default is 30 seconds.
	RefreshEvery time.Duration

	// Balance spreads requests over the endpoints in use. The default is [Adaptive].
	Balance Balance

	// RampUp is the time in which an endpoint that comes back grows from a tenth of its
	// share to the whole. The default is 10 seconds under [Adaptive], and else none.
	RampUp time.Duration

	// HealthCheck is off unless it has a Path.
	HealthCheck HealthCheck

	// RetriesSameServer is how often a call retries on an endpoint before it moves
	// on, and RetriesNextServer how often it moves on. If either is set, the pool
	// sets the attempt limit to (same+1) × (next+1). By default every retry moves on,
	// and the limit is left alone.
	RetriesSameServer, RetriesNextServer int

	// EjectAfter is how many failures in a row eject an endpoint whose peers do not
	// fail. The more often they do, the more it takes. The default is 3.
	EjectAfter int

	// EjectFor is how long the first ejection lasts. The default is 10 seconds.
	EjectFor time.Duration

	// MaxEjectFor caps that time, which doubles whenever a probe fails. The default
	// is 30 seconds, or EjectFor if that is more.
	MaxEjectFor time.Duration
}

// A Balance is a way to spread requests. All respect [Endpoint.Weight].
type Balance string

// The ways to spread requests.
const (
	// Adaptive takes the endpoints in turn, but passes over one the more often the worse it
	// does than its peers: by its open requests, its latency and its recent failures.
	//
	// One within a quarter of the best latency keeps its full share, and a 4xx counts as half
	// a failure. One that leaves a request unanswered for far longer than usual gets almost
	// nothing until it answers. One that is passed over is tried every 5 to 30 seconds.
	Adaptive Balance = "adaptive"
	// RoundRobin takes the endpoints in turn.
	RoundRobin Balance = "round_robin"
	// LeastOutstanding takes the one with the fewest responses still to come or to be read.
	LeastOutstanding Balance = "least_outstanding"
)

func (c Config) withDefaults() (Config, error) {
	check, err := c.HealthCheck.withDefaults()
	if c.HealthCheck = check; err != nil {
		return c, fmt.Errorf("HealthCheck.%w", err)
	}
	err = errors.Join(
		field.NotNegative("RampUp", c.RampUp),
		field.NotNegative("RefreshEvery", c.RefreshEvery),
		field.UpTo("RetriesSameServer", c.RetriesSameServer, maxRetries),
		field.UpTo("RetriesNextServer", c.RetriesNextServer, maxRetries),
		field.NotNegative("EjectAfter", c.EjectAfter),
		field.NotNegative("EjectFor", c.EjectFor),
		field.NotNegative("MaxEjectFor", c.MaxEjectFor),
	)
	c.RefreshEvery = cmp.Or(c.RefreshEvery, 30*time.Second)
	if c.Balance = cmp.Or(c.Balance, Adaptive); c.Balance == Adaptive {
		c.RampUp = cmp.Or(c.RampUp, 10*time.Second)
	}
	c.EjectAfter = cmp.Or(c.EjectAfter, 3)
	c.EjectFor = cmp.Or(c.EjectFor, min(10*time.Second, cmp.Or(c.MaxEjectFor, time.Hour)))
	c.MaxEjectFor = cmp.Or(c.MaxEjectFor, max(30*time.Second, c.EjectFor))
	switch {
	case err != nil:
		return c, err
	case !isHost(c.Service):
		return c, field.Errorf("Service", mustBeHost)
	case c.Service == "" && c.Resolver != nil:
		return c, field.Errorf("Service", "is empty, so no request would reach the endpoints of the Resolver")
	case c.Service != "" && c.Resolver == nil && len(c.Endpoints) == 0:
		return c, field.Errorf("Endpoints", "is empty and there is no Resolver, so nothing would serve the Service")
	case c.Balance != Adaptive && c.Balance != RoundRobin && c.Balance != LeastOutstanding:
		return c, field.Errorf("Balance", "is %q, and must be %q, %q or %q", c.Balance, Adaptive, RoundRobin, LeastOutstanding)
	case c.EjectFor > c.MaxEjectFor:
		return c, field.Errorf("EjectFor", "is %v, which is more than the %s of %v", c.EjectFor, field.Name("MaxEjectFor"), c.MaxEjectFor)
	}
	return c, nil
}

func isHost(s string) bool {
	u, err := url.Parse("//" + s)
	return err == nil && u.Host == s && !strings.Contains(s, "*")
}
