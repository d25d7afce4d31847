package failover_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/guardtest"
)

// A registry takes a second to answer.
type registry struct {
	mu      sync.Mutex
	hosts   string
	err     error
	lookups int
}

func (g *registry) set(hosts string, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.hosts, g.err = hosts, err
}

func (g *registry) resolve(context.Context) (list []failover.Endpoint, err error) {
	defer time.Sleep(s)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.lookups++
	for host := range strings.FieldsSeq(g.hosts) {
		list = append(list, failover.Endpoint{URL: "http://" + host})
	}
	return list, g.err
}

func registered(t *testing.T, hosts string) (rig, *registry) {
	g := &registry{hosts: hosts}
	return newRig(t, "", failover.Config{Resolver: g.resolve}), g
}

// refresh lets the list grow old, and a request renew it.
func (r rig) refresh() {
	time.Sleep(30 * s)
	r.Get(service)
	time.Sleep(s)
	synctest.Wait()
}

func TestNacosVectorAServiceResolvesToAChangingList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, g := registered(t, "a b")
		assert.Equal(t, "a b a b", r.calls(4))

		g.set("b c c", nil)
		time.Sleep(time.Hour)
		assert.Equal(t, 1, g.lookups, "nothing runs while the pool is idle")
		assert.Zero(t, r.Get(service).Took, "and no request waits while there is a list")
		time.Sleep(2 * s)
		assert.Equal(t, "b c b c", r.calls(4))
	})
}

func TestABadAnswerKeepsTheLastGoodList(t *testing.T) {
	for name, bad := range map[string]struct {
		hosts string
		err   error
	}{"error": {"b", errors.New("down")}, "empty": {}, "invalid": {hosts: "b c:port"}} {
		guardtest.Bubble(t, name, func(t *testing.T) {
			r, g := registered(t, "a")
			r.calls(1)
			g.set(bad.hosts, bad.err)
			r.refresh()
			assert.Equal(t, "a a", r.calls(2))
			assert.ErrorContains(t, r.Refresh(t.Context()), "failover: resolving orders: ")

			g.set("d", nil)
			r.refresh()
			assert.Equal(t, "d", r.calls(1))
			assert.Equal(t, []string{"orders unresolved", "orders resolved"}, r.Changes())
		})
	}
}

func TestWithNoListRequestsAreRefusedAndLookupsAreSpaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, g := registered(t, "")
		cause := errors.New(`Get "http://registry/orders?token=secret": down`)
		g.set("", cause)
		for range 10 {
			assert.ErrorIs(t, r.Get(service).Refusal(t, failover.ErrNoEndpoint).Err, cause)
		}
		assert.ErrorContains(t, r.Get(service).Err,
			`failover refused a request to orders: no endpoint is available: resolving orders: Get "http://registry/orders": down`)
		assert.Equal(t, 1, g.lookups)
		g.set("a", nil)
		time.Sleep(s)
		assert.Equal(t, "a", r.calls(1))
	})
}

func TestCallersShareTheFirstLookupAndNoneCanCancelIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, g := registered(t, "a")
		ctx, cancel := context.WithTimeout(t.Context(), s/2)
		defer cancel()
		assert.ErrorIs(t, r.Do(ctx, "GET", service).Err, context.DeadlineExceeded)
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() { assert.Equal(t, 200, r.Get(service).Status) })
		}
		wg.Wait()
		assert.Equal(t, 1, g.lookups)
	})
}

func TestALookupThatHangsIsEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "", failover.Config{Resolver: func(ctx context.Context) ([]failover.Endpoint, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}})
		got := r.Get(service)
		got.Refusal(t, failover.ErrNoEndpoint)
		assert.Equal(t, 10*s, got.Took)
	})
}

func TestEndpointsServeUntilTheResolverAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "seed", failover.Config{Resolver: (&registry{hosts: "a"}).resolve})
		assert.Equal(t, "seed", r.calls(1))
		time.Sleep(2 * s)
		assert.Equal(t, "a", r.calls(1))
	})
}

func TestAnEjectionHastensALookupAndOutlivesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, g := registered(t, "a b")
		r.Script("a", down)
		r.calls(10)
		g.set("a c", nil)
		time.Sleep(s)
		r.calls(1)
		time.Sleep(2 * s)
		assert.Equal(t, "c c c", r.calls(3))
	})
}

func TestRefreshGetsAnAnswerNewerThanItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, g := registered(t, "a")
		go r.Get(service)
		synctest.Wait()
		g.set("b", nil)
		require.NoError(t, r.Refresh(t.Context()))
		assert.Equal(t, "b", r.calls(1))
	})
}

func TestSRVRecordsGivePrioritiesAndWeights(t *testing.T) {
	resolver, err := failover.SRV(failover.SRVConfig{
		URL: "http://_orders._tcp.example.test./v1",
		DNS: fakeDNS(record("big.", 1, 30), record("small.", 1, 10), record("zero.", 1, 0), record("spare.", 2, 100)),
	})
	require.NoError(t, err)
	r := newRig(t, "", failover.Config{Resolver: resolver, EjectFor: time.Hour})

	path := r.calls(601)
	for host, want := range map[string]int{"big:81": 450, "small:81": 150, "zero:81": 1, "spare:81": 0} {
		assert.Equal(t, want, strings.Count(path, host), host)
	}
	assert.Equal(t, "http://big:81/v1/", r.urls()[0])

	r.all(down)
	r.Script("spare:81", ok)
	assert.Equal(t, "spare:81", r.Get(service).Body)
	r.calls(2)
	assert.Equal(t, "spare:81", r.calls(1))
}

func TestWhichSRVTargetsAreUsed(t *testing.T) {
	const name = "_orders._tcp.example.test."
	for _, c := range []struct{ url, domain, target, want string }{
		{"https://" + name, "", "A.Example.test.", "https://a.example.test:81"},
		{"https://" + name, "", "badexample.test.", "outside the SRVConfig.Domain example.test"},
		{"https://" + name, "Nodes.test.", "a.nodes.test.", "https://a.nodes.test:81"},
		{"https://" + name, ".", "anywhere.test.", "https://anywhere.test:81"},
		{"http://" + name, "", ".", "the list is empty"},
		{"http://_other._tcp.example.test.", "", "a.", "no such host"},
	} {
		resolver, err := failover.SRV(failover.SRVConfig{URL: c.url, Domain: c.domain, DNS: fakeDNS(record(c.target, 0, 0))})
		require.NoError(t, err)
		r := newRig(t, "", failover.Config{Resolver: resolver})
		if err := r.Refresh(t.Context()); strings.HasPrefix(c.want, "http") {
			require.NoError(t, err)
			assert.Equal(t, c.want, r.Hosts()[0].URL)
		} else {
			assert.ErrorContains(t, err, c.want)
		}
	}
}

func TestABadSRVConfigNamesTheField(t *testing.T) {
	for _, url := range []string{"", "_orders._tcp.example.test", "http://_orders._tcp.example.test:81"} {
		_, err := failover.SRV(failover.SRVConfig{URL: url})
		assert.ErrorContains(t, err, "SRVConfig.URL must")
	}
}
