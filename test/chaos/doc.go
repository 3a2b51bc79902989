// Package chaos runs a lab through random faults and API changes, under traffic that is checked
// all the while. docs/failures.md says what must survive each fault.
//
// A run is a series of rounds. Each starts up to three faults, changes things through the API,
// ends the faults, and waits for all to be well again. A seed fixes the faults and the
// requests, not their timing.
package chaos
