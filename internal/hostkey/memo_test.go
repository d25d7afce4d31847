package hostkey_test

import (
	"net/http"
	"net/http/httptest"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/hostkey"
)

var globalPool http.Transport

func TestAMemoBelongsToOnePoolAndDiesWithIt(t *testing.T) {
	req := httptest.NewRequest(http.MethodGet, "http://service.test/", nil)
	check := func(pool *http.Transport) {
		_, inherited := hostkey.NewMemo(pool).Version(req.URL)
		require.False(t, inherited)

		hostkey.NewMemo(pool).Note(req, &http.Response{ProtoMajor: 2})

		version, _ := hostkey.NewMemo(pool).Version(req.URL)
		require.Equal(t, 2, version)
	}
	for range 50 {
		check(new(http.Transport))
		runtime.GC() // so that the next may get its address
	}
	first := hostkey.NewMemo(&globalPool)
	require.Equal(t, first, hostkey.NewMemo(&globalPool))
	require.NotPanics(t, func() { hostkey.NewMemo((*http.Transport)(nil)) })
}
