package neterr_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound/internal/neterr"
)

func TestKinds(t *testing.T) {
	alert := func(code tls.AlertError) error { return &net.OpError{Op: "remote error", Err: code} }
	for want, errs := range map[neterr.Kind][]error{
		neterr.Other:        {errors.New("something new")},
		neterr.Canceled:     {context.Canceled},
		neterr.Timeout:      {context.DeadlineExceeded, &net.OpError{Op: "dial", Err: syscall.ETIMEDOUT}},
		neterr.UnknownName:  {&net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}},
		neterr.LookupFailed: {&net.DNSError{IsTimeout: true}},
		neterr.Connect:      {&net.OpError{Op: "proxyconnect", Err: &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}}},
		neterr.Negotiation:  {alert(40), alert(42), alert(116)},
		neterr.HungUp:       {io.EOF},
		neterr.Broken:       {alert(20), alert(80), tls.RecordHeaderError{Msg: "oversized record"}, io.ErrUnexpectedEOF},
	} {
		for _, err := range errs {
			assert.Equal(t, want, neterr.Of(fmt.Errorf("wrapped: %w", err)), "%v", err)
		}
	}
}
