package fetch

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/testenv"
)

// curlCases are command lines, with the exit code of each. In them ␣ is a space
// within an argument, ∅ is an empty one, a word in capitals is an address, and $ sets a variable.
var curlCases = map[int][]string{
	0: {
		"URL", "HOST/no/scheme?q=1#fragment", "URL/a/./b/../c", "URL/a%2Fb/%7e?x=%20&y=+", "URL//double//slash/",
		"-X DELETE URL", "-X POST URL", "-X purge URL", "-I URL/200", "-i URL/200", "-i URL/404", "URL/500",
		"-d a=1 -d b=2 URL", "-d a=1 --data-binary @lines --data-raw @c -d @lines URL", "-d @- URL", "-d @empty URL",
		"--data-binary @- URL", "--data-binary @lines URL", "--data-binary @empty URL", "-XPUT -da=1 URL", "-X GET -d a=1 URL",
		`--json {"a": --json 1} URL`, "--json @lines -H Accept:text/plain URL",
		"-T lines URL/name", "-T lines URL/dir/", "-T lines URL", "-T ./a␣b+é.gz URL/dir/", "-T empty URL/name", "-T - URL/dir/",
		"-T lines -X POST URL/name", "-T lines -H Transfer-Encoding:chunked URL/name",
		"-H X-A:␣1 -H x-a:2 URL", "-H Accept: -H User-Agent: URL", "-H X-Empty; URL", "-H Host:␣example.test URL",
		"-H @headers URL", "-H Content-Type:␣text/plain -d a URL", "-H Content-Type: -d a URL", "-H Content-Length:3 -d abc URL",
		"-H X-List:␣a,b;␣c=\"d\" URL", "-A agent/1 URL", "-u me:pass:word URL", "http://me:p%40ss@HOST/", "-u me:a http://you:b@HOST/",
		"-u me:a -H Authorization:␣Bearer␣x URL",
		"URL/gzip", "-H Accept-Encoding:gzip URL/gzip", "--compressed URL/gzip", "--compressed -H Accept-Encoding:gzip,br URL/gzip",
		"URL/302?to=/end", "-f URL/302?to=/end", "-L URL/302", "-iL URL/301?to=/200", "-IL URL/303?to=/200", "-L URL/302?to=../a%20b?c%20d",
		"-L -d a URL/301?to=/end", "-L -d a URL/302?to=/end", "-L -d a URL/303?to=/end", "-L -d a URL/307?to=/end",
		"-L -d @- URL/308?to=/end", "-L --data-binary @lines URL/307?to=/308?to=/end", "-L -d a URL/302?to=/307?to=/end",
		"-L -X POST -d a URL/302?to=/end", "-L -X DELETE URL/303?to=/end", "-L -X PUT -d a URL/301?to=/end",
		"-L -T lines URL/302?to=/end", "-L -T lines URL/303?to=/end", "-L -T lines URL/307?to=/end",
		"-L -u me:a -H Cookie:a=1 -H X-Plain:1 URL/302?to=/end", "-L -u me:a -H Cookie:a=1 -H X-Plain:1 URL/302?to=OTHER/end",
		"-L -H Authorization:x URL/302?to=OTHER/302?to=URL/end", "-L -H Host:example.test URL/302?to=/end",
		"-k TLS", "--cacert ca.pem -i TLS/200", "-k -d a=1 TLS", "-k -T lines TLS/",
		"-m 20.5 --connect-timeout 10.25 URL", "-o - URL", "-o " + os.DevNull + " URL",
		"--retry 2 --retry-max-time 60 --retry-connrefused -o " + os.DevNull + " URL/404",

		"-O URL/dir/file.tgz?v=1/2#x", "-O HOST/a%20b%2F..%2Fc", "-fsSLO URL/302?to=/other", "-C - -O URL/file", "-C - URL", "-OC- URL/404",
		"--create-dirs -o a/b/c URL", "--url URL/file -O", "-N URL", "-#fLo file URL", "-sSNL URL",
		"--proto =https --tlsv1.2 --cacert ca.pem -sSfLO TLS/install.sh", "--proto -all,+https -k TLS", "--proto =HTTP,ftp URL", "--proto -https URL",
		"-D - URL/200", "-D head -o body URL/404", "-LD head URL/302?to=/200", "-D old -I URL/200", "-sD- -o " + os.DevNull + " URL/200",
		"-o empty URL/404", "-o empty -w %{http_code} URL/503", "-Io old URL/301?to=/", "-io old URL/404",
		"-G -d a=1 -d b=2 URL", "-G -d @lines URL/?c=3#d", "-G URL", "-GI -d a=1 URL/200", "-G -X POST -d a=1 URL", "-GL -d to=/end URL/307",
		"-G --json 1 URL", "-G --data-urlencode q=a␣b&c=é --data-urlencode r=@+~* URL/search",
		"--data-urlencode a␣b --data-urlencode =a=b --data-urlencode a%20b=c= -d e URL", "--data-urlencode n= URL",
		"--data-urlencode @lines URL", "--data-urlencode n@- URL", "--data-urlencode n@empty URL", "--data-urlencode me@x=y URL",
		"-s -o " + os.DevNull + " -w %{http_code} URL/404", `-w \n%{response_code}\t%%␣100%␣\x␣%{HTTP_CODE}␣%{ URL`, "-w @format URL", "-w @- URL",
		"-L -w %{url}|%{url_effective}|%{num_redirects}|%{redirect_url}|%{size_header}|%{num_connects} URL/302?to=/200?a=b",
		"-w %{redirect_url}|%{url_effective}|%{method}|%{http_version}|%{remote_ip}:%{remote_port} URL/302?to=/end",
		"-w %{url_effective}|%{exitcode}|%{errormsg}|%{size_download}|%{size_upload} -d abc HOST", "-w %{size_upload} -T lines URL/",
		"-k -w %{http_version}|%{filename_effective} -O TLS/file", "-w %header{content-LENGTH}|%header{none}|%{stderr}a%{stdout}b URL/200",
		"-w %{content_type} URL/raw?say=HTTP/1.1+200+OK|Content-Type:a/b|Content-Length:0||",
		"-x PROXY URL/a?b", "-x http://me:p%40ss@PROXY http://example.test/", "-kx PROXY TLS", "-k -u me:a -x me:b@PROXY -d a TLS", "-x ∅ URL",
		"$NO_PROXY=a.test,127.0.0.1 -x CLOSED URL", "$no_proxy=* -x CLOSED URL", "$NO_PROXY=127.0.0.0/8 -x CLOSED URL",
		"$NO_PROXY=ample.test -x PROXY http://example.test/", "$NO_PROXY=.test -x CLOSED --resolve a.test:PORT:127.0.0.1 http://a.test:PORT/",
		"--unix-socket SOCKET http://localhost/v1/info", "--unix-socket SOCKET -d a http://docker/create",
		"--resolve a.test:PORT:127.0.0.1 http://A.test:PORT/", "--resolve *:PORT:[::1],127.0.0.1 http://b.test:PORT/",
		"--resolve example.com:TLSPORT:127.0.0.1 --cacert ca.pem https://example.com:TLSPORT/", "--resolve a.test:1:127.0.0.1 URL",
		"-k --cert client.pem --key client.key MUTUAL", "-kE both.pem MUTUAL",
		"$CURL_CA_BUNDLE=ca.pem TLS", "$CURL_CA_BUNDLE=missing URL", "$CURL_CA_BUNDLE=missing --cacert ca.pem TLS", "$CURL_CA_BUNDLE=missing -k TLS",
		"--retry 1 --retry-all-errors URL/404",
		"-kx socks5://me:open@SOCKS -d a TLS", "-kx socks5h://me:open@SOCKS https://example.test/",
		"-so old -w %{http_code} URL/404", "-o old -w %{stderr}%{Response_Code} URL/302?to=/",
	},
	exit.Scheme: {"nope://HOST/", "-L URL/302?to=nope://HOST/",
		"--proto =https URL", "--proto -http URL", "--proto =https -kL -w %{http_code} TLS/302?to=URL"},
	exit.Usage: {"--no-such-flag URL", "-m soon URL", "--retry -1 URL", "-d a -T lines URL", "-I -d a URL", ""},
	exit.URL:   {"http://", "http://127.0.0.1:port/", "http://127.0.0.1:99999/", "URL/a␣b", "http://[::1/", "-G -d a␣b URL"},
	exit.Connect: {"http://CLOSED/", "-d a http://CLOSED/",
		"-x CLOSED URL", "-x socks5://CLOSED URL", "--unix-socket missing URL", "-D head -w %{http_code}|%{exitcode} http://CLOSED/"},
	exit.BadReply: {"URL/raw?say=HTTP/1.1+200+OK|Content-Length:-5||"},
	exit.Partial:  {"URL/raw?say=HTTP/1.1+200+OK|Content-Length:9||part", "URL/raw?say=HTTP/1.1+200+OK|Transfer-Encoding:chunked||4|part|"},
	exit.Status: {"-f URL/404", "-f URL/503", "-fi URL/400", "--fail-with-body URL/404", "-fL URL/302?to=/404", "-f --retry 1 URL/503",
		"-fO URL/404", "-fo old -w %{http_code} URL/404", "-f -D head -w %{http_code} URL/404", "--fail-with-body -o empty URL/404", "--fail-with-body -o old URL/500",
		"-f --retry 1 --retry-all-errors URL/404"},
	exit.Write:             {"-O URL/", "-O URL", "-O URL/a/?b/c"},
	exit.Option:            {"--resolve a.test:80 URL", "--resolve a.test:80:b.test URL"},
	exit.ClientCertificate: {"-k --cert missing MUTUAL", "-k --cert client.pem MUTUAL"},
	exit.Read:              {"-T missing URL/"},
	exit.Timeout:           {"-m 1.5 URL/hang"},
	exit.TLS:               {"https://HOST/"},
	exit.Redirects:         {"-L URL/loop", "-L --max-redirs 2 URL/loop", "-L --max-redirs 0 URL/loop"},
	exit.EmptyReply:        {"URL/raw", "-d a URL/raw"},
	exit.Receive:           {"URL/reset"},
	exit.Certificate:       {"TLS", "--resolve a.test:TLSPORT:127.0.0.1 --cacert ca.pem https://a.test:TLSPORT/"},
	exit.Encoding:          {"--compressed URL/raw?say=HTTP/1.1+200+OK|Content-Encoding:gzip|Content-Length:12||not+gzip+one"},
	exit.Rewind:            {"-L -T - URL/307?to=/end"},
	exit.CertificateCAs:    {"--cacert missing TLS", "--cacert lines TLS", "$CURL_CA_BUNDLE=missing TLS"},
}

func TestFetchSendsAndWritesWhatCurlDoes(t *testing.T) {
	t.Parallel()
	curl := testenv.Program(t, "curl")
	s := newSite(t)
	expand := strings.NewReplacer("␣", " ", "∅", "", "CURL_", "CURL_", "NO_PROXY", "NO_PROXY",
		"URL", s.url, "OTHER", s.otherURL, "TLSPORT", portOf(t, s.tlsURL), "TLS", s.tlsURL, "MUTUAL", s.mutualURL, "SOCKET", s.socket, "SOCKS", s.socks,
		"HOST", strings.TrimPrefix(s.url, "http://"), "PORT", portOf(t, s.url), "PROXY", s.proxy, "CLOSED", testenv.FreeAddr(t))
	for code, lines := range curlCases {
		for i, line := range lines {
			t.Run(line, func(t *testing.T) {
				if i%4 != 0 { // each starts two processes
					testenv.Full(t)
				}
				args := strings.Fields(line)
				for i := range args {
					args[i] = expand.Replace(args[i])
				}
				var env []string
				if len(args) > 0 && strings.HasPrefix(args[0], "$") {
					env, args = []string{args[0][1:]}, args[1:]
				}
				want := s.observe(t, clitest.NewProcess(t, curl, slices.Concat([]string{"-q", "-sS"}, args)...), env)
				got := s.observe(t, clitest.NewChild(t, slices.Concat([]string{"fetch", "--retry", "0"}, args)...), env)
				assert.Equal(t, code, got.code)
				assert.Equal(t, want, got)
			})
		}
	}
}
