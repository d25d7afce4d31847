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

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestAStreamIsUnfinishedUntilItsLastByteIsWritten(t *testing.T) {
	for dropped, want := range []error{nil, io.ErrShortWrite} {
		req := httptest.NewRequestWithContext(t.Context(), "PUT", "/", iotest.DataErrReader(strings.NewReader("data")))
		body := replay.New(req, replay.Limits{Memory: spool.NewLimit(0), Total: spool.NewLimit(0)})
		upload, err := body.Attach(req, 1, false)
		require.NoError(t, err)

		_, err = io.Copy(writerFunc(func(p []byte) (int, error) {
			assert.True(t, replay.Unfinished(req))
			return len(p) - dropped, nil
		}), req.Body)

		assert.Equal(t, want, err)
		assert.Equal(t, dropped > 0, replay.Unfinished(req))
		body.Finish(&upload, nil)
	}
}
