package gateway

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

const forwardedFor = "X-Forwarded-For"

// trustedProxies are the networks whose word on where a request came from is taken.
type trustedProxies []netip.Prefix

// newTrustedProxies writes ::ffff:10.0.0.0/104 as 10.0.0.0/8, as addressIn does for addresses.
func newTrustedProxies(networks []netip.Prefix) trustedProxies {
	const mappedBits = 96
	trusted := slices.Clone(networks)
	for i, n := range trusted {
		if n.Addr().Is4In6() && n.Bits() >= mappedBits {
			trusted[i] = netip.PrefixFrom(n.Addr().Unmap(), n.Bits()-mappedBits)
		}
	}
	return trusted
}

func (t trustedProxies) has(addr netip.Addr) bool {
	return slices.ContainsFunc(t, func(n netip.Prefix) bool { return n.Contains(addr) })
}

// addressIn reads an address as proxies write it, with or without a port. The result is
// not valid for anything else, such as "unknown" or the name of a Unix socket.
func addressIn(text string) netip.Addr {
	text = strings.TrimSpace(text)
	withPort, err := netip.ParseAddrPort(text)
	addr := withPort.Addr()
	if err != nil {
		addr, _ = netip.ParseAddr(strings.Trim(text, "[]"))
	}
	return addr.Unmap().WithZone("")
}

// setForwarded says in out where in came from. Of all that its sender claims about that,
// only the X-Forwarded-* of a trusted proxy is kept. Such a proxy seldom removes the
// Forwarded or X-Real-IP of its own client, and servers that know those prefer them.
func (t trustedProxies) setForwarded(out http.Header, in *http.Request) {
	for name := range out {
		if isClaim(name) {
			delete(out, name)
		}
	}
	peer := addressIn(in.RemoteAddr)
	values := []string{"", in.Host, "http"} // one allocation serves all three
	if peer.IsValid() {
		values[0] = peer.String()
	}
	if in.TLS != nil {
		values[2] = "https"
	}
	for i, name := range [...]string{forwardedFor, "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values[i] != "" {
			out[name] = values[i : i+1 : i+1]
		}
	}
	if !t.has(peer) {
		return
	}
	for name, claimed := range in.Header {
		switch {
		case !strings.HasPrefix(name, "X-Forwarded-") || strings.Contains(name, "_") || strings.Join(claimed, "") == "":
		case name == forwardedFor:
			out.Set(name, strings.Join(claimed, ", ")+", "+values[0])
		default:
			out[name] = slices.Clone(claimed)
		}
	}
}

// client returns the address for which trusted proxies have passed req on, if they have. It
// reads from the right, since whatever stands before the first stranger is that stranger's word.
func (t trustedProxies) client(req *http.Request) (client netip.Addr) {
	if len(t) == 0 || !t.has(addressIn(req.RemoteAddr)) {
		return client
	}
	for _, hop := range slices.Backward(strings.Split(strings.Join(req.Header[forwardedFor], ","), ",")) {
		addr := addressIn(hop)
		if !addr.IsValid() {
			break
		}
		if client = addr; !t.has(addr) {
			break
		}
	}
	return client
}

// isClaim takes an underscore for a dash, as servers in the CGI tradition do.
func isClaim(name string) bool {
	if strings.Contains(name, "_") {
		name = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
	}
	switch name {
	case "Forwarded", "X-Real-Ip", "X-Client-Ip", "True-Client-Ip", "X-Original-Url", "X-Rewrite-Url":
		return true
	}
	return strings.HasPrefix(name, "X-Forwarded")
}
