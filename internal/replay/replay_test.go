package replay_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/replay"
	"github.com/rebound/rebound/internal/spool"
)

func stream(t *testing.T, mayRepeat bool) (*http.Request, *replay.Body) {
	req := httptest.NewRequestWithContext(t.Context(), "POST", "/", iotest.HalfReader(strings.NewReader("data")))
	body := replay.New(req, replay.Limits{Memory: spool.NewLimit(1 << 20), Total: spool.NewLimit(1 << 20), MayRepeat: mayRepeat})
	t.Cleanup(func() { body.Finish(new(replay.Upload), nil) })
	return req, body
}

func TestAReaderThatIsCutOffNeverEndsCleanly(t *testing.T) {
	req, body := stream(t, true)
	first, second := new(*req), new(*req)
	_, err := body.Attach(first, 1, false)
	require.NoError(t, err)
	_, _ = first.Body.Read(make([]byte, 1))

	body.CutOffBefore(2)
	_, err = body.Attach(second, 2, false)
	require.NoError(t, err)

	_, err = io.ReadAll(first.Body)
	assert.Error(t, err)
	assert.NoError(t, iotest.TestReader(second.Body, []byte("data")))
}

func TestAStreamThatIsNotToBeRepeatedIsResentOnlyWhileUnread(t *testing.T) {
	req, body := stream(t, false)
	upload, err := body.Attach(req, 1, false)
	require.NoError(t, err)

	require.NoError(t, req.Body.Close())
	require.True(t, upload.MayResend())
	require.True(t, upload.Rewind(req))
	text, _ := io.ReadAll(req.Body)

	assert.Equal(t, "data", string(text))
	assert.False(t, upload.MayResend())
}
