package failover_test

import (
	"context"
	"crypto/x509"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/breaker"
	"github.com/rebound/rebound/bulkhead"
	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/ratelimit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	reply = guardtest.Reply
	times = []time.Duration
)

const (
	service = "http://orders/"
	s       = time.Second
	backoff = guardtest.Backoff
)

var (
	ok      = reply{}
	down    = reply{Err: errors.New("connection refused")}
	badCert = reply{Err: x509.UnknownAuthorityError{}}
)

type rig struct {
	*guardtest.Rig
	*failover.Pool
}

// newRig serves "orders" from hosts, which are written as in "a b c".
func newRig(t *testing.T, hosts string, cfg failover.Config, opts ...rebound.Option) rig {
	cfg.Service = "orders"
	for host := range strings.FieldsSeq(hosts) {
		cfg.Endpoints = append(cfg.Endpoints, "http://"+host)
	}
	return rigOf(t, cfg, opts...)
}

func rigOf(t *testing.T, cfg failover.Config, opts ...rebound.Option) rig {
	pool := guardtest.Must(failover.New(cfg))
	return rig{guardtest.New(t, append([]rebound.Option{rebound.WithGuard(pool)}, opts...)...), pool}
}

func (r rig) all(reply reply) {
	for _, e := range r.Hosts() {
		r.Script(e.Host, reply)
	}
}

// calls makes n calls, and returns the hosts that their attempts went to.
func (r rig) calls(n int) string {
	r.Forget()
	for range n {
		r.Get(service)
	}
	return r.Path()
}

func TestRibbonVectors(t *testing.T) {
	guardtest.Bubble(t, "3 and 3 give 16 attempts", func(t *testing.T) {
		r := newRig(t, "a b c d e", failover.Config{RetriesSameServer: 3, RetriesNextServer: 3})
		r.all(down)
		assert.Equal(t, "a a a a b b b b c c c c d d d d", r.calls(1))
	})
	guardtest.Bubble(t, "1 and 5 with two failures give A A B", func(t *testing.T) {
		r := newRig(t, "a b c", failover.Config{RetriesSameServer: 1, RetriesNextServer: 5})
		r.Script("a", down)
		assert.Equal(t, "a a b", r.calls(1))
		assert.Equal(t, times{0, backoff, backoff}, r.Times())
	})
	guardtest.Bubble(t, "either count may be zero", func(t *testing.T) {
		for want, cfg := range map[string]failover.Config{"a a a": {RetriesSameServer: 2}, "a b": {RetriesNextServer: 1}} {
			r := newRig(t, "a b c", cfg)
			r.all(down)
			assert.Equal(t, want, r.calls(1))
		}
	})
	guardtest.Bubble(t, "OkToRetryOnAllOperations is off by default", func(t *testing.T) {
		r := newRig(t, "a b", failover.Config{})
		r.all(reply{Status: 503})
		assert.Len(t, r.Do(t.Context(), "POST", service).Attempts, 1)
		assert.Len(t, r.Do(rebound.Override(t.Context(), rebound.AllowMethods("POST")), "POST", service).Attempts, 5)
	})
	guardtest.Bubble(t, "3 failures eject for 10, 20, then 30 seconds", func(t *testing.T) {
		r := newRig(t, "a b", failover.Config{Balance: failover.RoundRobin})
		r.Script("a", down)
		require.Equal(t, 3, strings.Count(r.calls(20), "a"))
		for _, period := range (times{10 * s, 20 * s, 30 * s, 30 * s}) {
			require.Equal(t, period, r.Hosts()[0].RetryAfter)
			time.Sleep(period - time.Millisecond)
			require.NotContains(t, r.calls(4), "a")
			time.Sleep(time.Millisecond)
			require.Equal(t, 1, strings.Count(r.calls(4), "a"), "one probe")
		}
		r.Script("a", ok)
		time.Sleep(30 * s)
		assert.Equal(t, 5, strings.Count(r.calls(10), "a"))
		assert.Equal(t, []string{"a ejected", "a healthy"}, r.Changes())
	})
	guardtest.Bubble(t, "all are used if all fail", func(t *testing.T) {
		r := newRig(t, "a b c", failover.Config{}, rebound.WithMaxAttempts(1))
		r.all(down)
		r.calls(9)
		require.Empty(t, r.Changes())
		assert.Subset(t, strings.Fields(r.calls(6)), []string{"a", "b", "c"})

		r.all(ok)
		assert.Subset(t, strings.Fields(r.calls(6)), []string{"a", "b", "c"}, "and the first to come back is not left alone")
	})
}

func TestARetryBacksOffOnlyOnceEveryEndpointHasBeenTried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "a b c", failover.Config{})
		r.all(reply{Status: 503})
		assert.Equal(t, "a b c a b", r.calls(1))
		assert.Equal(t, times{0, 0, 0, backoff, 2 * backoff}, r.Times())
	})
}

func TestRetryAfterHoldsUpOnlyItsOwnEndpoint(t *testing.T) {
	busy := func(seconds string) reply { return guardtest.RetryAfter(503, seconds) }
	for name, c := range map[string]struct {
		cfg  failover.Config
		a, b []reply
		path string
		at   times
	}{
		"another is free":    {a: []reply{busy("3600")}, path: "a b", at: times{0, 0}},
		"another fails once": {a: []reply{busy("30")}, b: []reply{down, ok}, path: "a b b", at: times{0, 0, backoff}},
		"the first is free sooner": {
			a: []reply{busy("2"), ok}, b: []reply{busy("3600")}, path: "a b a", at: times{0, 0, 2 * s}},
		"each is honoured": {
			a: []reply{busy("5"), ok}, b: []reply{busy("3"), busy("9")}, path: "a b b a", at: times{0, 0, 3 * s, 5 * s}},
		"both ask too much": {a: []reply{busy("3600")}, b: []reply{busy("3600")}, path: "a b", at: times{0, 0}},
		"it beats RetriesSameServer": {
			cfg: failover.Config{RetriesSameServer: 1, RetriesNextServer: 1}, a: []reply{busy("5")}, path: "a b", at: times{0, 0}},
	} {
		guardtest.Bubble(t, name, func(t *testing.T) {
			r := newRig(t, "a b", c.cfg)
			r.Script("a", c.a...)
			r.Script("b", c.b...)
			assert.Equal(t, c.path, r.calls(1))
			for i, at := range r.Times() {
				assert.GreaterOrEqual(t, at, c.at[i])
				assert.LessOrEqual(t, at, c.at[i]+c.at[i]/5, "a server's wait is spread by up to a fifth")
			}
		})
	}
}

func TestOtherCallsAvoidAnEndpointThatAskedForAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "a b", failover.Config{}, rebound.WithGuard(guardtest.Must(ratelimit.New(ratelimit.Config{}))))
		r.Script("a", guardtest.RetryAfter(429, "5"), ok)
		assert.Equal(t, "a b b b b", r.calls(4))
		assert.Zero(t, r.Times()[4])
		time.Sleep(5 * s)
		assert.Contains(t, r.calls(2), "a")
	})
}

func TestAPermanentErrorRulesOutOnlyItsEndpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "a b", failover.Config{RetriesSameServer: 1, RetriesNextServer: 3})
		r.Script("a", badCert)
		r.Script("b", down, down, ok)
		assert.Equal(t, "a b b b", r.calls(1))

		r.all(badCert)
		got := r.Get(service)
		assert.Len(t, got.Attempts, 2)
		assert.Equal(t, rebound.ReasonPermanent, got.Reason)
	})
}

func TestARefusedPOSTMovesOnWithinOneAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := guardtest.Must(breaker.New(breaker.Config{MinCalls: 1, Window: 1, OpenFor: 10 * s}))
		r := newRig(t, "a b", failover.Config{}, rebound.WithGuard(b))
		r.Script("a", down)
		r.Get("http://a/")
		time.Sleep(s)

		got := guardtest.Call(r.Client, guardtest.Request(t.Context(), t, "POST", service, strings.NewReader("order")))
		assert.Equal(t, "b", got.Body)
		assert.Len(t, got.Attempts, 1)

		r.Script("b", down)
		r.Get("http://b/")
		refusal := r.Get(service).Refusal(t, breaker.ErrOpen)
		assert.Equal(t, "a", refusal.Host, "the one that opens first")
		assert.Equal(t, 9*s-2*backoff, refusal.RetryAfter)
	})
}

func TestAnEndpointThatRefusesDoesNotCancelTheBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := guardtest.Must(breaker.New(breaker.Config{MinCalls: 5, OpenFor: time.Minute}))
		r := newRig(t, "b a", failover.Config{EjectAfter: 100}, rebound.WithGuard(b))
		r.all(down)
		r.Get("http://b/")
		assert.Equal(t, "a a a a a", r.calls(1))
		assert.Equal(t, 4*backoff, r.Times()[4])
	})
}

func TestAFullEndpointIsNoReasonToUseAnEjectedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := guardtest.Must(bulkhead.New(bulkhead.Config{MaxInFlight: 1, MaxQueue: bulkhead.NoQueue}))
		r := newRig(t, "a b", failover.Config{EjectAfter: 1}, rebound.WithGuard(b))
		r.Script("a", down)
		r.Script("b", reply{After: time.Hour})
		go r.Get(service)
		synctest.Wait()
		r.Do(t.Context(), "POST", service).Refusal(t, bulkhead.ErrFull)
		assert.Equal(t, "a b", r.Path())
	})
}

func TestTheRefusalOfAnInnerTransportIsReturnedAsItIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := guardtest.New(t, rebound.WithGuard(guardtest.Must(breaker.New(breaker.Config{MinCalls: 1}))))
		inner.Script("a", down)
		inner.Get("http://a/")
		pool := guardtest.Must(failover.New(failover.Config{Endpoints: []string{"http://a", "http://b"}}))
		got := guardtest.Call(rebound.Wrap(inner.Client, rebound.WithGuard(pool)), guardtest.Request(t.Context(), t, "GET", "http://a/", nil))
		assert.ErrorIs(t, got.Final.Err, breaker.ErrOpen)
	})
}

func TestLeastOutstandingCountsUntilTheBodyIsDone(t *testing.T) {
	r := newRig(t, "a b c", failover.Config{Balance: failover.LeastOutstanding})
	resp, err := r.Client.Get(service)
	require.NoError(t, err)
	assert.Equal(t, failover.Status{URL: "http://a", Host: "a", State: failover.Healthy, Outstanding: 1}, r.Hosts()[0])
	assert.Equal(t, "b c b c", r.calls(4))
	resp.Body.Close()
	assert.Contains(t, r.calls(6), "a")
}

func TestAPoolWorksAtEveryLevel(t *testing.T) {
	with := func(host string) rebound.Option {
		return rebound.WithGuard(guardtest.Must(failover.New(failover.Config{Service: "orders", Endpoints: []string{"http://" + host}})))
	}
	r := guardtest.New(t, with("transport"), rebound.WithRoute(rebound.Route{PathPrefix: "/r"}, with("route")))
	r.Get(service)
	r.Get(service + "r")
	r.Do(rebound.Override(t.Context(), with("request")), "GET", service+"r")
	r.Do(rebound.Override(t.Context(), rebound.WithoutGuard(rebound.StageFailover)), "GET", service)
	assert.Equal(t, "transport route request orders", r.Path())
}

func TestABadConfigNamesTheFieldAndNoPassword(t *testing.T) {
	urls := func(urls ...string) failover.Config { return failover.Config{Endpoints: urls} }
	for want, cfg := range map[string]failover.Config{
		"Endpoints[1] must be a URL":      urls("http://a", "localhost:8080"),
		"Endpoints[0] must be a URL":      urls("http://me:secret@a b"),
		"Endpoints[0] must have no query": urls("http://a?key=secret"),
		"Endpoints[0] must have a port":   urls("http://a:70000"),
		"Endpoints has 1001":              urls(make([]string, 1001)...),
		"Endpoints is empty":              {Service: "orders"},
		"Service must be a host":          {Service: "http://me:secret@orders"},
		"Service is empty":                {Resolver: func(context.Context) ([]failover.Endpoint, error) { return nil, nil }},
		`Balance is "random"`:             {Balance: "random"},
		"RefreshEvery is":                 {RefreshEvery: -1},
		"RetriesSameServer is -1":         {RetriesSameServer: -1},
		"RetriesNextServer is 1001":       {RetriesNextServer: 1001},
		"RampUp is":                       {RampUp: -1},
		"HealthCheck.Path must be":        {HealthCheck: failover.HealthCheck{Every: s}},
		"HealthCheck.Path must be a path": {HealthCheck: failover.HealthCheck{Path: "http://me:secret@a/health"}},
		"HealthCheck.Every is 1ms":        {HealthCheck: failover.HealthCheck{Path: "/", Every: ms}},
		"HealthCheck.Timeout is":          {HealthCheck: failover.HealthCheck{Path: "/", Timeout: -1}},
		"EjectAfter is -1":                {EjectAfter: -1},
		"EjectFor is 1m0s":                {EjectFor: time.Minute, MaxEjectFor: s},
	} {
		_, err := failover.New(cfg)
		require.ErrorContains(t, err, "failover: "+want)
		assert.NotContains(t, err.Error(), "secret")
	}
}
