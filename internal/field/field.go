// Package field checks the fields of a Config, with errors that name them.
package field

import (
	"fmt"
	"math"
	"slices"
	"time"
)

type number interface {
	int | float64 | time.Duration
}

// An Error says what is wrong with one field.
type Error struct {
	Field   string // its name in Go
	Problem string // reads on from the name, as in "must be at most 5"

	format string
	args   []any
}

func (e *Error) Error() string { return e.Field + " " + e.Problem }

// A Name is another field, as an argument of [Errorf].
type Name string

// Errorf returns an [*Error] about the field with this name.
func Errorf(name, format string, args ...any) error {
	return &Error{Field: name, Problem: fmt.Sprintf(format, args...), format: format, args: args}
}

// Renamed returns the text of e for a reader who knows the fields by other names,
// such as the keys of a file.
func (e *Error) Renamed(rename func(field string) string) string {
	problem, args := e.Problem, slices.Clone(e.args)
	for i, arg := range args {
		if other, ok := arg.(Name); ok {
			args[i] = rename(string(other))
		}
	}
	if len(args) > 0 {
		problem = fmt.Sprintf(e.format, args...)
	}
	return rename(e.Field) + " " + problem
}

// Errors returns every [*Error] that err wraps or joins.
func Errors(err error) (found []*Error) {
	switch err := err.(type) { //nolint:errorlint // errors.As stops at the first.
	case *Error:
		return []*Error{err}
	case interface{ Unwrap() error }:
		return Errors(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, joined := range err.Unwrap() {
			found = append(found, Errors(joined)...)
		}
	}
	return found
}

// NotNegative checks that v is zero or a finite number above it.
func NotNegative[T number](name string, v T) error {
	if f := float64(v); f < 0 || math.IsNaN(f) || math.IsInf(f, 0) {
		return Errorf(name, "is %v, and must be a positive number, or zero for the default", v)
	}
	return nil
}

// UpTo checks that v is from zero to limit.
func UpTo[T number](name string, v, limit T) error {
	if v > limit {
		return Errorf(name, "is %v, and must be at most %v", v, limit)
	}
	return NotNegative(name, v)
}

// Share checks that v is from zero to one.
func Share(name string, v float64) error {
	if v > 1 {
		return Errorf(name, "is %v, and must be a share from 0 to 1, such as 0.5 for 50%%", v)
	}
	return NotNegative(name, v)
}
