package rebound

import "github.com/rebound/rebound/internal/statusset"

// WithStatusCodes replaces the set of statuses that are retried. The default is
// 408, 429, 500, 502 to 504, 520 to 524, 529 and 530. With no codes, only errors
// are retried. A 403 whose headers say that a quota is spent counts as a 429.
func WithStatusCodes(codes ...int) Option {
	for _, code := range codes {
		if code < statusset.Min || code > statusset.Max {
			return invalid("WithStatusCodes", "%d is not a status code (%d to %d)", code, statusset.Min, statusset.Max)
		}
	}
	set := statusset.Of(codes...)
	return Option{name: "WithStatusCodes", apply: func(p *policy) { p.statuses = set }}
}

// ParseStatusCodes reads a list such as "429, 502-504" or "5xx" for
// [WithStatusCodes]. Commas, semicolons or spaces part the items, and empty
// items are ignored. The codes come back in order, each once.
func ParseStatusCodes(text string) ([]int, error) {
	return statusset.Parse(text)
}
