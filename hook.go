package rebound

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/rebound/rebound/internal/credential"
)

// A Hook runs before each attempt, to sign it again or to refresh a token. It
// owns req, a private copy of the caller's request, and may change its URL and
// headers, and read or replace its body. It must leave Trailer alone.
//
// last is the attempt that failed before this one, or the zero Attempt.
// An error from the hook ends the call.
//
// A hook also sees each request that follows a redirect. If that leads to another
// origin, the credentials that the hook adds are taken off again: its changes to the
// query and userinfo, and to all headers but a few harmless ones, such as Accept,
// Content-Type and Traceparent. They stay on a move from http to https, and if the hook is
// in a [Route] whose Host matches.
type Hook func(req *http.Request, last Attempt) error

// WithBeforeAttempt adds a hook. Hooks run in the order they were added, those
// of earlier levels first.
func WithBeforeAttempt(h Hook) Option {
	if h == nil {
		return invalid("WithBeforeAttempt", "the hook is nil")
	}
	return Option{name: "WithBeforeAttempt", outermost: true, apply: func(p *policy) {
		p.hooks = append(slices.Clip(p.hooks), hook{run: h})
	}}
}

type hook struct {
	run     Hook
	forHost bool // its route names the host of every request that it sees
}

// runHooks runs the hooks on t.Request, and closes its body if one fails.
func (t *try) runHooks() error {
	req, redirected := t.Request, credential.LeftOrigin(t.call.caller)
	for _, h := range t.call.policy.hooks {
		run := func() (err error) {
			if t.previous == nil {
				return h.run(req, Attempt{})
			}
			t.previous.show(func(last Attempt) { err = h.run(req, last) })
			return err
		}
		var err error
		if redirected && !h.forHost {
			err = credential.Withhold(req, run)
		} else {
			err = run()
		}
		if err == nil {
			err = t.upload.AfterHook(req)
		}
		if err != nil {
			t.upload.Abort(req)
			return fmt.Errorf("before-attempt hook: %w", err)
		}
	}
	return nil
}
