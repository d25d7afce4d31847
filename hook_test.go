package rebound_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/reboundtest"
)

func TestHooksRunInOrderAndSeeTheLastAttempt(t *testing.T) {
	srv := h1.serve(t, reset, unavailable, ok)
	mark := func(name string) rebound.Option {
		return rebound.WithBeforeAttempt(func(req *http.Request, last rebound.Attempt) error {
			req.Header.Add("X-Hooks", name+strconv.Itoa(last.Number)+"/"+strconv.Itoa(last.StatusCode))
			return nil
		})
	}

	do(clientOf(srv, mark("a")), request(t, "GET", srv.URL, nil).WithContext(rebound.Override(t.Context(), mark("b"))))

	var got [][]string
	for _, r := range srv.Requests() {
		got = append(got, r.Header["X-Hooks"])
	}
	assert.Equal(t, [][]string{{"a0/0", "b0/0"}, {"a1/0", "b1/0"}, {"a2/503", "b2/503"}}, got)
}

func TestAHooksErrorEndsTheCall(t *testing.T) {
	srv := h1.serve(t, unavailable)
	expired := errors.New("the refresh token has expired")

	r := get(t, clientOf(srv, rebound.WithBeforeAttempt(func(_ *http.Request, last rebound.Attempt) error {
		if last.Number > 0 {
			return expired
		}
		return nil
	})), srv.URL)

	r.fails(t, 2, rebound.ReasonPermanent)
	assert.ErrorIs(t, r.err, expired)
	assert.Len(t, srv.Requests(), 1)
}

func TestAHookMayReadOrReplaceTheBody(t *testing.T) {
	content := strings.Repeat("data", 100<<10)
	for kind, body := range bodyKinds {
		for _, replace := range []bool{false, true} {
			for method, attempts := range map[string]int{"PUT": 2, "POST": 1} {
				srv := h1.serve(t, unavailable, ok)
				want := content
				hook := func(req *http.Request, _ rebound.Attempt) error {
					seen, err := io.ReadAll(req.Body)
					sameBytes(t, content, string(seen))
					if replace {
						want = strings.ToUpper(content)
						req.Body = io.NopCloser(strings.NewReader(want))
					}
					return err
				}

				r := do(clientOf(srv, rebound.WithBeforeAttempt(hook), rebound.WithBeforeAttempt(func(*http.Request, rebound.Attempt) error { return nil })),
					request(t, method, srv.URL, body(t, content)))

				require.NoError(t, r.err, kind)
				for i := range attempts {
					received(t, srv, i, strings.NewReader(want))
				}
			}
		}
	}
}

func TestEachHookGetsTheWholeBody(t *testing.T) {
	var seen []string
	read := rebound.WithBeforeAttempt(func(req *http.Request, _ rebound.Attempt) error {
		body, err := io.ReadAll(req.Body)
		seen = append(seen, string(body))
		return err
	})

	do(clientOn(statuses(200), read, read), request(t, "POST", anyURL, streamOf("data"))).is(t, 200, 1, rebound.ReasonAnswered)

	assert.Equal(t, []string{"data", "data"}, seen)
}

func TestABodyThatHooksLeaveSpentIsNotSent(t *testing.T) {
	replace := rebound.WithBeforeAttempt(func(req *http.Request, _ rebound.Attempt) error {
		req.Body = streamOf("replaced")
		return nil
	})
	consume := rebound.WithBeforeAttempt(func(req *http.Request, _ rebound.Attempt) error {
		_, err := io.ReadAll(req.Body)
		return err
	})
	body := streamOf("data")

	do(clientOn(statuses(200), replace, consume), request(t, "PUT", anyURL, body)).fails(t, 1, rebound.ReasonPermanent)

	body.closedOnce(t)
}

func TestAHooksErrorIsNotBlamedOnTheServer(t *testing.T) {
	r := get(t, clientOn(statuses(200), rebound.WithBeforeAttempt(func(*http.Request, rebound.Attempt) error {
		return &net.DNSError{Name: "tokens.test", IsNotFound: true}
	})), anyURL)

	assert.Equal(t, rebound.OutcomeAborted, r.Final.Outcome)
}

func TestAHooksCredentialsDoNotFollowARedirectToAnotherOrigin(t *testing.T) {
	signs := rebound.WithBeforeAttempt(func(req *http.Request, _ rebound.Attempt) error {
		req.Header.Set("Authorization", "Bearer s3cret")
		req.Header.Set("X-Api-Key", "s3cret")
		req.Header.Set("X-Hmac", "s3cret")
		req.Header.Set("X-Request-Id", "7")
		req.AddCookie(&http.Cookie{Name: "session", Value: "s3cret"})
		req.URL.RawQuery += "&token=s3cret"
		return nil
	})
	redirect := func(to string) step { return step{Status: 302, Header: header("Location", to)} }
	follow := func(optionFor func(other string) rebound.Option) (home, other []reboundtest.Request) {
		second := h1.serve(t, unavailable, redirect("/again?page=2"), ok)
		first := h1.serve(t, redirect("/moved"), redirect(second.URL))
		get(t, clientOf(first, optionFor(strings.TrimPrefix(second.URL, "http://"))), first.URL).is(t, 200, 1, rebound.ReasonAnswered)
		return first.Requests(), second.Requests()
	}

	for _, option := range []rebound.Option{signs, rebound.WithRoute(rebound.Route{PathPrefix: "/"}, signs)} {
		home, other := follow(func(string) rebound.Option { return option })
		assert.Equal(t, "Bearer s3cret", home[1].Header.Get("Authorization"))
		assert.NotContains(t, fmt.Sprint(other), "s3cret")
		assert.Equal(t, "7", other[2].Header.Get("X-Request-Id"))
		assert.Equal(t, "/again?page=2", other[2].URI)
	}

	_, other := follow(func(host string) rebound.Option { return rebound.WithRoute(rebound.Route{Host: host}, signs) })
	assert.Equal(t, "Bearer s3cret", other[0].Header.Get("Authorization"))
}
