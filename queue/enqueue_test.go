package queue_test

import (
	"context"
	"encoding/json"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/queue"
	"github.com/rebound/rebound/reboundtest"
)

var atOnce = queue.Config{Backoff: rebound.Constant(0)}

func TestAPostNeedsAKeyOrPermissionAndTheRefusalSaysSo(t *testing.T) {
	r := newRig(t, reboundtest.NewServer(), atOnce, rebound.AllowWhen(rebound.NeverSent))
	for _, key := range []http.Header{{}, {"Idempotency-Key": {" "}}} {
		req := r.request(t.Context(), http.MethodPost)
		req.Header = key
		_, err := r.Enqueue(req)
		assert.ErrorIs(t, err, queue.ErrUnsafe)
		assert.ErrorContains(t, err, "set an Idempotency-Key header, or use WithIdempotencyKeys or AllowMethods")
		assert.NotContains(t, err.Error(), "SECRET")
	}
	_, _, err := r.Do(r.request(t.Context(), http.MethodPost))
	assert.ErrorIs(t, err, queue.ErrUnsafe)
	assert.Empty(t, r.items())
	assert.Empty(t, r.server.Requests())
}

func TestEveryDeliveryHasTheKeyThatTheRequestWasStoredWith(t *testing.T) {
	generate, allow := rebound.WithIdempotencyKeys(true), rebound.AllowMethods("POST")
	for name, c := range map[string]struct {
		transport, override []rebound.Option
		given, want         string
	}{
		"given":                          {given: "mine", want: "^mine$"},
		"given, where keys are made":     {transport: []rebound.Option{generate}, given: "mine", want: "^mine$"},
		"made by the transport":          {transport: []rebound.Option{generate}, want: "^.{36}$"},
		"made by an override":            {override: []rebound.Option{generate}, want: "^.{36}$"},
		"made though it is also allowed": {override: []rebound.Option{generate, allow}, want: "^.{36}$"},
		"allowed by an override":         {override: []rebound.Option{allow}, want: "^$"},
		"allowed, and keys declined": {
			transport: []rebound.Option{generate}, override: []rebound.Option{allow, rebound.WithIdempotencyKeys(false)}, want: "^$",
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, reboundtest.NewServer(step{Status: 503}, step{Status: 502}, step{}), atOnce, c.transport...)
			req := r.request(rebound.Override(t.Context(), c.override...), http.MethodPost)
			if c.given != "" {
				req.Header.Set("Idempotency-Key", c.given)
			}
			id := r.enqueue(req)
			r.drain()

			key := r.last().Key
			assert.Regexp(t, c.want, key)
			assert.Equal(t, []string{key, key, key}, r.keys())
			assert.Equal(t, id, r.last().ID)
			assert.Equal(t, c.given, req.Header.Get("Idempotency-Key"), "the caller's request is not changed")
		})
	}
}

type closeCounter struct {
	io.Reader
	closes int
}

func (c *closeCounter) Close() error { c.closes++; return nil }

func TestARequestThatCouldNeverBeSentIsRefusedAndItsBodyClosed(t *testing.T) {
	r := newRig(t, reboundtest.NewServer(), atOnce)
	type breakage func(*http.Request, *closeCounter)
	for _, c := range []struct {
		says  string
		spoil breakage
	}{
		{"must start with http", func(r *http.Request, _ *closeCounter) { r.URL = nil }},
		{"must start with http", func(r *http.Request, _ *closeCounter) { r.URL.Scheme = "ftp" }},
		{"must start with http", func(r *http.Request, _ *closeCounter) { r.URL.Host = "" }},
		{"URL is invalid", func(r *http.Request, _ *closeCounter) { r.URL.RawQuery += "\n" }},
		{"URL is invalid", func(r *http.Request, _ *closeCounter) { r.URL.RawQuery += "&tag=#1" }},
		{"host is over 1024 bytes", func(r *http.Request, _ *closeCounter) { r.URL.Host = strings.Repeat("a", 200_000) }},
		{"not an HTTP method", func(r *http.Request, _ *closeCounter) { r.Method = "P T" }},
		{"Host of the request", func(r *http.Request, _ *closeCounter) { r.Host = "a b" }},
		{"invalid name", func(r *http.Request, _ *closeCounter) { r.Header["Token: SECRET"] = nil }},
		{"Token has an invalid value", func(r *http.Request, _ *closeCounter) { r.Header.Set("Token", "SECRET\n") }},
		{"headers are over 1 MiB", func(r *http.Request, _ *closeCounter) { r.Header.Set("A", strings.Repeat("a", 1<<20)) }},
		{"trailers", func(r *http.Request, _ *closeCounter) { r.Trailer = http.Header{"Sum": nil} }},
		{"has 4 bytes, and ContentLength says 5", func(r *http.Request, _ *closeCounter) { r.ContentLength = 5 }},
		{"body is over 8 MiB", func(r *http.Request, _ *closeCounter) { r.ContentLength = queue.MaxBody + 1 }},
		{"body is over 8 MiB", func(_ *http.Request, b *closeCounter) { b.Reader = rand.NewChaCha8([32]byte{}) }},
		{"unexpected EOF", func(_ *http.Request, b *closeCounter) { b.Reader = iotest.ErrReader(io.ErrUnexpectedEOF) }},
		{"WithMaxAttempts", func(r *http.Request, _ *closeCounter) {
			*r = *r.WithContext(rebound.Override(r.Context(), rebound.WithMaxAttempts(0)))
		}},
	} {
		req, body := r.request(t.Context(), http.MethodPut), &closeCounter{Reader: strings.NewReader("body")}
		req.Body = body
		c.spoil(req, body)
		_, err := r.Enqueue(req)
		require.ErrorContains(t, err, c.says)
		assert.NotContains(t, err.Error(), "SECRET")
		assert.Equal(t, 1, body.closes, c.says)
	}
	assert.Empty(t, r.items())
}

func TestARequestArrivesAsItWasGivenAndIsListedWithoutItsSecrets(t *testing.T) {
	for _, newServer := range []func(...step) *reboundtest.Server{reboundtest.NewServer, reboundtest.NewHTTP2Server} {
		r := newRig(t, newServer(), atOnce)
		req, err := http.NewRequest(http.MethodPut, strings.Replace(r.server.URL, "://", "://u:SECRET@", 1)+"/a%2Fb?q=SECRET", strings.NewReader("SECRET\xff"))
		require.NoError(t, err)
		req.Host = "virtual.example.com"
		req.Header = http.Header{"Latin": {"caf\xe9", "", "SECRET"}, "User-Agent": nil}
		r.enqueue(req)

		listing, err := json.Marshal(r.items())
		require.NoError(t, err)
		assert.Contains(t, string(listing), r.server.URL+"/a%2Fb")
		assert.NotContains(t, string(listing), "SECRET")

		r.drain()
		require.Len(t, r.server.Requests(), 1)
		got := r.server.Requests()[0]
		assert.Equal(t, "PUT virtual.example.com /a%2Fb?q=SECRET", got.Method+" "+got.Host+" "+got.URI)
		assert.Equal(t, "SECRET\xff", string(got.Body))
		assert.Equal(t, req.Header["Latin"], got.Header["Latin"])
		assert.Equal(t, "Basic dTpTRUNSRVQ=", got.Header.Get("Authorization"))
		assert.NotContains(t, got.Header, "User-Agent")
	}
}

func TestDoReturnsAnAnswerAndQueuesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, reboundtest.NewMemoryServer(step{Status: 503}, step{Body: "ok"}, step{Status: 404, Body: "no"}), atOnce)
		for _, want := range []string{"ok", "no"} {
			resp, id, err := r.Do(r.request(t.Context(), http.MethodPut))
			require.NoError(t, err)
			body, _ := io.ReadAll(resp.Body)
			assert.NoError(t, resp.Body.Close())
			assert.Equal(t, want, string(body))
			assert.Empty(t, id)
		}
		assert.Empty(t, r.items())
	})
}

func TestDoQueuesAFinalFailureWithTheKeyOfItsFirstTry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		later := step{Status: 503, Header: http.Header{"Retry-After": {"90"}}}
		r := newRig(t, reboundtest.NewMemoryServer(step{Status: 503}, later, step{}), atOnce, rebound.WithIdempotencyKeys(true), pretendSuccess)
		resp, id, err := r.Do(r.request(t.Context(), http.MethodPost))
		require.NoError(t, err)
		assert.Nil(t, resp)
		require.Len(t, r.items(), 1)
		item := r.items()[0]
		assert.Equal(t, id, item.ID)
		assert.Equal(t, 503, item.Status)

		assert.InDelta(t, 90, r.drain().Seconds(), 1)
		assert.NotEmpty(t, item.Key)
		assert.Equal(t, slices.Repeat([]string{item.Key}, 3), r.keys())
		assert.Equal(t, "body", string(r.server.Requests()[2].Body))
	})
}

func TestDoQueuesAny5xxUnlessTheStrategyStops(t *testing.T) {
	stopAbove501 := rebound.WithStrategy(func(a rebound.Attempt) (d rebound.Decision) {
		if a.StatusCode > http.StatusNotImplemented {
			return rebound.Stop()
		}
		return d
	})
	r := newRig(t, reboundtest.NewServer(step{Status: 501}, step{Status: 503}, step{Status: 505}), atOnce, stopAbove501)
	resp, id, err := r.Do(r.request(t.Context(), http.MethodPut))
	require.NoError(t, err)
	assert.Nil(t, resp)
	assert.NotEmpty(t, id)

	for range 2 { // a status that the transport would retry, and one that it would not
		resp, id, err = r.Do(r.request(t.Context(), http.MethodPut))
		require.NoError(t, err)
		require.Empty(t, id)
		assert.NoError(t, resp.Body.Close())
	}
	assert.Len(t, r.items(), 1)
}

func TestDoQueuesARequestThatRanOutOfTimeButNotOneThatWasCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, reboundtest.NewMemoryServer(step{Delay: time.Hour}), queue.Config{MaxDeliveries: 1})
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		_, _, err := r.Do(r.request(ctx, http.MethodPut))
		require.ErrorIs(t, err, context.Canceled)
		assert.NotContains(t, err.Error(), "SECRET")
		assert.Empty(t, r.items())

		ctx, cancel = context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, id, err := r.Do(r.request(ctx, http.MethodPut))
		require.NoError(t, err)
		assert.NotEmpty(t, id)
		assert.Len(t, r.items(), 1)
	})
}

func TestDoFailsWhenTheRequestIsNeitherDeliveredNorStored(t *testing.T) {
	r := newRig(t, reboundtest.NewServer(step{Status: 503}), atOnce, rebound.WithMaxAttempts(1))
	require.NoError(t, r.store.(io.Closer).Close())
	resp, id, err := r.Do(r.request(t.Context(), http.MethodPut))
	assert.ErrorContains(t, err, "cannot store the request")
	assert.Nil(t, resp)
	assert.Empty(t, id)
}

func TestNewNamesAnImpossibleSetting(t *testing.T) {
	store := newFile(t)
	for says, cfg := range map[string]queue.Config{
		"MaxDeliveries is -1":   {MaxDeliveries: -1},
		"Timeout is -1ns":       {Timeout: -1},
		"Concurrency is -1":     {Concurrency: -1},
		"Concurrency is 100000": {Concurrency: 100_000},
	} {
		_, err := queue.New(store, cfg)
		assert.ErrorContains(t, err, says)
	}
	_, err := queue.New(nil, queue.Config{})
	assert.ErrorContains(t, err, "store is nil")
}
