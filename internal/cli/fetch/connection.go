package fetch

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/dial"
)

// connectionFlags are the flags that set up the base transport.
type connectionFlags struct {
	tls        tlsFlags
	compressed bool
	proxy      *string // nil leaves it to the environment
	socket     string
	resolve    []string

	forbidden map[string]bool // schemes, by --proto
}

func (c *connectionFlags) register(flags *pflag.FlagSet) {
	c.forbidden = map[string]bool{}
	flags.BoolVar(&c.compressed, "compressed", false, "ask for gzip, and unzip the response")
	c.tls.register(flags)
	flags.Func("proto", "the `protocols` to allow, in redirects too, as in =https or -all,+https", c.setProtocols)
	// It is read later, since pflag's error would quote its password.
	flags.FuncP("proxy", "x", "the `URL` of an http, https or socks5 proxy, or '' for none", func(text string) error {
		c.proxy = &text
		return nil
	})
	flags.Func("unix-socket", "connect to the socket at this `path`, whatever the URL's host", cli.SetPath(&c.socket))
	flags.StringArrayVar(&c.resolve, "resolve", nil, "connect to these addresses: `host:port:address[,address]`; the host may be *")
}

// setProtocols passes over the protocols that only curl speaks.
func (c *connectionFlags) setProtocols(list string) error {
	clear(c.forbidden)
	for item := range strings.SplitSeq(strings.ToLower(list), ",") {
		match := protocolItem.FindStringSubmatch(strings.TrimSpace(item))
		if match == nil {
			return errors.New("want protocols, each after =, + or -, as in =https")
		}
		for _, scheme := range []string{"http", "https"} {
			switch sign, named := match[1], match[2] == scheme || match[2] == "all"; {
			case named && sign != "-":
				c.forbidden[scheme] = false
			case named, sign == "=":
				c.forbidden[scheme] = true
			}
		}
	}
	return nil
}

var protocolItem = regexp.MustCompile(`^([-+=]?)(all|https?|dict|file|[st]?ftps?|gophers?|imaps?|ldaps?|mqtt|pop3s?|rtmp\w*|rtsp|scp|smbs?|smtps?|telnet|wss?)$`)

func (c *connectionFlags) newPool() (pool *http.Transport, err error) {
	pool = rebound.NewPool()
	pool.DisableCompression = !c.compressed
	if pool.TLSClientConfig, err = c.tls.config(); err != nil {
		return nil, err
	}
	if c.proxy != nil {
		if pool.Proxy, err = proxyAt(*c.proxy); err != nil {
			return nil, err
		}
	}

	// The pool's own limits would cut a longer --connect-timeout short.
	dialer := dial.New(0)
	pool.DialContext, pool.TLSHandshakeTimeout = dialer.DialContext, 0
	if c.socket != "" {
		pool.Proxy = nil
		pool.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", c.socket)
		}
	}
	separateProxyTLS(pool, &c.tls)
	dialer.Fixed, err = fixedAddresses(c.resolve)
	return pool, err
}

var resolveEntry = regexp.MustCompile(`^\+?(\[[^]]+]|[^:]+):(\d{1,5}):(.+)$`)

// fixedAddresses reads --resolve.
func fixedAddresses(entries []string) (func(hostPort string) []string, error) {
	fixed := map[string][]string{}
	for _, entry := range entries {
		malformed := exit.Errorf(exit.Option, "--resolve: want host:port:address with an IP address, not %q", entry)
		match := resolveEntry.FindStringSubmatch(strings.TrimSpace(entry))
		if match == nil {
			return nil, malformed
		}
		port, err := strconv.ParseUint(match[2], 10, 16)
		if err != nil {
			return nil, malformed
		}
		var addresses []string
		for text := range strings.SplitSeq(match[3], ",") {
			address, err := netip.ParseAddr(strings.Trim(text, "[] "))
			if err != nil {
				return nil, malformed
			}
			addresses = append(addresses, netip.AddrPortFrom(address, uint16(port)).String())
		}
		fixed[strings.ToLower(match[1])+":"+strconv.FormatUint(port, 10)] = addresses
	}
	return func(hostPort string) []string {
		if addresses, ok := fixed[strings.ToLower(hostPort)]; ok {
			return addresses
		}
		_, port, _ := net.SplitHostPort(hostPort)
		return fixed["*:"+port]
	}, nil
}
