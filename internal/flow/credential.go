package flow

import (
	"hash/maphash"
	"net/http"
	"strings"
)

// A credential stands for whoever a host would charge a request to. It is a hash
// with a key of this process, so no secret is kept.
type credential uint64

// wholeHost names the lane that all credentials share.
const wholeHost credential = 0

var hashKey = maphash.MakeSeed()

// credentialOf goes by Authorization and API-key headers, or else by cookies,
// which also hold much that changes from call to call.
func credentialOf(header http.Header) credential {
	var sum uint64 // the order of a map must not matter
	add := func(values []string) {
		for _, v := range values {
			// A signed request names its key first, and its one-off signature after a comma.
			key, _, _ := strings.Cut(v, ",")
			sum += maphash.String(hashKey, key)
		}
	}
	for name, values := range header {
		if namesCredential(name) {
			add(values)
		}
	}
	if sum == 0 {
		add(header["Cookie"])
	}
	return credential(sum | 1)
}

func namesCredential(header string) bool {
	for _, end := range [...]string{"authorization", "api-key", "apikey", "subscription-key", "auth-token", "access-token", "private-token"} {
		if n := len(header) - len(end); n >= 0 && strings.EqualFold(header[n:], end) {
			return true
		}
	}
	return false
}
