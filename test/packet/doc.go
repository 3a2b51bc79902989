// Package packet tests the BPF programs a frame at a time.
//
// Three hosts run the loaded programs, with tables filled from model objects by the agent's own
// planners and applier. Every device is a tap, because the kernel handles a frame written to a tap
// to its end before the write returns: a test never waits, and can prove that nothing came out.
// The tests play the workloads, the switches between the hosts, and the world outside.
//
// Packets are compared with ones built from scratch, so every length and checksum is recomputed.
package packet
