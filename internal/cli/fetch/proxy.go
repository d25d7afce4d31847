package fetch

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/idna"

	"github.com/rebound/rebound/internal/cli/exit"
)

// proxyAt reads -x. Unlike a proxy from the environment, it serves loopback addresses too.
func proxyAt(text string) (func(*http.Request) (*url.URL, error), error) {
	if text = strings.TrimSpace(text); text == "" {
		return nil, nil
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	proxy, err := url.Parse(text)
	switch {
	case err != nil || proxy.Hostname() == "":
		return nil, exit.Errorf(exit.ResolveProxy, "-x: want [scheme://][user:password@]host[:port], with the password percent-encoded")
	case !slices.Contains([]string{"http", "https", "socks5", "socks5h"}, proxy.Scheme):
		return nil, exit.Errorf(exit.Connect, "-x: a proxy speaks http, https, socks5 or socks5h, not %s", proxy.Scheme)
	case proxy.Port() == "" && proxy.Scheme != "https":
		proxy.Host = net.JoinHostPort(proxy.Hostname(), "1080") // curl's default
	}
	exempt := strings.Fields(strings.ReplaceAll(strings.ToLower(cmp.Or(os.Getenv("no_proxy"), os.Getenv("NO_PROXY"))), ",", " "))
	return func(req *http.Request) (*url.URL, error) {
		host := strings.ToLower(req.URL.Hostname())
		if slices.ContainsFunc(exempt, func(entry string) bool { return covers(entry, host) }) {
			return nil, nil
		}
		return proxy, nil
	}, nil
}

// covers reports whether an entry of NO_PROXY is host, or its domain or network.
func covers(entry, host string) bool {
	if network, err := netip.ParsePrefix(entry); err == nil {
		address, err := netip.ParseAddr(host)
		return err == nil && network.Contains(address)
	}
	return entry == "*" || strings.HasSuffix("."+strings.Trim(host, "."), "."+strings.Trim(entry, "."))
}

// separateProxyTLS makes the TLS with an https proxy a part of the dial. net/http would give
// the proxy the settings that are for the server: the client's certificate, a route's name
// and authorities, and an offer of HTTP/2, which it cannot then speak to a proxy.
func separateProxyTLS(pool *http.Transport, flags *tlsFlags) {
	choose, dial, authorities := pool.Proxy, pool.DialContext, pool.TLSClientConfig.RootCAs
	if choose == nil {
		return
	}
	var secure sync.Map // the addresses of https proxies
	pool.Proxy = func(req *http.Request) (*url.URL, error) {
		proxy, err := choose(req)
		if err != nil || proxy == nil || proxy.Scheme != "https" {
			return proxy, err
		}
		name, err := idna.ToASCII(proxy.Hostname()) // as it will be dialled, or it would get no TLS
		if err != nil {
			return nil, err
		}
		address := net.JoinHostPort(name, cmp.Or(proxy.Port(), "443"))
		secure.Store(address, true)
		return &url.URL{Scheme: "http", User: proxy.User, Host: address}, nil
	}
	pool.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if _, isProxy := secure.Load(address); err != nil || !isProxy {
			return conn, err
		}
		flags.prepare()
		name, _, _ := net.SplitHostPort(address)
		client := tls.Client(conn, &tls.Config{ServerName: name, RootCAs: authorities, InsecureSkipVerify: flags.insecure})
		if err := client.HandshakeContext(ctx); err != nil {
			_ = conn.Close()
			return nil, fmt.Errorf("%w: %w", errHandshake, err)
		}
		return client, nil
	}
}
