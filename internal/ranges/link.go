package ranges

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/respbody"
)

// redirectsTo returns the requests that were redirected on the way to req, oldest first,
// as far back as they can be sent again.
func redirectsTo(req *http.Request) (hops []*http.Request) {
	for req.Response != nil {
		if req = req.Response.Request; req == nil || req.URL == nil || !isPlainGet(req) {
			break
		}
		hops = append(hops, req)
	}
	slices.Reverse(hops)
	return hops
}

var errOtherFile = errors.New("the redirect may now lead to another file")

// renewLink follows the redirects that led to the download once more, since a signed
// link expires and the URL that issued it will issue another.
//
// The rules of the caller's client, for where a redirect may lead and with what
// credentials, are out of a transport's reach. So each step must lead to the origin that it
// led to before, and has the headers that the client gave it then.
func (b *Body) renewLink() error {
	r, hops := b.recovery, append(redirectsTo(b.req), b.req)
	next := hops[0].Clone(r.ctx)
	for _, before := range hops[1:] {
		resp, err := r.retrier.RoundTrip(next)
		if err != nil {
			return err
		}
		respbody.Discard(resp)
		link, err := location(next.URL, resp)
		if err != nil {
			return err
		}
		if !hostkey.SameOrigin(link, before.URL) {
			return errors.New("the redirect now leads to another origin")
		}
		next = before.Clone(r.ctx)
		next.URL = link
	}

	// A validator tells apart the versions of one resource, and another file may have the
	// same (RFC 9110, section 8.8.1). A date is the most likely to.
	if next.URL.Path != b.req.URL.Path || b.rep.dated {
		if !b.rep.hashed {
			return errOtherFile
		}
		b.rep.dropValidator()
	}
	r.target = next
	return nil
}

func location(from *url.URL, resp *http.Response) (*url.URL, error) {
	text := resp.Header.Get("Location")
	if resp.StatusCode/100 != 3 || text == "" {
		return nil, fmt.Errorf("the URL that redirected answered %d", resp.StatusCode)
	}
	link, err := from.Parse(text)
	if err != nil {
		return nil, errors.New("the redirect has an invalid Location") // err would show its query
	}
	return link, nil
}
