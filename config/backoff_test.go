package config_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/config"
)

func TestBackoffRangeIsTheRangeOfTheBackoff(t *testing.T) {
	for _, backoff := range []string{
		"{}", "{factor: 1.5, max: none}", "{kind: constant}", "{kind: linear, step: 7ms, jitter: 1}",
		"{kind: fibonacci, max: 1h, jitter: 0.1}", "{kind: uniform, initial: 1s, max: 3s}", "{kind: uniform, max: 3s, jitter: 0.2}",
	} {
		file := parse(t, "defaults: {backoff: "+backoff+"}\nroutes: [{match: {host: a}}, {backoff: {kind: constant, initial: 1ms}}]")
		routes := file.Routes()
		for _, r := range []*config.Route{nil, &routes[0], &routes[1]} {
			plans := rebound.NewTransport(nil, file.RouteOptions(r)...).Plans()
			shortest, longest := file.BackoffRange(r)
			for _, retry := range []int{1, 2, 7, 10_000} {
				waits := make([]time.Duration, 2000)
				for i := range waits {
					waits[i] = plans[len(plans)-1].Backoff(retry)
				}
				low, high := shortest(retry), longest(retry)
				assert.GreaterOrEqual(t, slices.Min(waits), low, backoff)
				assert.LessOrEqual(t, slices.Max(waits), high, backoff)
				assert.GreaterOrEqual(t, slices.Max(waits)-slices.Min(waits), (high-low)/4*3, backoff)
			}
		}
	}
}
