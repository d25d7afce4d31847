package failover

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/rebound/rebound/internal/field"
)

const (
	checkWhileIdle = time.Minute // after the latest request
	minCheckEvery  = 10 * time.Millisecond
	maxCheckBody   = 64 << 10 // that is read to keep the connection
)

// A HealthCheck is a GET that a pool sends to each endpoint again and again. An endpoint
// that fails it gets no requests until it passes, unless no other is left.
//
// Checks go straight to the base transport, past hooks, guards and listeners. They start
// with the first request and stop a minute after the latest, so a pool needs no closing.
type HealthCheck struct {
	// Path turns the checks on. It starts at the root of the endpoint's host, not at its
	// base path, and may have a query. A status from 200 to 399 passes.
	Path string

	// Every is the time between two checks of one endpoint, at least 10 ms. The default
	// is 2 seconds.
	Every time.Duration

	// Timeout is how long an answer may take. The default is 2 seconds.
	Timeout time.Duration

	// UnhealthyAfter is how many checks in a row must fail. The default is 2.
	UnhealthyAfter int
}

func (c HealthCheck) withDefaults() (HealthCheck, error) {
	if c == (HealthCheck{}) {
		return c, nil
	}
	c.Every, c.Timeout, c.UnhealthyAfter = cmp.Or(c.Every, 2*time.Second), cmp.Or(c.Timeout, 2*time.Second), cmp.Or(c.UnhealthyAfter, 2)
	if _, err := url.ParseRequestURI(c.Path); err != nil || !strings.HasPrefix(c.Path, "/") || strings.ContainsAny(c.Path, " #") {
		return c, field.Errorf("Path", `must be a path such as "/healthz"`)
	}
	if c.Every < minCheckEvery {
		return c, field.Errorf("Every", "is %v, and must be at least %v", c.Every, minCheckEvery)
	}
	return c, cmp.Or(field.NotNegative("Timeout", c.Timeout), field.NotNegative("UnhealthyAfter", c.UnhealthyAfter))
}

// A checker runs the health checks of a pool, whose lock guards it.
type checker struct {
	HealthCheck
	mu      *sync.Mutex
	monitor *monitor

	base    http.RoundTripper // of the request that started the checks
	until   time.Time
	covered bool // every endpoint is being checked
}

// keepGoing notes a request. base is called if any checks have to be started.
func (c *checker) keepGoing(base func() http.RoundTripper, now time.Time) {
	if c.until = now.Add(checkWhileIdle); c.covered {
		return
	}
	c.base, c.covered = base(), true
	all := c.monitor.all
	for i, e := range all {
		if e.serving && !e.checking {
			e.checking = true
			c.schedule(e, c.Every/time.Duration(len(all))*time.Duration(i)) // not all at once
		}
	}
}

// stop ends the checks, until the next request.
func (c *checker) stop() {
	if c.until.IsZero() {
		return
	}
	c.until, c.covered = time.Time{}, false
	for _, e := range c.monitor.all {
		if e.cancelCheck != nil {
			e.cancelCheck()
		}
	}
}

func (c *checker) schedule(e *endpoint, wait time.Duration) {
	time.AfterFunc(wait, func() { c.check(e) })
}

func (c *checker) check(e *endpoint) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !e.serving || time.Now().After(c.until) {
		e.checking, c.covered = false, false
		return
	}
	base, to := c.base, e.address
	ctx, cancel := context.WithTimeout(context.Background(), c.Timeout)
	defer cancel()
	e.cancelCheck = cancel
	c.mu.Unlock()
	passed := c.passes(ctx, base, to)
	c.mu.Lock()

	now, was := time.Now(), e.state()
	switch {
	case errors.Is(ctx.Err(), context.Canceled): // by stop, which says nothing about e
	case !passed:
		e.failedChecks++
		e.unhealthy = e.failedChecks >= c.UnhealthyAfter
	case e.unhealthy:
		e.failedChecks, e.unhealthy = 0, false
		e.comeBack(now)
	default: // an ejected endpoint still has to pass a real request
		e.failedChecks = 0
	}
	c.monitor.update(e, was, now)
	c.schedule(e, c.Every)
}

func (c *checker) passes(ctx context.Context, base http.RoundTripper, to *address) bool {
	root := *to
	root.path = ""
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, root.String()+c.Path, nil)
	if err == nil {
		req, err = root.direct(req, serviceRoot)
	}
	if err != nil {
		return false
	}
	resp, err := base.RoundTrip(req)
	if err != nil || resp == nil {
		return false
	}
	if resp.Body != nil {
		_, _ = io.CopyN(io.Discard, resp.Body, maxCheckBody)
		_ = resp.Body.Close()
	}
	return resp.StatusCode >= http.StatusOK && resp.StatusCode < http.StatusBadRequest
}
