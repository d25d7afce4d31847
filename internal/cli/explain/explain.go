// Package explain is "rebound explain", which checks a configuration file and puts
// the library's plans for it into words.
package explain

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/config"
	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/cli/request"
	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/idemkey"
	"github.com/rebound/rebound/internal/method"
	"github.com/rebound/rebound/internal/redact"
	"github.com/rebound/rebound/internal/urlpath"
)

// NewCommand returns "rebound explain".
func NewCommand() *cobra.Command {
	var path string
	var described request.Flags
	var e explainer
	cmd := &cobra.Command{
		Use:   "explain --config FILE [METHOD URL]",
		Short: "Check a configuration file, and show what it would do",
		Long: `Explain checks a configuration file and sends nothing. For each route, or for one
request, it shows every setting and where it came from, whether the request would
be repeated, and how long its attempts and waits can take.

It needs no secret or certificate to be present, and shows no header's value.

A URL that is only a path stands for a request to "rebound proxy".`,
		Example: `  rebound explain --config rebound.yaml
  rebound explain --config rebound.yaml POST /orders -H 'Idempotency-Key: 7'
  rebound explain --config rebound.yaml --deadline 5s GET https://api.example.com/users`,
		Args: cobra.MaximumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if len(args) == 0 && len(described.Headers) > 0 {
				return exit.Errorf(exit.Usage, "-H needs a request, as in: POST /orders")
			}
			if e.file, err = config.LoadWithoutSecrets(path); err != nil {
				return err
			}
			e.routes = e.file.Routes()
			if len(args) == 0 {
				fmt.Fprintf(&e.out, "%s is valid.\n", redact.Printable(path))
				e.checkGateway()
				err = e.everyRoute()
			} else {
				err = e.oneRequest(cmd, &described, args)
			}
			if err == nil {
				_, err = cmd.OutOrStdout().Write(bytes.TrimLeft(e.out.Bytes(), "\n"))
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.Func("config", "the configuration `file`", cli.SetPath(&path))
	flags.StringArrayVarP(&described.Headers, "header", "H", nil, "a `header` of the request, such as 'Idempotency-Key: 7'")
	flags.Func("deadline", "the caller's own overall `time`, such as its http.Client.Timeout", cli.SetSeconds(&e.deadline))
	cobra.CheckErr(cmd.MarkFlagRequired("config"))
	return cmd
}

// An explainer asks the library for its plans, and puts them into words.
type explainer struct {
	file     *config.File
	routes   []config.Route
	deadline time.Duration
	out      bytes.Buffer
}

// checkGateway only warns, since the file may be for clients, or for another machine.
func (e *explainer) checkGateway() {
	if err := e.file.CheckGateway(); err != nil {
		fmt.Fprintln(&e.out, "Warning: rebound proxy could not serve it here:")
		for line := range strings.SplitSeq(err.Error(), "\n") {
			fmt.Fprintf(&e.out, "  %s\n", line)
		}
	}
}

func (e *explainer) everyRoute() error {
	const mostMethods = 9 // as many as HTTP itself has
	typical := []*http.Request{{Method: http.MethodGet}, {Method: http.MethodPost}}
	err := e.section("Requests on no route", nil, typical...)
	for _, r := range e.routes {
		title, requests := "Route "+describeRoute(&r), typical
		if len(r.Match.Methods) > 0 {
			requests = nil
			for _, name := range r.Match.Methods[:min(len(r.Match.Methods), mostMethods)] {
				requests = append(requests, &http.Request{Method: name})
			}
		}
		if len(r.Match.Methods) > mostMethods {
			title += fmt.Sprintf(", for the first %d of its methods", mostMethods)
		}
		err = errors.Join(err, e.section(title, &r, requests...))
	}
	return err
}

func (e *explainer) oneRequest(cmd *cobra.Command, flags *request.Flags, args []string) error {
	const inURLs = "/.:"
	flags.Method = http.MethodGet
	if len(args) == 2 {
		flags.Method = strings.ToUpper(args[0])
	}
	if strings.ContainsAny(args[0], inURLs) == (len(args) == 2) {
		return exit.Errorf(exit.Usage, "give a method and then a URL or a path, as in: GET /orders")
	}
	target := args[len(args)-1]
	explain := e.toURL
	if strings.HasPrefix(target, "/") {
		target, explain = "localhost"+target, e.toGateway
	}
	req, err := flags.Build(cmd.Context(), target, cmd.InOrStdin())
	if err != nil {
		return err
	}
	return explain(req)
}

func (e *explainer) toGateway(req *http.Request) error {
	subject := req.Method + " " + req.URL.EscapedPath()
	switch r, refusal := e.gatewayRoute(req); {
	case refusal != nil:
		fmt.Fprintf(&e.out, "%s gets 400 from rebound proxy: %v.\n", subject, refusal)
	case r == nil:
		fmt.Fprintf(&e.out, "%s gets 404 from rebound proxy: no route matches.\n", subject)
	case !r.HasEndpoints:
		fmt.Fprintf(&e.out, "%s gets 404 from rebound proxy: it %s. For a client's request, give a whole URL.\n", subject, takes(r))
	default:
		return e.section(subject+" "+takes(r), r, asProxied(req, r))
	}
	return nil
}

// asProxied returns req as the gateway gives it to the transport of r.
func asProxied(req *http.Request, r *config.Route) *http.Request {
	if r.TrustIdempotencyKey {
		return req.WithContext(context.Background())
	}
	return req.WithContext(idemkey.Distrust(context.Background()))
}

// hasIgnoredKey reports whether req would be safe to repeat if its key were trusted.
func hasIgnoredKey(req *http.Request) bool {
	_, keyed := idemkey.Find(req.Header)
	return keyed && !idemkey.Permits(req) && !method.Idempotent(req.Method)
}

// toURL tells two stories if the gateway would send req to endpoints that a client
// would not send it to, or would ignore its key.
func (e *explainer) toURL(req *http.Request) error {
	plan, err := rebound.NewTransport(nil, e.file.Options()...).Explain(req)
	if err != nil {
		return err
	}
	direct := e.find(func(r config.Route) bool { return r.Match.Name == plan.Route })
	story := takes(direct)
	passesBy := direct != nil && direct.HasEndpoints &&
		(!hasGuard(plan, rebound.StageFailover) || isOtherHost(req.URL, direct.Match.Host))
	if passesBy {
		story += ", but goes to its own host and not to the endpoints"
		if slices.ContainsFunc(plan.Settings, func(s rebound.Setting) bool { return s.Name == "headers" || s.Name == "tls" }) {
			story += " (headers and tls apply only if that is one of them)"
		}
		req = req.WithContext(rebound.Override(req.Context(), rebound.WithoutGuard(rebound.StageFailover)))
	}

	subject := req.Method + " " + redact.URL(req.URL)
	proxied, _ := e.gatewayRoute(req)
	if proxied == nil || !proxied.HasEndpoints || proxied == direct && !passesBy && !hasIgnoredKey(asProxied(req, proxied)) {
		return e.section(subject+" "+story, direct, req)
	}
	return errors.Join(
		e.section("Through rebound proxy, "+subject+" "+takes(proxied), proxied, asProxied(req, proxied)),
		e.section("From a client or rebound fetch, the same request "+story, direct, req))
}

// isOtherHost reports whether a pool that answers to host leaves u alone. A route
// with no port matches every port, and its pool only the usual one.
func isOtherHost(u *url.URL, host string) bool {
	return host != "" && hostkey.Of(u) != hostkey.Of(&url.URL{Scheme: u.Scheme, Host: host})
}

// gatewayRoute routes req as a server gets it, which knows only its Host header.
func (e *explainer) gatewayRoute(req *http.Request) (*config.Route, error) {
	received := req.Clone(req.Context())
	received.URL.Host = cmp.Or(req.Host, req.URL.Host)
	route, _, err := urlpath.Route(received, func(req *http.Request) *config.Route {
		return e.find(func(r config.Route) bool { return r.Match.Matches(req) })
	})
	return route, err
}

func (e *explainer) find(is func(config.Route) bool) *config.Route {
	if i := slices.IndexFunc(e.routes, is); i >= 0 {
		return &e.routes[i]
	}
	return nil
}

func takes(r *config.Route) string {
	if r == nil {
		return "is on no route"
	}
	return "takes route " + describeRoute(r)
}

func describeRoute(r *config.Route) string {
	m := r.Match
	parts := []string{strings.Join(m.Methods, ", "), m.Host + m.PathPrefix}
	text := m.Name + " (" + cmp.Or(strings.TrimSpace(strings.Join(parts, " ")), "any request")
	if r.StripPrefix {
		text += ", prefix stripped"
	}
	if !r.HasEndpoints {
		text += ", no endpoints"
	}
	return redact.Printable(text + ")")
}
