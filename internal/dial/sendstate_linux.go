//go:build !386

package dial

import (
	"crypto/tls"
	"net"
	"syscall"
	"time"
	"unsafe"
)

// sendState reports whether conn has data that is not yet acknowledged. If the peer has
// ignored repeated packets, it also returns how long ago it last acknowledged anything.
func sendState(conn *net.TCPConn) (pending bool, unanswered time.Duration) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return false, 0
	}
	var queued int32
	var info syscall.TCPInfo
	_ = raw.Control(func(fd uintptr) { // on a failure both stay zero
		_, _, _ = syscall.Syscall(syscall.SYS_IOCTL, fd, syscall.TIOCOUTQ, uintptr(unsafe.Pointer(&queued)))
		info = tcpInfo(fd)
	})
	// Probes are what is sent to a peer whose window is full. A slow reader answers each.
	if queued > 0 && max(info.Retransmits, info.Probes) >= 2 {
		unanswered = time.Duration(info.Last_ack_recv) * time.Millisecond
	}
	return queued > 0, unanswered
}

// PeerClosed reports whether the system has seen the end of conn. net/http learns of
// that only when its reader is next scheduled, and may write a request meanwhile.
func PeerClosed(conn net.Conn) (closed bool) {
	const established = 1
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	if socket, ok := conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { closed = tcpInfo(fd).State > established })
		}
	}
	return closed
}

// tcpInfo is zero for anything but a TCP socket.
func tcpInfo(fd uintptr) (info syscall.TCPInfo) {
	size := uint32(syscall.SizeofTCPInfo)
	_, _, _ = syscall.Syscall6(syscall.SYS_GETSOCKOPT, fd, syscall.IPPROTO_TCP, syscall.TCP_INFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return info
}
