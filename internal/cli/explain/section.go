package explain

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/config"
	"github.com/rebound/rebound/internal/method"
	"github.com/rebound/rebound/internal/redact"
)

// section explains requests on route r, or on none. They differ only in their method.
func (e *explainer) section(title string, r *config.Route, requests ...*http.Request) error {
	var plans []rebound.Plan
	transport := rebound.NewTransport(nil, e.file.RouteOptions(r)...)
	idempotent := func(req *http.Request) bool { return method.Idempotent(req.Method) }
	for i, req := range requests {
		if first := slices.IndexFunc(requests, idempotent); idempotent(req) && first < i {
			plans = append(plans, plans[first]) // no setting tells them apart
			continue
		}
		req.URL = cmp.Or(req.URL, &url.URL{})
		plan, err := transport.Explain(req)
		if err != nil {
			return err
		}
		if !plan.Repeatable && hasIgnoredKey(req) {
			plan.Why = "rebound proxy goes by a client's idempotency key only on a route with trust_idempotency_key: true"
		}
		plans = append(plans, plan)
	}

	fmt.Fprintf(&e.out, "\n%s\n\n", title)
	var w waits
	w.shortest, w.longest = e.file.BackoffRange(r)
	writeSettings(&e.out, append(plans[0].Settings, gatewaySettings(r)...), w, e.file.AllowedFailures(r))
	fmt.Fprintln(&e.out)
	attempts := 1
	for i, plan := range plans {
		fmt.Fprintf(&e.out, "  %s %s.\n", requests[i].Method, verdict(plan))
		if plan.Repeatable || plan.AllowsSome {
			attempts = plan.MaxAttempts
		}
	}
	fmt.Fprintln(&e.out)
	newTimeline(plans[0], w, attempts, e.deadline).write(&e.out)
	return nil
}

func verdict(plan rebound.Plan) string {
	switch {
	case plan.MaxAttempts == 1:
		return "is not repeated: max_attempts is 1"
	case plan.Repeatable:
		return "is repeated after a transient failure: " + plan.Why
	case plan.AllowsSome:
		return "is not freely repeated: " + plan.Why
	}
	return "is not repeated: " + plan.Why
}

func hasGuard(plan rebound.Plan, stage rebound.Stage) bool {
	return slices.ContainsFunc(plan.Guards, func(g rebound.Guard) bool { return g.Stage() == stage })
}

// gatewaySettings returns those keys of r that only the gateway reads. r may be nil.
func gatewaySettings(r *config.Route) []rebound.Setting {
	if r == nil || !r.HasEndpoints {
		return nil
	}
	setting := func(name string, on bool) rebound.Setting {
		if on {
			return rebound.Setting{Name: name, Level: "route", Value: "on, in rebound proxy"}
		}
		return rebound.Setting{Name: name, Level: "default", Value: "off"}
	}
	return []rebound.Setting{setting("h2c", r.H2C), setting("preserve_host", r.PreserveHost), setting("trust_idempotency_key", r.TrustIdempotencyKey)}
}

func writeSettings(w io.Writer, settings []rebound.Setting, backoff waits, allowed []string) {
	levels := map[string]string{"default": "built in", "transport": "defaults", "route": "route", "override": "its host"}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  SETTING\tFROM\tVALUE")
	for _, s := range settings {
		switch s.Name {
		case "strategy", "trace": // no file can set them
			continue
		case "backoff":
			s.Value = backoff.String()
		case "allow_when":
			s.Value = cmp.Or(strings.Join(allowed, ", "), s.Value)
		}
		fmt.Fprintf(table, "  %s\t%s\t%s\n", s.Name, levels[s.Level], redact.Printable(s.Value))
	}
	_ = table.Flush()
}
