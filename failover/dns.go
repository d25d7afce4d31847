package failover

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/rebound/rebound/internal/field"
	"github.com/rebound/rebound/internal/hostkey"
)

// DNSConfig describes a lookup of DNS A and AAAA records.
type DNSConfig struct {
	// URL has the name of the records as its host, as in "https://orders.shop.svc:8443/v1".
	// Each endpoint is this URL with the address of a record, and with the name as its
	// [Endpoint.Host].
	URL string

	// DNS does the lookups. Nil means [net.DefaultResolver].
	DNS *net.Resolver
}

// DNS returns a resolver that makes an endpoint of each address of a name, such as that
// of a headless service in Kubernetes. The Host header and TLS keep the name.
func DNS(cfg DNSConfig) (Resolver, error) {
	base, err := parseAddress(cfg.URL)
	if err != nil {
		return nil, fmt.Errorf("failover: DNSConfig.%w", field.Errorf("URL", "%v", err))
	}
	named := hostkey.Of(&url.URL{Scheme: base.scheme, Host: base.host})
	// A final dot keeps the search list out of the lookup, and means nothing to a server.
	host := hostkey.Text(&url.URL{Scheme: base.scheme, Host: net.JoinHostPort(strings.TrimSuffix(named.Name, "."), named.Port)})

	return func(ctx context.Context) ([]Endpoint, error) {
		addresses, err := cmp.Or(cfg.DNS, net.DefaultResolver).LookupNetIP(ctx, "ip", named.Name)
		list := make([]Endpoint, len(addresses))
		for i, ip := range addresses {
			u := url.URL{Scheme: base.scheme, User: base.user, Host: net.JoinHostPort(ip.Unmap().String(), named.Port)}
			list[i] = Endpoint{URL: u.String() + base.path, Host: host}
		}
		return list, err
	}, nil
}
