package failover

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/rebound/rebound/internal/field"
)

// SRVConfig describes a lookup of DNS SRV records.
type SRVConfig struct {
	// URL has the name of the records as its host, and no port, as in
	// "https://_orders._tcp.example.com/v1". Each endpoint is this URL with the
	// target and port of a record.
	URL string

	// Domain is where the targets must lie; others are left out. A certificate proves
	// only the name of the target, so a forged record could otherwise send requests to
	// anyone. For https the default is the name without its underscore labels, here
	// "example.com". For http the default is ".", which allows all.
	Domain string

	// DNS does the lookups. Nil means [net.DefaultResolver].
	DNS *net.Resolver
}

// SRV returns a resolver that reads DNS SRV records, with their priorities and weights.
func SRV(cfg SRVConfig) (Resolver, error) {
	base, err := parseAddress(cfg.URL)
	if err != nil {
		return nil, fmt.Errorf("failover: SRVConfig.%w", field.Errorf("URL", "%v", err))
	}
	if strings.Contains(base.host, ":") {
		return nil, fmt.Errorf("failover: SRVConfig.%w", field.Errorf("URL", "must have no port, since the records give it"))
	}
	if cfg.Domain == "" && base.scheme == "https" {
		for cfg.Domain = base.host; strings.HasPrefix(cfg.Domain, "_") && strings.Contains(cfg.Domain, "."); {
			_, cfg.Domain, _ = strings.Cut(cfg.Domain, ".")
		}
	}
	domain := strings.ToLower(strings.Trim(cfg.Domain, ". "))

	return func(ctx context.Context) ([]Endpoint, error) {
		// With an error about malformed records come the ones that are sound.
		_, records, err := cmp.Or(cfg.DNS, net.DefaultResolver).LookupSRV(ctx, "", "", base.host)
		var list []Endpoint
		for _, r := range records {
			target := strings.ToLower(strings.TrimSuffix(r.Target, "."))
			switch {
			case target == "" || r.Port == 0: // the service is not offered there
			case domain != "" && !strings.HasSuffix("."+target, "."+domain):
				err = cmp.Or(err, fmt.Errorf("the target %s is outside the SRVConfig.Domain %s", target, domain))
			default:
				u := url.URL{Scheme: base.scheme, User: base.user, Host: net.JoinHostPort(target, strconv.Itoa(int(r.Port)))}
				// Scaled, so that weight 0 has the very small chance that RFC 2782 gives it.
				list = append(list, Endpoint{URL: u.String() + base.path, Priority: int(r.Priority), Weight: 15 * int(r.Weight)})
			}
		}
		if len(list) == 0 {
			return nil, err
		}
		return list, nil
	}, nil
}
