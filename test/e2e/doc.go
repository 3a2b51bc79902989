// Package e2e tests whole labs with real sockets. Its tests need root, and carry the
// build tag root. Those named TestKernel or TestCore also run on Linux 6.1 with kernel OVS, one at a
// time; the others run in parallel.
//
// A file's name starts with its topic. A topic's fixture file builds the lab that its cases
// share, and the common files hold the helpers of several topics. Tests that are slow by
// nature, and repeats at the TC hook or at a larger scale, also carry the tag long.
package e2e
