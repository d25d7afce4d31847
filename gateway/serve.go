package gateway

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	maxHeaderBytes = 64 << 10

	// idleTimeout outlasts that of most clients and load balancers, so that it is
	// seldom the gateway that closes a connection just as a request sets out.
	idleTimeout = 2 * time.Minute
)

// Serve accepts HTTP/1 and cleartext HTTP/2 connections on l until ctx ends. For
// TLS, pass a listener from [crypto/tls.NewListener].
//
// It then drains: it closes l, and gives open requests, event streams and upgraded
// connections Config.DrainTimeout to finish before it cuts them off. It returns
// when none is left, with an error only if l failed.
func (g *Gateway) Serve(ctx context.Context, l net.Listener) error {
	requests, cutOff := context.WithCancel(context.WithoutCancel(ctx))
	defer cutOff()

	var handling sync.RWMutex // Shutdown does not wait for upgraded connections
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			handling.RLock()
			defer handling.RUnlock()
			g.ServeHTTP(w, req)
		}),
		BaseContext:       func(net.Listener) context.Context { return requests },
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: g.cfg.ClientTimeout,
		IdleTimeout:       idleTimeout,
		Protocols:         new(http.Protocols),
		HTTP2:             &http.HTTP2Config{WriteByteTimeout: g.cfg.ClientTimeout},
		ErrorLog:          g.errorLog,
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)

	var err error
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		err = server.Serve(l)
	}()
	select {
	case <-stopped:
	case <-ctx.Done():
	}

	defer time.AfterFunc(g.cfg.DrainTimeout, func() {
		g.cfg.Logger.Warn("cutting off the requests that are still open", "after", g.cfg.DrainTimeout)
		_ = server.Close()
		cutOff()
	}).Stop()
	_ = server.Shutdown(requests)
	handling.Lock()
	defer handling.Unlock()
	if <-stopped; errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}
