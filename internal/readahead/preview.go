package readahead

import (
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/rebound/rebound/internal/timing"
)

const previewPatience = time.Second

var errPreviewEnded = errors.New("rebound: the preview of the response body ends here")

// A Preview is the body of a copy of a response. Whatever is done to the copy, the
// real body stays whole.
type Preview struct {
	// Response is the copy.
	Response http.Response

	mu     sync.Mutex // a user's function may pass the copy to a goroutine
	keeper *Keeper    // nil once the preview has ended
	real   *http.Response
	ahead  *body // nil until the first Read
	offset int64
	until  time.Duration
}

// Preview returns a preview of the first 256 KiB of resp, as far as they arrive
// within a second. That of a live stream fails at once. The caller must call End.
func (k *Keeper) Preview(resp *http.Response) *Preview {
	v := &Preview{Response: *resp, keeper: k, real: resp}
	if resp.Body != http.NoBody {
		v.Response.Body, v.Response.Trailer = v, resp.Trailer.Clone()
	}
	return v
}

// End makes further reads fail, and returns the response that has the real body.
func (v *Preview) End() *http.Response {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.keeper = nil
	return v.real
}

func (v *Preview) Read(p []byte) (int, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.keeper == nil || v.offset >= maxHeld || v.ahead == nil && IsLiveStream(v.real) {
		return 0, errPreviewEnded
	}
	if v.ahead == nil {
		v.ahead, v.until = v.keeper.bodyOf(v.real), timing.Now()+previewPatience
		v.real = &v.ahead.resp
	}
	b := v.ahead
	_ = b.fill(v.offset+1, v.until-timing.Now())
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.closed:
	case v.offset < b.size:
		n, err := b.readKept(p[:min(int64(len(p)), maxHeld-v.offset)], v.offset)
		v.offset += int64(n)
		return n, err
	case b.err != nil:
		return 0, b.err
	}
	return 0, errPreviewEnded
}

// Close leaves the real body open.
func (*Preview) Close() error { return nil }

// WithoutBody returns a copy of resp, which may be nil, whose body cannot be read.
func WithoutBody(resp *http.Response) *http.Response {
	if resp == nil {
		return nil
	}
	return &(*Keeper)(nil).Preview(resp).Response
}
