package hostkey_test

import (
	"net/url"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/hostkey"
)

type state struct {
	worth hostkey.Worth
	uses  int
}

type table struct{ *hostkey.Table[state] }

func newTable() table {
	return table{hostkey.NewTable(func(*hostkey.Entry[state]) {}, func(s *state) hostkey.Worth { return s.worth })}
}

// use returns how often the table remembers that host was used, this time included.
func (t table) use(host string, worth hostkey.Worth) int {
	e := t.Lock(&url.URL{Scheme: "http", Host: host})
	defer e.Unlock()
	e.State.worth = worth
	e.State.uses++
	return e.State.uses
}

func (t table) size() int {
	return len(hostkey.Snapshot(t.Table, func(*hostkey.Entry[state]) bool { return true }))
}

func TestSpellingsOfAHostShareAName(t *testing.T) {
	for text, want := range map[string]string{
		"http://Example.COM":       "example.com",
		"http://example.com:80":    "example.com",
		"https://example.com:443":  "example.com",
		"http://example.com:443":   "example.com:443",
		"http://example.com:8080":  "example.com:8080",
		"http://[::80]":            "[::80]",
		"http://[::1]:80":          "[::1]",
		"http://me:pw@example.com": "example.com",
	} {
		u, err := url.Parse(text)
		require.NoError(t, err)
		assert.Equal(t, want, hostkey.Text(u), text)
	}
}

func TestAFullTableForgetsWhatMattersLeast(t *testing.T) {
	hosts := newTable()
	hosts.use("held", hostkey.Held)
	hosts.use("wanted", hostkey.Wanted)
	hosts.use("cold", hostkey.Spare)
	for i := range 3 * hostkey.Limit {
		hosts.use(strconv.Itoa(i), hostkey.Spare)
		require.Equal(t, i+1, hosts.use("hot", hostkey.Spare))
	}
	assert.LessOrEqual(t, hosts.size(), hostkey.Limit)
	assert.Equal(t, 2, hosts.use("held", hostkey.Held))
	assert.Equal(t, 2, hosts.use("wanted", hostkey.Wanted))
	assert.Equal(t, 1, hosts.use("cold", hostkey.Spare))
}

func TestHeldHostsOutlastTheLimitAndWantedOnesDoNot(t *testing.T) {
	for worth, want := range map[hostkey.Worth]assert.ComparisonAssertionFunc{hostkey.Held: assert.Equal, hostkey.Wanted: assert.Greater} {
		hosts := newTable()
		var wg sync.WaitGroup
		for g := range 3 {
			wg.Go(func() {
				for i := range hostkey.Limit {
					hosts.use(strconv.Itoa(3*i+g), worth)
				}
			})
		}
		wg.Wait()
		want(t, 3*hostkey.Limit, hosts.size())
	}
}
