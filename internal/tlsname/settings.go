package tlsname

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"slices"
)

// A Source gives the TLS settings of one route. Only those with the same settings share a connection.
type Source struct {
	// Current returns the same pointer until a file has changed.
	Current func() (*Settings, error)

	// Summary is for people.
	Summary string
}

// Settings lie over those of a pool. A field that is zero leaves the pool's as it is.
type Settings struct {
	Roots       *x509.CertPool
	Certificate *tls.Certificate
	ServerName  string
}

// An Overruler is a base with settings that lie over those of any route, as a command's flags do.
type Overruler interface {
	Overrule(*tls.Config)
}

// equal leaves out the private key, which belongs to the certificate.
func (s *Settings) equal(other *Settings) bool {
	chain := func(s *Settings) [][]byte { return cmp.Or(s.Certificate, new(tls.Certificate)).Certificate }
	return s != nil && other != nil && s.ServerName == other.ServerName && s.Roots.Equal(other.Roots) &&
		slices.EqualFunc(chain(s), chain(other), bytes.Equal)
}

func (s *Settings) applyTo(c *tls.Config) {
	c.RootCAs, c.ServerName = cmp.Or(s.Roots, c.RootCAs), cmp.Or(s.ServerName, c.ServerName)
	if s.Certificate != nil {
		c.Certificates, c.GetClientCertificate = []tls.Certificate{*s.Certificate}, nil
	}
	if c.ClientSessionCache != nil { // a resumed session has the client certificate of the first
		c.ClientSessionCache = tls.NewLRUClientSessionCache(0)
	}
}
