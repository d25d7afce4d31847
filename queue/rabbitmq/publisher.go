package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

var (
	errRejected = errors.New("the broker refused the message")
	errBlocked  = errors.New("the broker accepts nothing for now")
)

// A publisher is a link that only publishes. A broker that is short of disk or
// memory stops reading from such links, and acknowledgements must still pass.
// Its callers wait for their confirms side by side, so they share the syncs.
type publisher struct {
	*link

	// Each value is a context that ends when the broker blocks the link. Receiving
	// one also proves that every earlier notice from the broker has taken effect.
	unblocked chan context.Context

	writing sync.Mutex // the library would let a declaration in between the frames of a message
}

// An outgoing message is for the queue to.
type outgoing struct {
	amqp.Publishing
	to   string
	mark string // an exchange that is to exist first, if any
}

func (s *Store) newPublisher(ctx context.Context) (*publisher, error) {
	l, err := s.dial(ctx)
	if err != nil {
		return nil, err
	}
	if err := l.call(ctx, func() error { return l.Confirm(false) }); err != nil {
		l.cut(err)
		return nil, err
	}
	p := &publisher{link: l, unblocked: make(chan context.Context)}
	go p.watch(l.NotifyReturn(make(chan amqp.Return)), l.conn.NotifyBlocked(make(chan amqp.Blocking)))
	s.mayHide(ctx, l, p.publish)
	return p, nil
}

// watch takes the broker's notices, until the library closes their channels.
func (p *publisher) watch(returns <-chan amqp.Return, blocks <-chan amqp.Blocking) {
	defer close(p.unblocked)
	unblocked, block := context.WithCancelCause(p.alive)
	for returns != nil || blocks != nil {
		select {
		case p.unblocked <- unblocked:
		case r, ok := <-returns:
			if !ok {
				returns = nil
				p.cut(errors.New("the connection was lost"))
				continue
			}
			// The broker confirms a message that it could not route, right after this.
			// The next link declares the queue again.
			p.cut(fmt.Errorf("the queue %s has been deleted", r.RoutingKey))
		case b, ok := <-blocks:
			if !ok {
				blocks = nil
				continue
			}
			block(fmt.Errorf("%w: %s", errBlocked, b.Reason))
			if !b.Active {
				unblocked, block = context.WithCancelCause(p.alive)
			}
		}
	}
	block(nil)
}

// state returns a context that has ended if the link is blocked or cut.
func (p *publisher) state() context.Context {
	if unblocked, ok := <-p.unblocked; ok {
		return unblocked
	}
	return p.alive
}

// publish returns nil once the broker has each message in its queue, and on disk if
// it is persistent.
func (p *publisher) publish(ctx context.Context, messages ...outgoing) error {
	state := p.state()
	if state.Err() != nil {
		return context.Cause(state)
	}
	// The write can stall, and one caller's context must not cut a shared link.
	done := make(chan error, 1)
	go func() { done <- p.writeAndConfirm(messages) }()
	select {
	case err := <-done:
		if p.state(); p.alive.Err() != nil {
			return context.Cause(p.alive)
		}
		return err
	case <-state.Done():
		return context.Cause(state)
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(answerTimeout):
		p.cut(errNoAnswer)
		return errNoAnswer
	}
}

func (p *publisher) writeAndConfirm(messages []outgoing) (err error) {
	confirms := make([]*amqp.DeferredConfirmation, len(messages))
	for i, m := range messages {
		if confirms[i], err = p.write(m); err != nil {
			return err
		}
	}
	for _, confirm := range confirms {
		if !confirm.Wait() {
			return errRejected
		}
	}
	return nil
}

// write waits for no answer. The confirm vouches for the mark too, since a channel
// keeps its order.
func (p *publisher) write(m outgoing) (*amqp.DeferredConfirmation, error) {
	p.writing.Lock()
	defer p.writing.Unlock()
	if m.mark != "" {
		if err := p.ExchangeDeclare(m.mark, amqp.ExchangeFanout, true, false, false, true, nil); err != nil {
			return nil, err
		}
	}
	return p.PublishWithDeferredConfirm("", m.to, true, false, m.Publishing)
}
