// Package install tests Neutrino as it is installed: from the Debian package, and from a clone.
// Each host is a lab's node with a copy-on-write root of its own, so nothing reaches the machine's.
// Those tests carry the tags root and long; run them with `make test-long ONLY=install`.
package install
