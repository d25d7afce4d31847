package rebound_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
)

func retriedStatuses(t *testing.T, opts ...rebound.Option) (retried []int) {
	for code := 200; code < 700; code++ {
		transport := rebound.NewTransport(statuses(code, 0), quick(opts...)...)
		resp, err := transport.RoundTrip(request(t, "GET", anyURL, nil))
		require.NoError(t, err)
		if resp.StatusCode != code {
			retried = append(retried, code)
		}
	}
	return retried
}

func TestWithStatusCodesReplacesTheDefaultSet(t *testing.T) {
	assert.Equal(t, []int{408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529, 530}, retriedStatuses(t))
	assert.Equal(t, []int{404, 599}, retriedStatuses(t, rebound.WithStatusCodes(599, 404)))
	assert.Empty(t, retriedStatuses(t, rebound.WithStatusCodes()))
}

func TestStatusCodesAsText(t *testing.T) {
	for text, want := range map[string][]int{
		"404, 418,502, ,":     {404, 418, 502}, // Ribbon's vector
		"429, 502-504":        {429, 502, 503, 504},
		"504 503;502 – 503\n": {502, 503, 504},
		"":                    nil,
	} {
		got, err := rebound.ParseStatusCodes(text)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	class, err := rebound.ParseStatusCodes("5XX")
	require.NoError(t, err)
	assert.Equal(t, []int{100, 500, 599}, []int{len(class), class[0], class[99]})

	for _, junk := range []string{"soon", "50", "600", "5x", "6xx", "504-502", "500-", "+503", "5e2"} {
		_, err := rebound.ParseStatusCodes("429, " + junk)
		assert.ErrorContains(t, err, `"`+junk+`"`)
	}
}

func FuzzParseStatusCodes(f *testing.F) {
	f.Add("429, 502-504; 4xx")
	f.Fuzz(func(t *testing.T, text string) {
		codes, err := rebound.ParseStatusCodes(text)
		if err != nil {
			return
		}
		require.NoError(t, rebound.Check(rebound.WithStatusCodes(codes...)))
		require.True(t, slices.IsSorted(codes))
		again, err := rebound.ParseStatusCodes(strings.Trim(fmt.Sprint(codes), "[]"))
		require.NoError(t, err)
		require.Equal(t, codes, again)
	})
}

func TestTheServersAdviceDecidesWhetherAFailureIsTransient(t *testing.T) {
	for _, name := range []string{"X-Should-Retry", "Stripe-Should-Retry"} {
		meeting := func(status int, advice string, opts ...rebound.Option) result {
			return get(t, clientOn(asking(status, header(name, advice)), opts...), anyURL)
		}
		meeting(503, "false").is(t, 503, 1, rebound.ReasonPermanent)
		meeting(429, " False").is(t, 429, 1, rebound.ReasonPermanent)
		meeting(409, "true").is(t, 200, 2, rebound.ReasonAnswered)
		meeting(404, "false").is(t, 404, 1, rebound.ReasonAnswered)
		meeting(201, "true").is(t, 201, 1, rebound.ReasonAnswered)
		meeting(503, "perhaps").is(t, 200, 2, rebound.ReasonAnswered)

		insists := rebound.WithStrategy(func(a rebound.Attempt) rebound.Decision {
			return map[int]rebound.Decision{503: rebound.Retry()}[a.StatusCode]
		})
		meeting(503, "false", insists).is(t, 200, 2, rebound.ReasonAnswered)
	}
}
