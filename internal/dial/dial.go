// Package dial makes the connections of rebound's own pools. It races the addresses of a
// name, prefers those that have not failed, gives each connection a lifetime, and notices
// a peer that has vanished.
package dial

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/timing"
)

const (
	// stagger is how long one address is given before the next is tried beside it (RFC 8305).
	stagger = 250 * time.Millisecond

	// failureMemory is how long an address that failed comes after the others.
	failureMemory = time.Minute
)

// A Dialer is safe for concurrent use. Set its fields before the first dial.
type Dialer struct {
	// Timeout limits a dial, with its lookup. Zero is no limit.
	Timeout time.Duration

	// Lifetime is the mean age at which a connection asks to be replaced, so that a
	// change in DNS reaches a client that is never idle.
	Lifetime time.Duration

	// Silence is how long a peer may fail to acknowledge anything. A peer that is only
	// slow to read or to answer still acknowledges.
	Silence time.Duration

	// Resolver is nil for net.DefaultResolver.
	Resolver *net.Resolver

	// Fixed, if set, may return the addresses of a host and port, which is then not looked up.
	Fixed func(hostPort string) []string

	failures *hostkey.Table[time.Duration] // for each address, when it last failed
}

// New returns a dialer with the usual lifetime and silence.
func New(timeout time.Duration) *Dialer {
	return &Dialer{
		Timeout: timeout, Lifetime: 4 * time.Minute, Silence: 40 * time.Second,
		failures: hostkey.NewTable(func(*hostkey.Entry[time.Duration]) {}, func(*time.Duration) hostkey.Worth { return hostkey.Spare }),
	}
}

// DialContext is for [net/http.Transport]. Its errors are those of [net.Dialer].
func (d *Dialer) DialContext(ctx context.Context, network, hostPort string) (net.Conn, error) {
	if d.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.Timeout)
		defer cancel()
	}
	addresses, err := d.resolve(ctx, hostPort)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	conn, address, err := d.race(ctx, network, addresses)
	if tcp, ok := conn.(*net.TCPConn); ok {
		return newConn(tcp, d, hostPort, address), nil
	}
	return conn, err
}

// resolve returns the addresses of a host in the order in which to try them: those that
// have not failed first, and among equals the two families of IP in turn.
func (d *Dialer) resolve(ctx context.Context, hostPort string) ([]string, error) {
	if d.Fixed != nil {
		if addresses := d.Fixed(hostPort); len(addresses) > 0 {
			return addresses, nil
		}
	}
	name, port, err := net.SplitHostPort(hostPort)
	if err != nil {
		return nil, err
	}
	if _, err := netip.ParseAddr(name); err == nil || name == "" {
		return []string{hostPort}, nil
	}
	ips, err := cmp.Or(d.Resolver, net.DefaultResolver).LookupIPAddr(ctx, name)
	if err != nil {
		return nil, err
	}
	type ranked struct {
		address string
		failed  time.Duration
		turn    int
	}
	order, turns := make([]ranked, len(ips)), map[bool]int{}
	for i, ip := range ips {
		address, v4 := net.JoinHostPort(ip.String(), port), ip.IP.To4() != nil
		order[i] = ranked{address, d.recentFailure(address), turns[v4]}
		turns[v4]++
	}
	slices.SortStableFunc(order, func(a, b ranked) int { return cmp.Or(cmp.Compare(a.failed, b.failed), a.turn-b.turn) })
	addresses := make([]string, len(order))
	for i, r := range order {
		addresses[i] = r.address
	}
	return addresses, nil
}

// race starts on each address when the one before has failed or had its time. It returns
// the first connection, or else the first address's error.
func (d *Dialer) race(ctx context.Context, network string, addresses []string) (net.Conn, string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		index int
		conn  net.Conn
		err   error
	}
	results := make(chan result)
	dialer := net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: d.Silence / 2, Interval: d.Silence / 8, Count: 4}}
	started, running := 0, 0
	start := func(i int) {
		conn, err := dialer.DialContext(ctx, network, addresses[i])
		results <- result{i, conn, err}
	}

	var winner, first result
	for winner.conn == nil && (running > 0 || started < len(addresses)) {
		var next <-chan time.Time
		if started < len(addresses) {
			go start(started)
			started, running, next = started+1, running+1, time.After(stagger)
		}
		select {
		case r := <-results:
			if running--; r.err == nil {
				winner = r
			} else if r.index == 0 {
				first = r
			}
		case <-next:
		}
	}
	cancel()
	for ; running > 0; running-- {
		if late := <-results; late.conn != nil {
			_ = late.conn.Close()
		}
	}
	if winner.conn == nil {
		return nil, "", first.err
	}
	for _, overtaken := range addresses[:winner.index] {
		d.noteFailure(overtaken)
	}
	return winner.conn, addresses[winner.index], nil
}

func (d *Dialer) noteFailure(address string) {
	e := d.failures.Lock(&url.URL{Host: address})
	defer e.Unlock()
	e.State = timing.Now()
}

// recentFailure returns zero if address has not failed lately, and else more for a later failure.
func (d *Dialer) recentFailure(address string) time.Duration {
	e := d.failures.LockIfKnown(&url.URL{Host: address})
	if e == nil {
		return 0
	}
	defer e.Unlock()
	return max(failureMemory-(timing.Now()-e.State), 0)
}
