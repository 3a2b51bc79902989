package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"neutrino/test/lab"
)

const (
	webPort = 80
	// wrkConnections are open at once.
	wrkConnections = 32
	// wrkSpan ends a run after 200 ms: wrk looks for an interrupt every 100 ms.
	wrkSpan = 150 * time.Millisecond
)

// startServer runs a program on the measuring CPU, with a configuration file as its last argument.
func startServer(t lab.T, node *lab.Node, configuration string, argv ...string) {
	path := node.Path(argv[0] + ".conf")
	lab.Must(t, os.WriteFile(path, []byte(configuration), 0o600))
	command := pinnedCommand(t, node, append(argv, path)...)
	command.Cmd.Stderr = os.Stderr
	lab.Must(t, command.Start())
	t.Cleanup(func() {
		// Its status only tells of the kill.
		_ = command.Cmd.Process.Kill()
		_ = command.Cmd.Wait()
	})
}

// page names the server in as many bytes as any other's does.
func page(server netip.Addr) string { return fmt.Sprintf("served by %15s", server) }

func startNginx(t lab.T, server receiver) {
	startServer(t, server.node, fmt.Sprintf(`daemon off; master_process off; pid %[1]s/nginx.pid;
		events { worker_connections 1024; }
		http {
			access_log off;
			keepalive_requests 100000000;
			client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
			server { listen %[2]d; return 200 %[3]q; }
		}`, server.node.Path(), webPort, page(server.address)), "nginx", "-e", "stderr", "-c")
}

// startHAProxy runs it in the mode tcp or http.
func startHAProxy(t lab.T, mode string, proxy receiver, servers []receiver) {
	configuration := fmt.Sprintf(`global
		nbthread 1
		maxconn 1024
	listen web
		bind :%d
		mode %s
		balance roundrobin
		option tcp-smart-connect
		timeout connect 5s
		timeout client 1m
		timeout server 1m
`, webPort, mode)
	for _, server := range servers {
		configuration += fmt.Sprintf("server %s %s:%d\n", server.node.Name, server.address, webPort)
	}
	reuseSourcePorts(t, proxy.node)
	startServer(t, proxy.node, configuration, "haproxy", "-db", "-f")
}

// reuseSourcePorts keeps a busy client from running out of them.
func reuseSourcePorts(t lab.T, node *lab.Node) {
	lab.Must(t, errors.Join(node.Sysctl("net/ipv4/tcp_tw_reuse", "1"), node.Sysctl("net/ipv4/ip_local_port_range", "1024 65535")))
}

// website is a client, and the front that it reaches servers by.
type website struct {
	client  *lab.Node
	front   netip.AddrPort
	servers []receiver
}

// fetch returns a whole response.
func (w website) fetch(t lab.T, header string) ([]byte, error) {
	conn, err := w.client.Dial(t.Context(), "tcp", w.front.String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(lab.Patience())); err != nil {
		return nil, err
	}
	if _, err := fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\n%s\r\n\r\n", w.front, header); err != nil {
		return nil, err
	}
	response := make([]byte, 1024)
	n, err := io.ReadAtLeast(conn, response, len(page(w.front.Addr()))) // It fits one segment.
	return response[:n], err
}

// responseSize waits until every server has given its page.
func (w website) responseSize(t lab.T, header string) (size int) {
	for _, server := range w.servers {
		lab.Eventually(t, "the page of "+server.node.Name, func() error {
			response, err := w.fetch(t, header)
			if err == nil && !bytes.HasSuffix(response, []byte(page(server.address))) {
				err = fmt.Errorf("got %q", response)
			}
			size = len(response)
			return err
		})
	}
	return size
}

// wrkReport prints what parseWrk reads. A hook for each response would slow wrk down.
const wrkReport = `function done(summary)
	local e = summary.errors
	print("totals", summary.duration, summary.requests, summary.bytes, e.connect + e.read + e.write + e.status + e.timeout)
end`

// wrk is a load of requests with a header. Its unit is a request.
func (w website) wrk(t lab.T, header string) load {
	size := w.responseSize(t, header)
	script := w.client.Path("report.lua")
	lab.Must(t, os.WriteFile(script, []byte(wrkReport), 0o600))
	return func() (float64, error) {
		command := pinnedCommand(t, w.client, "wrk", "--threads", "1", "--connections", strconv.Itoa(wrkConnections),
			"--duration", "5s", "--script", script, "--header", header, "http://"+w.front.String())
		var output strings.Builder
		command.Cmd.Stdout, command.Cmd.Stderr = &output, &output
		if err := command.Start(); err != nil {
			return 0, err
		}
		// Its shortest duration is a second, which would make rounds long.
		awaitInterruptHandler(command.Cmd.Process.Pid)
		time.Sleep(wrkSpan)
		if err := errors.Join(command.Cmd.Process.Signal(os.Interrupt), command.Cmd.Wait()); err != nil {
			return 0, fmt.Errorf("wrk: %w: %s", err, &output)
		}
		return parseWrk(output.String(), size)
	}
}

// atFirstTry fails a load whose client has had to send a SYN again.
func (w website) atFirstTry(work load) load {
	return func() (float64, error) {
		cost, workErr := work()
		resent, err := w.client.ResentSYNs()
		if resent > 0 {
			err = fmt.Errorf("%d SYNs were sent twice", resent)
		}
		return cost, errors.Join(workErr, err)
	}
}

// catchesInterrupt matches the status of a process that has a handler for signal 2, or has ended.
var catchesInterrupt = regexp.MustCompile(`(?m)^SigCgt:.*[2367abef]$|^State:\s+Z`)

func awaitInterruptHandler(pid int) {
	for start := time.Now(); time.Since(start) < lab.Patience(); time.Sleep(time.Millisecond) {
		if status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)); err != nil || catchesInterrupt.Match(status) {
			return
		}
	}
}

// parseWrk returns the nanoseconds that a request took, if every response had the size of the one that was checked.
func parseWrk(output string, size int) (float64, error) {
	var microseconds, requests, received, failures int
	_, totals, _ := strings.Cut(output, "totals")
	_, err := fmt.Sscan(totals, &microseconds, &requests, &received, &failures)
	if err != nil || failures > 0 || requests == 0 || received != requests*size {
		return 0, fmt.Errorf("wrk should have had only whole responses of %d bytes: %s", size, output)
	}
	return float64(microseconds) * 1000 / float64(requests), nil
}
