package config

import (
	"context"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rebound/rebound/failover"
	"github.com/rebound/rebound/internal/hostkey"
)

const (
	maxEndpoints = 1000
	maxURL       = 2048

	// An alias can give every route a long list, and each endpoint costs a client
	// a route of its own.
	maxEndpointsInFile = 20_000
)

// A service is the servers behind a route.
type service struct {
	endpoints []failover.Endpoint
	resolver  failover.Resolver // from DNS
	lookup    string            // what that asks for
	usesTLS   bool
}

func (s *service) exists() bool { return len(s.endpoints) > 0 || s.resolver != nil }

func (s *service) readEndpoints(v value) {
	items := []value{v}
	if v.node.Kind == yaml.SequenceNode {
		items = v.items()
	}
	read := func() {
		for _, item := range items {
			s.readItem(item)
		}
	}
	if v.cleanly(read) && len(s.endpoints) == 0 {
		v.failf("the list is empty; give at least one URL, or remove the key")
	}
}

func (s *service) readItem(v value) {
	if v.node.Kind != yaml.MappingNode {
		for _, item := range v.listBy(splitURLs) {
			s.add(item, failover.Endpoint{URL: item.node.Value})
		}
		return
	}
	var e failover.Endpoint
	known := keys{
		"url": set(&e.URL, value.name),
		"weight": func(v value) {
			e.Weight = v.integer(0, maxCount)
			e.Drain = e.Weight == 0
		},
		"priority": func(v value) { e.Priority = v.integer(0, maxCount) },
	}
	if v.cleanly(func() { v.block(known) }) {
		s.add(v, e)
	}
}

var (
	commaBeforeURL = regexp.MustCompile(`,(\s|\w+://|$)`)

	// Past the credentials, these are a pattern or several hosts in one URL.
	notOneServer = regexp.MustCompile(` |\*[^@]*$|^\w+://([^/]*@)?[^/@]*,[^/@]*(/|$)`)
)

// splitURLs parts a text at its commas, but for those in a password or a path.
func splitURLs(text string) []string {
	return strings.Split(commaBeforeURL.ReplaceAllString(text, "\n$1"), "\n")
}

// countEndpoints reports whether the file has room for n more.
func (v value) countEndpoints(n int) bool {
	if v.doc.endpoints += n; v.doc.endpoints > maxEndpointsInFile {
		v.failf("the routes together have at most %d endpoints", maxEndpointsInFile)
	}
	return v.doc.endpoints <= maxEndpointsInFile
}

// add never quotes the URL, which may hold a password.
func (s *service) add(v value, e failover.Endpoint) {
	if !v.countEndpoints(1) {
		return
	}
	if len(e.URL) > maxURL {
		v.failf("the URL of an endpoint has at most %d bytes", maxURL)
		return
	}
	_, err := failover.New(failover.Config{Endpoints: []string{e.URL}})
	switch {
	case v.doc.hasVariable(e.URL):
		v.failf("%s", variableInURL)
	case err != nil:
		v.rejectAs(err, called("an endpoint"))
	case strings.ContainsAny(e.URL, " *,") && notOneServer.MatchString(e.URL):
		v.failf("an endpoint has no spaces or wildcards; write each as a whole URL, with commas between")
	case len(s.endpoints) == maxEndpoints:
		v.failf("a route has at most %d endpoints", maxEndpoints)
	case slices.ContainsFunc(s.endpoints, func(other failover.Endpoint) bool { return other.URL == e.URL }):
		v.failf("an endpoint is listed twice; for a larger share write {url: ..., weight: 2}")
	default:
		s.endpoints = append(s.endpoints, e)
		s.noteScheme(e.URL)
	}
}

func (s *service) noteScheme(rawURL string) {
	s.usesTLS = s.usesTLS || strings.HasPrefix(strings.ToLower(rawURL), "https:")
}

func (s *service) readSRV(v value) {
	var cfg failover.SRVConfig
	if !v.cleanly(func() { v.block(keys{"url": set(&cfg.URL, value.url), "domain": set(&cfg.Domain, value.literal)}) }) {
		return
	}
	s.lookup = "srv " + cfg.URL + " " + cfg.Domain
	resolver, err := failover.SRV(cfg)
	s.setResolver(v, cfg.URL, resolver, err)
}

func (s *service) readDNS(v value) {
	var cfg failover.DNSConfig
	if !v.cleanly(func() { v.block(keys{"url": set(&cfg.URL, value.url)}) }) {
		return
	}
	s.lookup = "dns " + cfg.URL
	resolver, err := failover.DNS(cfg)
	s.setResolver(v, cfg.URL, resolver, err)
}

func (s *service) setResolver(v value, rawURL string, resolver failover.Resolver, err error) {
	switch {
	case err != nil:
		v.rejectAs(err, called("url"))
	case s.resolver != nil:
		v.failf("a route takes its endpoints from srv or from dns; keep one of the two")
	}
	s.resolver = resolver
	s.noteScheme(rawURL)
}

// isPlainList reports whether the endpoints are fixed and all alike. Only then
// can a pool be addressed by the URL of one of them.
func (s *service) isPlainList() bool {
	return s.resolver == nil && !slices.ContainsFunc(s.endpoints, func(e failover.Endpoint) bool { return e.Weight > 1 || e.Priority > 0 || e.Drain })
}

func (s *service) urls() []*url.URL {
	var urls []*url.URL
	for _, e := range s.endpoints {
		if u, err := url.Parse(e.URL); err == nil {
			urls = append(urls, u)
		}
	}
	return urls
}

// hosts returns the host and port of each endpoint.
func (s *service) hosts() []string {
	var hosts []string
	for _, u := range s.urls() {
		host := hostkey.Of(u)
		hosts = append(hosts, net.JoinHostPort(host.Name, host.Port))
	}
	return hosts
}

// pool returns the guard that takes the requests for the host called name to s.
// With no name, it takes those that are addressed to an endpoint.
func (s *service) pool(name string, cfg failover.Config) (*failover.Pool, error) {
	cfg.Service, cfg.Resolver = name, s.resolver
	for _, e := range s.endpoints {
		if !e.Drain {
			cfg.Endpoints = append(cfg.Endpoints, e.URL)
		}
	}
	ranked := s.resolver == nil && !s.isPlainList()
	if ranked { // only a resolver can give weights and priorities
		cfg.Resolver = func(context.Context) ([]failover.Endpoint, error) { return s.endpoints, nil }
	}
	pool, err := failover.New(cfg)
	if err == nil && ranked {
		err = pool.Refresh(context.Background())
	}
	return pool, err
}

func (l *level) readFailover(v value) {
	f := &l.failover
	retries := func(v value) int {
		l.counted = true
		return v.integer(0, 99)
	}
	known := keys{
		"balance":             set(&f.Balance, value.balance),
		"retries_same_server": set(&f.RetriesSameServer, retries),
		"retries_next_server": set(&f.RetriesNextServer, retries),
		"eject_after":         set(&f.EjectAfter, value.count),
		"eject_for":           set(&f.EjectFor, value.period),
		"max_eject_for":       set(&f.MaxEjectFor, value.period),
		"ramp_up":             set(&f.RampUp, value.period),
		"health_check":        func(v value) { readHealthCheck(v, &f.HealthCheck) },
		"refresh_every":       set(&f.RefreshEvery, value.period),
	}
	if v.cleanly(func() { v.block(known) }) {
		if _, err := failover.New(*f); err != nil {
			v.reject(err, known)
			*f = failover.Config{} // or each route would report it again
		}
	}
}

func readHealthCheck(v value, c *failover.HealthCheck) {
	known := keys{
		"path":            set(&c.Path, value.url),
		"every":           set(&c.Every, value.period),
		"timeout":         set(&c.Timeout, value.period),
		"unhealthy_after": set(&c.UnhealthyAfter, value.count),
	}
	var on bool
	if !v.cleanly(func() { on = v.feature(known) }) || !on {
		*c = failover.HealthCheck{}
		return
	}
	if c.Path == "" {
		v.failf("it needs a path, as in {path: /healthz}")
	} else if _, err := failover.New(failover.Config{HealthCheck: *c}); err != nil {
		v.reject(err, known)
	} else {
		return
	}
	*c = failover.HealthCheck{} // or the failover block would report it again
}

func (v value) balance() failover.Balance {
	for _, b := range []failover.Balance{failover.Adaptive, failover.RoundRobin, failover.LeastOutstanding} {
		if fold(v.word()) == fold(string(b)) {
			return b
		}
	}
	v.want("adaptive, round_robin or least_outstanding")
	return ""
}

// countedAttempts returns what the two retry counts of failover add up to.
func (l *level) countedAttempts() int {
	return (l.failover.RetriesSameServer + 1) * (l.failover.RetriesNextServer + 1)
}

// checkAttempts reports a level that gives two different limits on attempts.
func (l *level) checkAttempts(given map[string]value) {
	limit, limited := given["max_attempts"]
	block, ok := given["failover"]
	if !limited || !ok {
		return
	}
	counts := slices.ContainsFunc(block.entries(), func(e entry) bool { return strings.HasPrefix(e.name, "retries_") })
	if n := limit.integer(1, maxAttempts); counts && n != l.countedAttempts() {
		limit.failf("it is %d, but the retry counts under failover make %d attempts; keep one of the two", n, l.countedAttempts())
	}
}
