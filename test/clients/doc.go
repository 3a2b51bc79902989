// Package clients drives a lab with other projects' clients: OpenStack's conformance
// suite, tempest, and OpenTofu. Its tests carry the tag "clients"; run them with `make test-clients`.
package clients
