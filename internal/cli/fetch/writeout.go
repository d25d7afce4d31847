package fetch

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/cli/request"
	"github.com/rebound/rebound/internal/redact"
)

// A format is the text of -w, whose variables are all known.
type format string

var (
	directive = regexp.MustCompile(`%%|\\[nrt]|%\{([^}]*)}|%header\{([^}]*)}`)
	escapes   = map[string]string{"%%": "%", `\n`: "\n", `\r`: "\r", `\t`: "\t"}
)

// loadFormat finds a mistyped variable before anything is sent.
func loadFormat(arg string, stdin io.Reader) (format, error) {
	if path, ok := strings.CutPrefix(arg, "@"); ok {
		text, err := request.ReadText(path, stdin)
		if err != nil {
			return "", err
		}
		arg = strings.NewReplacer("\r", "", "\n", "").Replace(text) // as curl does
	}
	known := variableNames()
	for _, match := range directive.FindAllStringSubmatch(arg, -1) {
		if strings.HasPrefix(match[0], "%{") && !slices.Contains(known, strings.ToLower(match[1])) {
			return "", exit.Errorf(exit.Usage, "-w: there is no variable %s; --help lists them", match[0])
		}
	}
	return format(arg), nil
}

// showsStatus reports whether f prints the status, by which a script tells an error page
// from a download.
func (f format) showsStatus() bool {
	return slices.ContainsFunc(directive.FindAllStringSubmatch(string(f), -1), func(match []string) bool {
		return slices.Contains([]string{"http_code", "response_code", "json"}, strings.ToLower(match[1]))
	})
}

func variableNames() []string {
	names := slices.AppendSeq([]string{"json", "header_json", "stdout", "stderr"}, maps.Keys(new(report).variables()))
	slices.Sort(names)
	return names
}

func writeOutHelp() string {
	lines := []string{`-w takes \n, \r, \t, %%, %header{NAME} and %{VARIABLE}, with these variables:`}
	for names := range slices.Chunk(variableNames(), 5) {
		lines = append(lines, strings.Join(names, " "))
	}
	return strings.Join(lines, "\n  ")
}

func (f format) print(r report, std streams) error {
	w, rest, variables := std.stdout, string(f), r.variables()
	for rest != "" {
		at := directive.FindStringIndex(rest)
		if at == nil {
			at = []int{len(rest), len(rest)}
		}
		literal, found := rest[:at[0]], rest[at[0]:at[1]]
		rest = rest[at[1]:]
		_, name, _ := strings.Cut(strings.ToLower(strings.TrimSuffix(found, "}")), "{")

		value, next := variables[name].text, w
		switch {
		case strings.HasPrefix(found, "%header"):
			value = r.header.Get(name)
		case name == "json":
			value = jsonOf(variables)
		case name == "header_json":
			value = jsonOf(r.headerInLowerCase())
		case name == "stdout":
			next = std.stdout
		case name == "stderr":
			next = std.stderr
		}
		if isTerminal(w) {
			value = redact.Printable(value)
		}
		if _, err := io.WriteString(w, literal+escapes[found]+value); err != nil {
			return exit.Wrap(exit.Write, err)
		}
		w = next
	}
	return nil
}

// A variable is a value of -w, as it is printed.
type variable struct {
	text     string
	isNumber bool
}

func (v variable) MarshalJSON() ([]byte, error) {
	switch {
	case v.text == "":
		return []byte("null"), nil
	case v.isNumber && v.text == "000":
		return []byte("0"), nil
	case v.isNumber:
		return []byte(v.text), nil
	}
	return []byte(jsonOf(v.text)), nil
}

func jsonOf[T string | map[string]variable | map[string][]string](value T) string {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // none of the types can fail
	return strings.TrimSpace(text.String())
}

func (r *report) headerInLowerCase() map[string][]string {
	header := map[string][]string{}
	for name, values := range r.header {
		header[strings.ToLower(name)] = values
	}
	return header
}

// variables returns r under curl's names.
func (r *report) variables() map[string]variable {
	text := func(s string) variable { return variable{text: s} }
	count := func(n int64) variable { return variable{strconv.FormatInt(n, 10), true} }
	seconds := func(d time.Duration) variable { return variable{fmt.Sprintf("%.6f", d.Seconds()), true} }
	speed := func(size int64) variable { return count(int64(float64(size) / cmp.Or(r.total, 1).Seconds())) }
	status := variable{fmt.Sprintf("%03d", r.status), true}
	localIP, localPort := ipAndPort(r.local)
	remoteIP, remotePort := ipAndPort(r.remote)
	return map[string]variable{
		"http_code": status, "response_code": status,
		"http_version": text(r.version), "method": text(r.method), "scheme": text(r.scheme),
		"content_type": text(r.header.Get("Content-Type")), "filename_effective": text(r.file),
		"url": text(r.url), "url_effective": text(r.lastURL), "redirect_url": text(r.redirectURL),
		"exitcode": count(int64(r.exitCode)), "errormsg": text(r.failure),

		"local_ip": text(localIP), "local_port": count(localPort),
		"remote_ip": text(remoteIP), "remote_port": count(remotePort),
		"num_connects": count(r.connections), "num_redirects": count(r.redirects), "num_retries": count(r.retries),
		"size_header": count(r.headerSize), "size_download": count(r.received), "size_upload": count(r.uploaded),
		"speed_download": speed(r.received), "speed_upload": speed(r.uploaded),

		"time_redirect": seconds(r.redirected), "time_namelookup": seconds(r.lookedUp),
		"time_connect": seconds(r.connected), "time_appconnect": seconds(r.secured),
		"time_pretransfer": seconds(r.ready), "time_starttransfer": seconds(r.firstByte), "time_total": seconds(r.total),
	}
}

func ipAndPort(address net.Addr) (string, int64) {
	if tcp, ok := address.(*net.TCPAddr); ok {
		return tcp.IP.String(), int64(tcp.Port)
	}
	return "", 0
}
