package bus

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"neutrino/control/rpc"
)

// Hosts knows the credentials of the hosts that have joined.
type Hosts interface {
	// VerifyHost returns the host that a credential belongs to, or why it is no good.
	VerifyHost(ctx context.Context, user, secret string) (host string, err error)
	// HostUsers returns the user of every credential that is still good.
	HostUsers(ctx context.Context) (map[string]bool, error)
}

const (
	// A longer queue would hold only hosts that NATS has stopped waiting for. Those turned away try again.
	mostWaitingHosts   = 512
	revocationInterval = time.Second
	// Connections are also checked this often without cause, in case a node missed a check.
	auditInterval = time.Minute
	// The nodes of a cluster answer one by one, and nothing says which was the last.
	gatherTime = 500 * time.Millisecond
)

// guard admits hosts, and disconnects those that are revoked, until ctx ends.
func (b *Bus) guard(ctx context.Context) error {
	admissions, err := b.system.QueueSubscribe(server.AuthCalloutSubject, "neutrino", func(message *nats.Msg) {
		if err := b.admit(ctx, message); err != nil && ctx.Err() == nil {
			b.config.Log.Warn("cannot check a host's credential", "error", err)
		}
	})
	if err == nil {
		err = admissions.SetPendingLimits(mostWaitingHosts, -1)
	}
	if err == nil && b.system.IsConnected() {
		err = b.system.Flush()
	}
	if err != nil {
		return fmt.Errorf("listen for hosts that connect: %w", err)
	}
	b.running.Go(func() { b.watchRevocations(ctx) })
	return nil
}

func (b *Bus) admit(ctx context.Context, message *nats.Msg) error {
	request, err := jwt.DecodeAuthorizationRequestClaims(string(message.Data))
	if err != nil {
		return err
	}
	response := jwt.NewAuthorizationResponseClaims(request.UserNkey)
	response.Audience = request.Server.ID
	if host, err := b.config.Hosts.VerifyHost(ctx, request.ConnectOptions.Username, request.ConnectOptions.Password); err != nil {
		b.config.Log.Debug("connection to the bus refused", "from", request.ClientInformation.Host, "error", err)
		response.Error = err.Error()
	} else {
		user := jwt.NewUserClaims(request.UserNkey)
		user.Name, user.Audience = request.ConnectOptions.Username, callsAccount
		user.Pub.Allow.Add(rpc.CallsOfHost(host))
		user.Sub.Allow.Add(rpc.InboxOfHost(host)+".>", rpc.AllCasts)
		if response.Jwt, err = user.Encode(b.keys.issuer); err != nil {
			return err
		}
	}
	signed, err := response.Encode(b.keys.issuer)
	if err != nil {
		return err
	}
	return message.Respond([]byte(signed))
}

// watchRevocations polls, since a host may be revoked by another process.
func (b *Bus) watchRevocations(ctx context.Context) {
	var checked map[string]bool
	var checkedAt time.Time
	for ticks, failing := time.Tick(revocationInterval), false; ; {
		users, err := b.config.Hosts.HostUsers(ctx)
		if err == nil && b.Connected() && (!maps.Equal(users, checked) || time.Since(checkedAt) > auditInterval) {
			if err = b.disconnectRevoked(ctx, users); err == nil {
				checked, checkedAt = users, time.Now()
			}
		}
		if err != nil && !failing && ctx.Err() == nil {
			b.config.Log.Warn("cannot check for revoked hosts; still trying", "error", err)
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

type nodeConnections struct {
	Server server.ServerInfo `json:"server"`
	Data   server.Connz      `json:"data"`
}

func (b *Bus) disconnectRevoked(ctx context.Context, known map[string]bool) error {
	nodes, err := b.listConnections(ctx)
	if err != nil {
		return err
	}
	// Read after listing, so that a host that has just joined is not taken for revoked.
	users, err := b.config.Hosts.HostUsers(ctx)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		for _, conn := range node.Data.Conns {
			// One that was good in either reading is left for the next round.
			if user := conn.AuthorizedUser; users[user] || known[user] || user == b.keys.calls.public {
				continue
			}
			b.config.Log.Info("disconnecting a revoked host", "host", conn.Name, "from", conn.IP)
			kick := fmt.Appendf(nil, `{"cid":%d}`, conn.Cid)
			if _, err := b.system.Request("$SYS.REQ.SERVER."+node.Server.ID+".KICK", kick, gatherTime); err != nil {
				return fmt.Errorf("disconnect %q: %w", conn.Name, err)
			}
		}
	}
	return nil
}

func (b *Bus) listConnections(ctx context.Context) (nodes []nodeConnections, err error) {
	const mostConnections = 16 << 10
	request, err := json.Marshal(server.ConnzOptions{Username: true, Account: callsAccount, Limit: mostConnections})
	if err != nil {
		return nil, err
	}
	replies, err := b.system.SubscribeSync(b.system.NewInbox())
	if err != nil {
		return nil, err
	}
	defer replies.Unsubscribe() //nolint:errcheck // fails only once the connection is closed
	if err := b.system.PublishRequest("$SYS.REQ.SERVER.PING.CONNZ", replies.Subject, request); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, gatherTime)
	defer cancel()
	for {
		reply, err := replies.NextMsgWithContext(ctx)
		if err != nil && len(nodes) > 0 {
			return nodes, nil
		} else if err != nil {
			return nil, fmt.Errorf("list the bus's connections: %w", err)
		}
		var node nodeConnections
		if err := json.Unmarshal(reply.Data, &node); err != nil {
			return nil, fmt.Errorf("list the bus's connections: %w", err)
		}
		nodes = append(nodes, node)
	}
}
