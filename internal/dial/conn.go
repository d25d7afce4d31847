package dial

import (
	"crypto/tls"
	"hash/maphash"
	"io"
	"math/rand/v2"
	"net"
	"net/url"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/timing"
)

// A Conn is a connection that a [Dialer] made. It has no timer while it has nothing to send.
type Conn struct {
	*net.TCPConn
	dialer  *Dialer
	address string
	flag    *atomic.Bool // of its host, in overdue
	expires time.Duration

	watching atomic.Bool  // a timer will look at what is unacknowledged
	writers  atomic.Int32 // a sendfile may go on long after its first bytes are acknowledged
	vanished atomic.Bool
}

func newConn(tcp *net.TCPConn, d *Dialer, hostPort, address string) *Conn {
	lifetime := timing.Scale(d.Lifetime, 0.75+rand.Float64()/2) // so that those of a burst do not end together
	return &Conn{TCPConn: tcp, dialer: d, address: address, flag: flagOf(&url.URL{Host: hostPort}), expires: timing.Add(timing.Now(), lifetime)}
}

// Of returns the Conn beneath a connection that net/http reports, or nil.
func Of(conn net.Conn) *Conn {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	if c, ok := conn.(interface{ self() *Conn }); ok {
		return c.self()
	}
	return nil
}

// self lets Of find a Conn that is embedded in another type.
func (c *Conn) self() *Conn { return c }

// Expired reports whether c, which may be nil, has outlived its lifetime.
func (c *Conn) Expired() bool { return c != nil && timing.Now() > c.expires }

// Failed makes later dials prefer another address to that of c, which may be nil.
func (c *Conn) Failed() {
	if c != nil {
		c.dialer.noteFailure(c.address)
	}
}

func (c *Conn) Write(p []byte) (int, error) {
	c.beginWrite()
	defer c.writers.Add(-1)
	n, err := c.TCPConn.Write(p)
	return n, c.explain("write", err)
}

// ReadFrom is Write for a file that the kernel sends.
func (c *Conn) ReadFrom(r io.Reader) (int64, error) {
	c.beginWrite()
	defer c.writers.Add(-1)
	n, err := c.TCPConn.ReadFrom(r)
	return n, c.explain("write", err)
}

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	return n, c.explain("read", err)
}

func (c *Conn) explain(op string, err error) error {
	if err != nil && c.vanished.Load() {
		return &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: syscall.ETIMEDOUT}
	}
	return err
}

func (c *Conn) beginWrite() {
	c.writers.Add(1)
	if c.Expired() && !c.flag.Swap(true) {
		overdue.hosts.Add(1)
	}
	c.watch()
}

// watch covers what keep-alives do not: they are not sent while data is unacknowledged, and
// Linux then goes on for a quarter of an hour. TCP_USER_TIMEOUT would end that, but would
// also cut off a peer that is only slow to read.
func (c *Conn) watch() {
	if !c.watching.Load() && !c.watching.Swap(true) {
		c.checkAgain(timing.Now())
	}
}

func (c *Conn) checkAgain(since time.Duration) {
	time.AfterFunc(c.dialer.Silence/8, func() {
		pending, unanswered := sendState(c.TCPConn)
		switch {
		case min(unanswered, timing.Now()-since) >= c.dialer.Silence:
			c.vanished.Store(true)
			c.Failed()
			_ = c.Close()
		case pending:
			c.checkAgain(since)
		default:
			c.watching.Store(false)
			// A write that began before that has not started a watch of its own.
			if pending, _ = sendState(c.TCPConn); pending || c.writers.Load() > 0 {
				c.watch()
			}
		}
	})
}

// overdue has a flag for each host to which an expired connection has been written. Only a
// request can replace a connection without failing, and it learns of one here at the cost
// of one load while there is none. Hosts share a flag at random.
var overdue = struct {
	seed  maphash.Seed
	hosts atomic.Int32 // flags that are set
	flags [256]atomic.Bool
}{seed: maphash.MakeSeed()}

func flagOf(u *url.URL) *atomic.Bool {
	return &overdue.flags[maphash.Comparable(overdue.seed, hostkey.Of(u))%uint64(len(overdue.flags))]
}

// Overdue reports whether an expired connection to the host of u is in use.
func Overdue(u *url.URL) bool { return overdue.hosts.Load() > 0 && flagOf(u).Load() }

// TakeOverdue is [Overdue] for a request that will see to it. If that gets another
// connection, the next write to the expired one raises the flag again.
func TakeOverdue(u *url.URL) bool {
	if !Overdue(u) || !flagOf(u).Swap(false) {
		return false
	}
	overdue.hosts.Add(-1)
	return true
}
