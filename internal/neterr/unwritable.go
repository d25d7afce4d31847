package neterr

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
)

// Unmask returns err, or the error behind it. When HTTP/1 finds that it cannot write a
// request it closes the connection, and at times reports only that it is closed.
func Unmask(err error, req *http.Request) error {
	if !errors.Is(err, net.ErrClosed) {
		return err
	}
	head := req.WithContext(context.Background()) // no trace may hear of this
	if req.Body != nil && req.Body != http.NoBody {
		head.Body = unread{}
	}
	if cause := head.Write(io.Discard); cause != nil && Of(cause) == Invalid {
		return cause
	}
	return err
}

// unread ends a write where the body begins.
type unread struct{}

func (unread) Read([]byte) (int, error) { return 0, io.ErrNoProgress }
func (unread) Close() error             { return nil }
