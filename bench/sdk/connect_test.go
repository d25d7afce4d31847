package sdk

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/rebound/rebound/reboundtest"
)

type text = wrapperspb.StringValue

const procedure = "/echo.v1.EchoService/Echo"

var (
	idempotent = connect.WithIdempotency(connect.IdempotencyIdempotent)

	echo = connect.NewUnaryHandlerSimple(procedure, func(_ context.Context, said *text) (*text, error) { return said, nil })

	echoEach = connect.NewBidiStreamHandler(procedure, func(_ context.Context, stream *connect.BidiStream[text, text]) (err error) {
		for err == nil {
			var said *text
			if said, err = stream.Receive(); err == nil {
				err = stream.Send(said)
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
)

func failWith(code connect.Code) step {
	return step{Handler: connect.NewUnaryHandlerSimple(procedure, func(context.Context, *text) (*text, error) {
		return nil, connect.NewError(code, errors.New("no"))
	})}
}

func serveConnect(t *testing.T, script []step, opts ...connect.ClientOption) (*reboundtest.Server, *connect.Client[text, text]) {
	srv := closing(t, reboundtest.NewHTTP2Server(script...))
	return srv, newConnect(&http.Client{Transport: srv.Transport()}, srv.URL, opts...)
}

func TestConnectRepeatsByCodeAndIdempotency(t *testing.T) {
	type options = []connect.ClientOption
	for name, c := range map[string]struct {
		code     connect.Code
		opts     options
		requests int
	}{
		"unavailable":             {connect.CodeUnavailable, nil, 1},
		"unavailable, idempotent": {connect.CodeUnavailable, options{idempotent}, 5},
		"not found, idempotent":   {connect.CodeNotFound, options{idempotent}, 1},
		"resource exhausted":      {connect.CodeResourceExhausted, nil, 5},
		"gRPC's unavailable":      {connect.CodeUnavailable, options{idempotent, connect.WithGRPC()}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			srv, client := serveConnect(t, []step{failWith(c.code)}, c.opts...)

			_, err := client.CallUnary(quickly(t), connect.NewRequest(wrapperspb.String("hi")))

			assert.Equal(t, c.code, connect.CodeOf(err))
			assert.Len(t, srv.Requests(), c.requests)
		})
	}
}

func TestConnectKeepsGRPCsTrailersAfterARetry(t *testing.T) {
	_, client := serveConnect(t, []step{reset, {Status: 503}, {Handler: echo}}, idempotent, connect.WithGRPC())

	resp, err := client.CallUnary(quickly(t), connect.NewRequest(wrapperspb.String("hi")))

	require.NoError(t, err)
	assert.Equal(t, "hi", resp.Msg.GetValue())
}

func TestConnectStreamsBothWaysAfterARefusal(t *testing.T) {
	for name, protocol := range map[string]connect.ClientOption{"Connect": connect.WithClientOptions(), "gRPC": connect.WithGRPC()} {
		t.Run(name, func(t *testing.T) {
			srv, client := serveConnect(t, []step{{Status: 429, Early: true}, {Handler: echoEach, Early: true}}, protocol)
			stream := client.CallBidiStream(quickly(t))

			for _, word := range []string{"one", "two", "three"} {
				require.NoError(t, stream.Send(wrapperspb.String(word)))
				got, err := stream.Receive()
				require.NoError(t, err)
				assert.Equal(t, word, got.GetValue())
			}

			require.NoError(t, stream.CloseRequest())
			_, err := stream.Receive()
			assert.ErrorIs(t, err, io.EOF)
			assert.NoError(t, stream.CloseResponse())
			assert.Len(t, srv.Requests(), 2)
		})
	}
}
