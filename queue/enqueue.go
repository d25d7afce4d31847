package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"
	"golang.org/x/net/http/httpguts"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/idemkey"
	"github.com/rebound/rebound/internal/redact"
	"github.com/rebound/rebound/internal/respbody"
)

// MaxBody is the size of the largest request body that a queue accepts.
const MaxBody = 8 << 20

const (
	maxHead = http.DefaultMaxHeaderBytes // the URL and the headers together, as in an http.Server
	maxHost = 1024                       // stores keep it apart, and a broker hangs up on a huge one
)

// The refusals that a caller may want to tell apart, with [errors.Is].
var (
	ErrUnsafe   = errors.New("a crash can repeat a delivery, and the request is not safe to repeat")
	ErrTooLarge = errors.New("the request is too large")
)

// ErrStore is in the error when a request was accepted, and the store failed.
var ErrStore = errors.New("cannot store the request")

// Enqueue stores req for delivery, and returns its id once it is on disk. It reads
// and closes the body. The context of req limits the wait, and an Override in it
// can give the permission to repeat or ask for a key; nothing else of it is kept.
//
// If the store fails or the context ends, the request may have been stored all
// the same. A key of your own makes it harmless to enqueue it again.
func (q *Queue) Enqueue(req *http.Request) (id string, err error) {
	r, err := q.accept(req)
	if err != nil {
		return "", err
	}
	return q.add(req.Context(), r, Progress{State: Pending, Due: time.Now()})
}

// EnqueueAll is [Queue.Enqueue] for many requests, which it stores in order and far
// faster. It holds them all in memory, so give it some hundreds at a time. The wait
// is limited by ctx alone.
//
// It stops at the first request that it refuses, which is reqs[len(ids)]: those
// before it are stored, and the rest are not. An error that has [ErrStore] in it is
// no refusal, and then any of the rest may have been stored all the same.
func (q *Queue) EnqueueAll(ctx context.Context, reqs []*http.Request) (ids []string, err error) {
	var entries []Entry
	for _, req := range reqs {
		var r *request
		if err != nil {
			closeBody(req)
		} else if r, err = q.accept(req); err == nil {
			e := newEntry(r, Progress{State: Pending, Due: time.Now()})
			entries, ids = append(entries, e), append(ids, e.ID)
		}
	}
	if batch, ok := q.store.(BatchAdder); ok && len(entries) > 0 {
		if err := batch.AddAll(ctx, entries); err != nil {
			return nil, storeFailure(err)
		}
		return ids, err
	}
	for i, e := range entries {
		if err := q.store.Add(ctx, e); err != nil {
			return ids[:i], storeFailure(err)
		}
	}
	return ids, err
}

// Do sends req now, with the transport's usual retries, and enqueues it with the
// same key if it still meets an error, a 5xx or a status that the transport
// retries. Exactly one result is set: any other response, even a 404; the id of a
// request that was queued; or an error. A result at which the transport's Strategy
// says Stop is returned, not queued.
//
// It refuses what [Queue.Enqueue] refuses, before sending anything. A request that
// runs out of time is queued, and one that the caller cancels is not.
func (q *Queue) Do(req *http.Request) (resp *http.Response, id string, err error) {
	r, err := q.accept(req)
	if err != nil {
		return nil, "", err
	}
	ctx := req.Context()
	resp, end, err := q.send(rebound.Override(ctx, asStored...), r)
	next := q.judge(Progress{}, 0, end)
	if next.State != Pending || end.rejected() || errors.Is(ctx.Err(), context.Canceled) {
		return resp, "", err
	}
	respbody.Discard(resp)
	next.Deliveries = 0 // they are the workers' to make

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	id, err = q.add(ctx, r, next)
	return nil, id, err
}

func (q *Queue) add(ctx context.Context, r *request, p Progress) (string, error) {
	e := newEntry(r, p)
	if err := q.store.Add(ctx, e); err != nil {
		return "", storeFailure(err)
	}
	return e.ID, nil
}

func newEntry(r *request, p Progress) Entry {
	// Version 7 ids sort by time, which keeps an index on them compact.
	id := uuid.Must(uuid.NewV7()).String()
	return Entry{ID: id, Host: strings.ToLower(r.url.Host), Request: r.encode(), Added: time.Now(), Progress: p}
}

func storeFailure(err error) error { return fmt.Errorf("queue: %w: %w", ErrStore, err) }

func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}

// accept returns a copy of req that is valid, whole and safe to repeat.
func (q *Queue) accept(req *http.Request) (*request, error) {
	defer closeBody(req)
	r := &request{method: cmp.Or(req.Method, http.MethodGet), url: req.URL, host: req.Host, header: req.Header.Clone()}
	if r.header == nil {
		r.header = http.Header{}
	}
	err := r.check()
	if err == nil {
		err = q.permit(req.Context(), r)
	}
	if err == nil {
		r.body, err = readBody(req)
	}
	if err != nil {
		return nil, fmt.Errorf("queue: %w", err)
	}
	return r, nil
}

// check refuses now what net/http would refuse at every delivery.
func (r *request) check() error {
	switch u := r.url; {
	case u == nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.Opaque != "":
		return errors.New("the URL must start with http:// or https:// and a host")
	case len(u.Host) > maxHost:
		return fmt.Errorf("%w: its host is over %d bytes", ErrTooLarge, maxHost)
	case !httpguts.ValidHeaderFieldName(r.method): // both are tokens
		return fmt.Errorf("%q is not an HTTP method", r.method)
	}
	if host, err := httpguts.PunycodeHostPort(r.host); err != nil || !httpguts.ValidHostHeader(host) {
		return errors.New("the Host of the request is invalid")
	}
	for name, values := range r.header {
		if !httpguts.ValidHeaderFieldName(name) {
			return errors.New("a header has an invalid name")
		}
		for _, v := range values {
			if !httpguts.ValidHeaderFieldValue(v) {
				return fmt.Errorf("the header %s has an invalid value", name)
			}
		}
	}
	head := r.encode()
	if len(head) > maxHead {
		return fmt.Errorf("%w: its URL and headers are over %d MiB", ErrTooLarge, maxHead>>20)
	}
	// A bare # in the query would come back as the start of a fragment.
	if stored, err := decode(head); err != nil || stored.url.RawQuery != r.url.RawQuery {
		return errors.New("the URL is invalid")
	}
	return nil
}

// permit asks the transport whether r may be repeated. Where the transport would
// make a key for each call, it makes the one that all deliveries share.
func (q *Queue) permit(ctx context.Context, r *request) error {
	plan, err := q.transport.Load().Explain(r.build(ctx))
	if err != nil {
		return err
	}
	if !plan.Repeatable {
		return fmt.Errorf("%s %s: %w: %s; set an %s header, or use WithIdempotencyKeys or AllowMethods",
			r.method, redact.URL(r.url), ErrUnsafe, plan.Why, idemkey.Header)
	}
	if plan.GeneratesKey {
		r.header.Set(idemkey.Header, idemkey.New())
	}
	return nil
}

func readBody(req *http.Request) ([]byte, error) {
	tooLarge := func() error { return fmt.Errorf("%w: its body is over %d MiB", ErrTooLarge, MaxBody>>20) }
	switch {
	case len(req.Trailer) > 0:
		return nil, errors.New("trailers cannot be stored; send them as headers")
	case req.ContentLength > MaxBody:
		return nil, tooLarge()
	}
	body, err := io.ReadAll(io.LimitReader(cmp.Or[io.Reader](req.Body, http.NoBody), MaxBody+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading the request body: %w", err)
	case len(body) > MaxBody:
		return nil, tooLarge()
	case req.ContentLength > 0 && req.ContentLength != int64(len(body)):
		return nil, fmt.Errorf("the body has %d bytes, and ContentLength says %d", len(body), req.ContentLength)
	}
	return body, nil
}
