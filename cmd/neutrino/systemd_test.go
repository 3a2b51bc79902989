package main

import (
	"context"
	"net"
	"path/filepath"
	"testing"
	"time"
)

func TestWatchdogIsFedOnlyWhileTheLoopAnswers(t *testing.T) {
	address := &net.UnixAddr{Name: filepath.Join(t.TempDir(), "notify"), Net: "unixgram"}
	socket, err := net.ListenUnixgram(address.Net, address)
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	t.Setenv("NOTIFY_SOCKET", address.Name)
	t.Setenv("WATCHDOG_USEC", "4000")
	expect := func(want string, patience time.Duration) {
		t.Helper()
		message := make([]byte, 64)
		_ = socket.SetReadDeadline(time.Now().Add(patience))
		if size, err := socket.Read(message); string(message[:max(size, 0)]) != want {
			t.Fatalf("heard %q, %v; want %q", message, err, want)
		}
	}
	turns := make(chan struct{})
	defer close(turns)
	go notifySystemd(t.Context(), func(ctx context.Context) error {
		<-turns
		return ctx.Err()
	})
	expect("READY=1", time.Minute)
	for range 2 {
		expect("", 50*time.Millisecond)
		turns <- struct{}{}
		expect("WATCHDOG=1", time.Minute)
	}
}
