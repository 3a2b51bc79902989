package server

import "context"

// Ping returns once the scheduler's loop has shown that it is not stuck. A database
// or a bus that is down fails its rounds, but does not stop them.
func (s *Server) Ping(ctx context.Context) error {
	// The channel holds one wake-up, so the second fits only after the loop has taken the first.
	for range 2 {
		select {
		case s.wakeScheduler <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
