package poolsim

import (
	"math/rand/v2"
	"net/http"
	"time"
)

// An Arrival is a request as a simulated server meets it.
type Arrival struct {
	At   time.Duration // from the start of the run
	Call int           // counts from 0, and is the same for each attempt of a call
	Open int           // requests at this server, this one included
	Rand *rand.Rand
}

// An Answer is what a server does with a request.
type Answer struct {
	Status int // zero refuses the connection
	After  time.Duration
	Header http.Header
}

// A Server is the behaviour of one endpoint.
type Server func(Arrival) Answer

// Steady answers 200 in d.
func Steady(d time.Duration) Server {
	return func(Arrival) Answer { return Answer{Status: http.StatusOK, After: d} }
}

// Slowing answers 200 in d × (1 + open/capacity), or in 5d beyond its capacity.
func Slowing(d time.Duration, capacity int) Server {
	return func(a Arrival) Answer {
		if a.Open > capacity {
			return Steady(5 * d)(a)
		}
		return Steady(d + d*time.Duration(a.Open)/time.Duration(capacity))(a)
	}
}

// Silent never answers.
func Silent() Server { return Steady(1000 * time.Hour) }

// Refusing takes no connection.
func Refusing() Server { return func(Arrival) Answer { return Answer{} } }

// Giving is s with another status.
func (s Server) Giving(status int) Server {
	return func(a Arrival) Answer {
		answer := s(a)
		answer.Status = status
		return answer
	}
}

// Varying is s with each time multiplied by a random number whose mean is 1. A few
// answers take five times as long as usual.
func (s Server) Varying() Server {
	return func(a Arrival) Answer {
		answer := s(a)
		answer.After = time.Duration(float64(answer.After) * a.Rand.ExpFloat64())
		return answer
	}
}

// When is other for the requests that meet a condition, and s for the rest.
func (s Server) When(met func(Arrival) bool, other Server) Server {
	return func(a Arrival) Answer {
		if met(a) {
			return other(a)
		}
		return s(a)
	}
}

// Between is other for a time.
func (s Server) Between(from, to time.Duration, other Server) Server {
	return s.When(func(a Arrival) bool { return from <= a.At && a.At < to }, other)
}

// Above gives status while more than so many requests are open.
func (s Server) Above(open, status int) Server {
	return s.When(func(a Arrival) bool { return a.Open > open }, s.Giving(status))
}

// Failing gives status to a random share of the requests.
func (s Server) Failing(share float64, status int) Server {
	return s.When(func(a Arrival) bool { return a.Rand.Float64() < share }, s.Giving(status))
}
