package fetch

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/cli/request"
	"github.com/rebound/rebound/internal/credential"
	"github.com/rebound/rebound/internal/hostkey"
)

// A redirectChain follows redirects by curl's rules. Those of http.Client
// differ: it turns a PUT into a GET at a 302, and gives credentials to
// subdomains and to other ports.
type redirectChain struct {
	first *http.Request
	flags *request.Flags

	bodyDropped bool
}

func isRedirect(resp *http.Response) bool {
	return resp.StatusCode/100 == 3 && resp.StatusCode != http.StatusNotModified && resp.Header.Get("Location") != ""
}

// next returns the request that follows prev, which resp redirected.
func (c *redirectChain) next(prev *http.Request, resp *http.Response) (*http.Request, error) {
	target, err := request.ResolveURL(prev.URL, resp.Header.Get("Location"))
	if err != nil {
		return nil, fmt.Errorf("cannot follow the redirect: %w", err)
	}
	req := c.first.Clone(c.first.Context())
	req.URL, req.Response = target, resp // by which a link that expires is renewed
	if hostkey.Of(target).Name != hostkey.Of(c.first.URL).Name {
		req.Host = ""
	}
	if !hostkey.SameOrigin(target, c.first.URL) {
		for name := range req.Header {
			if credential.InHeader(name) {
				req.Header.Del(name)
			}
		}
	}
	request.MoveCredentials(req)

	switch resp.StatusCode {
	case http.StatusSeeOther:
		c.bodyDropped = true
	case http.StatusMovedPermanently, http.StatusFound:
		c.bodyDropped = c.bodyDropped || c.flags.HasData()
	}
	switch {
	case c.bodyDropped:
		req.Method = cmp.Or(c.flags.Method, http.MethodGet)
		req.Body, req.GetBody, req.ContentLength, req.TransferEncoding = nil, nil, 0, nil
		req.Header.Del("Content-Type")
	case req.GetBody != nil:
		req.Body, err = req.GetBody()
	case req.Body != nil:
		err = exit.Errorf(exit.Rewind, "cannot follow the redirect: the upload came from a stream, which cannot be read again")
	}
	return req, err
}
