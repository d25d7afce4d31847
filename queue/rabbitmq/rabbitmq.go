// Package rabbitmq keeps a queue on a RabbitMQ broker, for many machines.
//
// It needs RabbitMQ 3.10 or later, and no plug-in. All its queues are quorum
// queues. A request counts as stored once the broker has confirmed it, and a
// message is acknowledged only when its request was delivered or its next copy
// has been confirmed. A lost connection is made again by the next call.
//
// A broker does not show the messages that a worker holds, so while workers run,
// listing and dropping miss the requests that they are sending or about to send,
// and can miss one that is passing between queues. Dead letters do not move. A
// broker that has restarted may hide waiting requests for up to six minutes, and
// [queue.Queue.Drain] waits that out. That is twice the broker's
// dead_letter_worker_publisher_confirm_timeout: to shorten it, lower that setting and
// tell [Open].
//
// While the broker is short of disk or memory, a failed delivery keeps its slot until
// it can be stored. After 30 s its worker hands everything back, and connects again.
// What was being published as the shortage began may be stored twice.
package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/singleflight"

	"github.com/rebound/rebound/queue"
)

var validName = regexp.MustCompile(`^[\w-]{1,100}$`)

// A Store is a [queue.Store] on a broker.
type Store struct {
	url    string // holds the password, and is never printed
	broker string // its address, for errors
	names  topology

	deadLetterTimeout time.Duration

	open context.Context // the parent of every link
	shut context.CancelCauseFunc

	publisher atomic.Pointer[publisher]
	dialing   singleflight.Group

	consumers sync.Map // a set of *consumer
}

// Open connects to the broker at a URL such as
//
//	amqps://user:password@broker.example.com/vhost?queue=webhooks
//
// and declares the store if it is not there. The parameter queue names the store,
// and is "rebound" by default. Give dead_letter_timeout, as in 3m, if the broker's
// dead_letter_worker_publisher_confirm_timeout is not that default. The rest is as
// for [amqp.ParseURI]. A store of another version is refused with [queue.ErrFormat].
// No error holds the password.
func Open(ctx context.Context, brokerURL string) (*Store, error) {
	// The parsers' errors quote the URL. An @ in the wrong part means that a part of
	// the password has been taken for the address, which errors do name.
	u, err := url.Parse(brokerURL)
	uri, uriErr := amqp.ParseURI(brokerURL)
	if err != nil || uriErr != nil || u.Host == "" || u.User == nil && strings.Contains(brokerURL, "@") ||
		strings.Contains(u.EscapedPath()+u.RawQuery+u.EscapedFragment(), "@") {
		return nil, errors.New("rabbitmq: the URL must look like amqp://user:password@host:5672/vhost, " +
			"with special characters percent-encoded")
	}
	name := cmp.Or(u.Query().Get("queue"), "rebound")
	if !validName.MatchString(name) {
		return nil, errors.New("rabbitmq: the queue in the URL must be named with up to 100 letters, digits, - and _")
	}
	timeout, err := time.ParseDuration(cmp.Or(u.Query().Get("dead_letter_timeout"), defaultDeadLetterTimeout.String()))
	if err != nil || timeout <= 0 || timeout > 24*time.Hour {
		return nil, errors.New("rabbitmq: dead_letter_timeout in the URL must be a time such as 30s, of up to 24h")
	}
	s := &Store{url: brokerURL, broker: net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)), names: topology(name), deadLetterTimeout: timeout}
	s.open, s.shut = context.WithCancelCause(context.Background())
	if _, err := s.connected(ctx); err != nil {
		s.shut(err)
		return nil, s.explain(err)
	}
	return s, nil
}

// Close closes the connections. Stop the workers first.
func (s *Store) Close() error {
	s.publisher.Load().close()
	s.shut(errClosed)
	return nil
}

func (s *Store) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("rabbitmq at %s: %w", s.broker, cmp.Or(context.Cause(s.open), err))
}

// connected returns the publisher, after one try at a new one if it has failed.
func (s *Store) connected(ctx context.Context) (*publisher, error) {
	usable := func() bool { p := s.publisher.Load(); return p != nil && p.alive.Err() == nil }
	if usable() {
		return s.publisher.Load(), nil
	}
	select {
	case result := <-s.dialing.DoChan("", func() (any, error) {
		if usable() {
			return nil, nil
		}
		p, err := s.newPublisher(s.open)
		if err == nil {
			s.publisher.Store(p)
		}
		return nil, err
	}):
		return s.publisher.Load(), result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *Store) publish(ctx context.Context, messages ...outgoing) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	p, err := s.connected(ctx)
	if err != nil {
		return err
	}
	return p.publish(ctx, messages...)
}

// Add implements [queue.Store].
func (s *Store) Add(ctx context.Context, e queue.Entry) error {
	return s.explain(s.publish(ctx, s.names.messageFor(e)))
}

// AddAll implements [queue.BatchAdder].
func (s *Store) AddAll(ctx context.Context, entries []queue.Entry) error {
	messages := make([]outgoing, len(entries))
	for i, e := range entries {
		messages[i] = s.names.messageFor(e)
	}
	return s.explain(s.publish(ctx, messages...))
}

// Entries implements [queue.Store]. AMQP can show a message only by handing it
// out, so the entries of each queue are kept from workers until it has been read.
func (s *Store) Entries(ctx context.Context, f queue.Filter) iter.Seq2[queue.Entry, error] {
	return func(yield func(queue.Entry, error) bool) {
		enough := errors.New("the caller wants no more")
		err := s.scan(ctx, f, func(e queue.Entry) (bool, error) {
			if !yield(e, nil) {
				return false, enough
			}
			return false, nil
		})
		if err != nil && !errors.Is(err, enough) {
			yield(queue.Entry{}, s.explain(err))
		}
	}
}

// Revive implements [queue.Store].
func (s *Store) Revive(ctx context.Context, ids []string) ([]string, error) {
	return s.take(ctx, queue.Filter{IDs: ids, State: queue.Dead}, func(e queue.Entry) error {
		e.State, e.Due, e.Deliveries = queue.Pending, time.Now(), 0
		return s.publish(ctx, s.names.messageFor(e))
	})
}

// Advance implements [queue.Advancer].
func (s *Store) Advance(ctx context.Context, ids []string) (found []string, err error) {
	seen := map[string]bool{} // one that is moved is met again in its lane
	err = s.scan(ctx, queue.Filter{IDs: ids, State: queue.Pending}, func(e queue.Entry) (moved bool, err error) {
		if moved = e.Due.After(time.Now()); moved {
			e.Due = time.Now()
			if err := s.publish(ctx, s.names.messageFor(e)); err != nil {
				return false, err
			}
		}
		if !seen[e.ID] {
			found, seen[e.ID] = append(found, e.ID), true
		}
		return moved, nil
	})
	return found, s.explain(err)
}

// Remove implements [queue.Store]. If it fails, the entries of the last ids that it
// returns may still be there, and likewise for [Store.Revive].
func (s *Store) Remove(ctx context.Context, f queue.Filter) ([]string, error) {
	return s.take(ctx, f, func(queue.Entry) error { return nil })
}

// take removes each entry that matches f, once first has dealt with it.
func (s *Store) take(ctx context.Context, f queue.Filter, first func(queue.Entry) error) (ids []string, err error) {
	err = s.scan(ctx, f, func(e queue.Entry) (bool, error) {
		if err := first(e); err != nil {
			return false, err
		}
		ids = append(ids, e.ID)
		return true, nil
	})
	return ids, s.explain(err)
}

// scan browses every queue for the entries that match f.
func (s *Store) scan(ctx context.Context, f queue.Filter, visit func(queue.Entry) (remove bool, err error)) error {
	l, err := s.dial(ctx)
	if err != nil {
		return err
	}
	defer l.close()
	wanted := map[string]bool{}
	for _, id := range f.IDs {
		wanted[id] = true
	}
	for _, name := range s.names.all() {
		state := s.names.stateIn(name)
		if f.State != "" && f.State != state {
			continue
		}
		err := l.browse(ctx, name, math.MaxInt, func(d amqp.Delivery) (bool, error) {
			if e := entryOf(d, state); len(wanted) == 0 || wanted[e.ID] {
				return visit(e)
			}
			return false, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
