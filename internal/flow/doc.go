// Package flow decides when an attempt may go to a host. Retrying decides call by
// call. This decides host by host, as TCP does: send at the pace at which the
// host answers. docs/flow.md gives the rules for users.
//
// A healthy host has no state. Trouble gives it a lane, which holds a line of
// calls and what their attempts have met. 429s and quota headers go to a lane for
// the credential, and other failures to the lane of the host, so a call may pass
// through two. Each rule of a lane has a file, and lane.due asks them in turn:
//
//   - health.go: a run of failures too long for chance means that the host is
//     silent. It then gets only probes, at growing intervals.
//   - retries.go: answers pay for retries, and retries that never help are dropped.
//   - pace.go: refusals (429, 503) set a rate, for as long as that makes them rarer.
//   - slots.go: a host that has room only when it has answered gets an attempt for each answer.
//   - window.go: timeouts limit the attempts under way, until answers are quick again.
//   - quota.go: no more is sent than the host says is left.
//   - suspects.go: a request that is unlike those that fail is left out of all this.
//   - backup.go: where some attempts hang, a late one gets a copy.
//
// line.go has the waiting, and record.go tells the rules what each attempt met. The work
// for each attempt does not depend on the length of the line, and nothing here keeps a
// goroutine.
package flow
