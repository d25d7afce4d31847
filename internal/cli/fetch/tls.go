package fetch

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/spf13/pflag"

	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/exit"
)

// tlsFlags say whom to trust, and who is asking.
type tlsFlags struct {
	caFile, certFile, keyFile string
	insecure                  bool

	// loadBundle fills the authorities from CURL_CA_BUNDLE, and is nil if that does not apply.
	// Many systems set it, and reading it would add half to the cost of a plain HTTP request.
	loadBundle func() error
}

func (c *tlsFlags) register(flags *pflag.FlagSet) {
	flags.Func("cacert", "trust the certificates in this PEM `file`, not the system's (default $CURL_CA_BUNDLE)", cli.SetPath(&c.caFile))
	flags.BoolVarP(&c.insecure, "insecure", "k", false, "do not verify the server's certificate")
	flags.FuncP("cert", "E", "the client certificate, in a PEM `file` that may hold its key too", cli.SetPath(&c.certFile))
	flags.Func("key", "the key of --cert, in a PEM `file` with no password", cli.SetPath(&c.keyFile))
	flags.Bool("tlsv1.2", false, "accepted as in curl: TLS is always 1.2 or later")
}

func (c *tlsFlags) config() (*tls.Config, error) {
	config := &tls.Config{InsecureSkipVerify: c.insecure, MinVersion: tls.VersionTLS12}
	if bundle := os.Getenv("CURL_CA_BUNDLE"); c.caFile != "" {
		config.RootCAs = x509.NewCertPool()
		if err := addAuthorities(config.RootCAs, "--cacert", c.caFile); err != nil {
			return nil, err
		}
	} else if bundle != "" && !c.insecure {
		config.RootCAs = x509.NewCertPool()
		c.loadBundle = sync.OnceValue(func() error { return addAuthorities(config.RootCAs, "CURL_CA_BUNDLE", bundle) })
	}

	switch {
	case c.certFile == "" && c.keyFile != "":
		return nil, exit.Errorf(exit.Usage, "--key needs --cert")
	case c.certFile == "":
		return config, nil
	}
	cert, err := tls.LoadX509KeyPair(c.certFile, cmp.Or(c.keyFile, c.certFile))
	if errors.Is(err, os.ErrNotExist) && strings.Contains(c.certFile[len(filepath.VolumeName(c.certFile)):], ":") {
		err = errors.New("no such file, and it takes no :password") // which err would show
	}
	if err != nil {
		return nil, exit.Errorf(exit.ClientCertificate, "--cert needs a certificate and a key in PEM, not encrypted: %w", err)
	}
	// As with curl, it is sent even if the server lists other authorities.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert, nil }
	return config, nil
}

func addAuthorities(authorities *x509.CertPool, setting, path string) error {
	pem, err := os.ReadFile(path)
	if err != nil {
		return exit.Errorf(exit.CertificateCAs, "%s: %w", setting, err)
	}
	if !authorities.AppendCertsFromPEM(bytes.TrimPrefix(pem, []byte("\ufeff"))) {
		return exit.Errorf(exit.CertificateCAs, "%s: %s holds no PEM certificate", setting, path)
	}
	return nil
}

// prepare comes before each handshake. A bundle that cannot be read leaves nobody trusted,
// which [tlsFlags.explain] then accounts for.
func (c *tlsFlags) prepare() {
	if c.loadBundle != nil {
		_ = c.loadBundle()
	}
}

// explain returns the cause of a failed call, if that is the bundle.
func (c *tlsFlags) explain(err error) error {
	if c.loadBundle != nil && exitCode(err) == exit.Certificate {
		return cmp.Or(c.loadBundle(), err)
	}
	return err
}
