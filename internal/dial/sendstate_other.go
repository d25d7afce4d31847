//go:build !linux || 386

package dial

import (
	"net"
	"time"
)

// sendState leaves unacknowledged data to the system's own limit on retransmissions.
func sendState(*net.TCPConn) (pending bool, unanswered time.Duration) { return false, 0 }

// PeerClosed leaves the end of a connection for net/http to find.
func PeerClosed(net.Conn) bool { return false }
