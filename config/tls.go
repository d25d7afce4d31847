package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"github.com/rebound/rebound/internal/tlsname"
)

const maxPEMFile = 4 << 20

// A tlsBlock is a route's tls key. All but serverName are paths.
type tlsBlock struct{ ca, cert, key, serverName string }

// tls returns one source for all routes with the same settings.
func (v value) tls() *tlsname.Source {
	var b tlsBlock
	known := keys{
		"ca":          set(&b.ca, value.path),
		"cert":        set(&b.cert, value.path),
		"key":         set(&b.key, value.path),
		"server_name": set(&b.serverName, value.serverName),
	}
	switch {
	case !v.cleanly(func() { v.block(known) }):
	case b == tlsBlock{}:
		v.failf("give ca, cert or server_name; an https:// URL alone turns TLS on")
	case b.key != "" && b.cert == "":
		v.failf("a key needs its cert")
	case v.doc.tls[b] == nil:
		v.doc.tls[b] = &tlsname.Source{Current: needSecret(v, b.reader()), Summary: b.String()}
	}
	return v.doc.tls[b]
}

var dnsName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*\.?$`)

func (v value) serverName() string {
	name := v.name()
	if _, err := netip.ParseAddr(name); err != nil && name != "" && !dnsName.MatchString(name) {
		v.want("the name in the server's certificate, such as orders.internal, with no scheme, port, wildcard or variable")
	}
	return name
}

func (b tlsBlock) String() string {
	var parts []string
	for _, part := range [][2]string{{"ca", b.ca}, {"cert", b.cert}, {"key", b.key}, {"server_name", b.serverName}} {
		if part[1] != "" {
			parts = append(parts, part[0]+" "+part[1])
		}
	}
	return strings.Join(parts, ", ")
}

// pemFiles is what the files of a tlsBlock hold.
type pemFiles struct{ ca, cert, key string }

// reader returns a function that gives the same settings until a file changes, so that
// connections are kept until then.
func (b tlsBlock) reader() func() (*tlsname.Settings, error) {
	var last *tlsname.Settings
	var lastFiles pemFiles
	return func() (*tlsname.Settings, error) {
		files, err := b.readFiles()
		if err != nil || last != nil && files == lastFiles {
			return last, err
		}
		settings, err := b.parse(files)
		if err == nil {
			last, lastFiles = settings, files
		}
		return settings, err
	}
}

func (b tlsBlock) readFiles() (files pemFiles, failure error) {
	read := func(path string) (text string) {
		if path != "" && failure == nil {
			text, failure = readText(path, maxPEMFile)
		}
		return text
	}
	files = pemFiles{ca: read(b.ca), cert: read(b.cert), key: read(b.keyFile())}
	return files, failure
}

// keyFile is that of the certificate if no other is named.
func (b tlsBlock) keyFile() string { return cmp.Or(b.key, b.cert) }

var encryptedKey = regexp.MustCompile(`BEGIN ENCRYPTED PRIVATE KEY|Proc-Type: 4,ENCRYPTED`)

func (b tlsBlock) parse(files pemFiles) (*tlsname.Settings, error) {
	settings := &tlsname.Settings{ServerName: b.serverName}
	if b.ca != "" {
		if settings.Roots = x509.NewCertPool(); !settings.Roots.AppendCertsFromPEM([]byte(files.ca)) {
			return nil, fmt.Errorf("%s holds no PEM certificate", b.ca)
		}
	}
	if b.cert == "" {
		return settings, nil
	}
	if encryptedKey.MatchString(files.key) {
		return nil, fmt.Errorf("the key in %s has a passphrase; take it off with openssl pkey", b.keyFile())
	}
	pair, err := tls.X509KeyPair([]byte(files.cert), []byte(files.key))
	if err != nil {
		return nil, fmt.Errorf("the certificate in %s and the key in %s: %w", b.cert, b.keyFile(), err)
	}
	settings.Certificate = &pair
	return settings, nil
}
