package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"

	"neutrino/test/lab"
)

const webPort = 8080

func webAnswer(name, client string) string { return name + " sees the client as " + client }

// serveWeb answers every request with its own name and the client's address.
func serveWeb(name string) error {
	server := http.Server{
		Addr:              fmt.Sprint(":", webPort),
		ReadHeaderTimeout: 10 * time.Second,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			client, _, _ := net.SplitHostPort(r.RemoteAddr) // The server itself wrote it.
			fmt.Fprintln(w, webAnswer(name, client))
		}),
	}
	return server.ListenAndServe()
}

// startWeb runs the web server in a process of its own, which lasts as long as the workload.
func startWeb(t lab.T, workload *lab.Workload) {
	self, err := os.Executable()
	lab.Must(t, err)
	command := workload.Command(context.Background(), self, "--serve", memberName(workload))
	command.Cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	lab.Must(t, command.Start())
	lab.Eventually(t, workload.Name+" to listen", func() error {
		conn, err := workload.Dial(t.Context(), "tcp", fmt.Sprint("127.0.0.1:", webPort))
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func memberName(workload *lab.Workload) string { return workload.Name + " on " + workload.Host.Name }
