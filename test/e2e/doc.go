// Package e2e tests whole labs with real sockets. Its tests need root, and carry the
// build tag root. Those named TestCore also run on Linux 6.1 with kernel OVS, one at a
// time; the others run in parallel.
package e2e
