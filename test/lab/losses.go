package lab

import (
	"context"
	"crypto/rand"
	"fmt"
)

// Lose has the fabric's switches drop the frames that match any of these nftables expressions. No link loses its carrier.
func (l *Lab) Lose(ctx context.Context, matches ...string) (mend func() error, err error) {
	table := "bridge loss" + rand.Text()
	script := fmt.Sprintf("add table %s; add chain %[1]s frames { type filter hook forward priority 0; }", table)
	for _, match := range matches {
		script += fmt.Sprintf("; add rule %s frames %s drop", table, match)
	}
	nft := func(ctx context.Context, script string) error {
		_, err := l.Fabric().Command(ctx, "nft", script).Output()
		return err
	}
	return func() error { return nft(context.WithoutCancel(ctx), "delete table "+table) }, nft(ctx, script)
}

// From matches, for Lose, what the node sends on a link.
func (n *Node) From(link string) string { return fmt.Sprintf("iifname %q", n.FabricPort(link)) }

// To matches what is on its way to the node's link.
func (n *Node) To(link string) string { return fmt.Sprintf("oifname %q", n.FabricPort(link)) }

// Tunnels matches the host's tunnel packets, both ways.
func (n *Node) Tunnels() []string {
	match := map[string]string{"geneve": " udp dport 6081", "gre": " meta l4proto gre"}[n.lab.Options.TunnelType]
	if match == "" {
		match = " udp dport 4789"
	}
	return []string{n.From(n.UnderlayLink()) + match, n.To(n.UnderlayLink()) + match}
}
