package ovs

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/ovn-org/libovsdb/ovsdb"
)

// keyOriginal holds an original, as JSON, in the external_ids of the bridge that it describes.
const keyOriginal = "neutrino-original"

// original is how a bridge of the operator's was before the agent first changed it.
type original struct {
	LackedProtocol bool `json:"lacked_protocol,omitempty"`
	// The rest is set only for an integration bridge, which the agent takes over whole.
	Integration bool     `json:"integration,omitempty"`
	FailMode    []string `json:"fail_mode,omitempty"`
	Flows       []string `json:"flows,omitempty"`
	// Tags are by the port's UUID. As in the database, an empty list stands for none.
	Tags map[string][]int `json:"tags,omitempty"`
}

func listOf[T any](optional *T) []T {
	if optional == nil {
		return []T{}
	}
	return []T{*optional}
}

func (b *bridgeView) untouched() bool {
	return b != nil && !b.owned() && b.ExternalIDs[keyOriginal] == ""
}

// recordOriginals notes each configured bridge that the agent did not make and has not yet changed.
func (s *Switch) recordOriginals(ctx context.Context, db *Database, now view) error {
	var operations []ovsdb.Operation
	for _, name := range s.config.bridges() {
		bridge := now.bridges[name]
		if !bridge.untouched() {
			continue
		}
		before := original{LackedProtocol: !bridge.speaksBundles(), Integration: name == s.config.IntegrationBridge}
		if before.Integration {
			if err := before.readIntegration(ctx, s.ofctl, bridge); err != nil {
				return err
			}
		}
		text, err := json.Marshal(before)
		if err != nil {
			return err
		}
		operations = append(operations,
			mutateRow("Bridge", bridge.UUID, "external_ids", ovsdb.MutateOperationInsert, mapOf(map[string]string{keyOriginal: string(text)})))
	}
	return db.commit(ctx, operations)
}

func (o *original) readIntegration(ctx context.Context, tool ofctl, bridge *bridgeView) (err error) {
	if o.Flows, err = foreignFlows(ctx, tool, bridge); err != nil {
		return err
	}
	o.FailMode, o.Tags = listOf(bridge.FailMode), map[string][]int{}
	for _, member := range bridge.members {
		if member.isWorkload() {
			o.Tags[member.port.UUID] = listOf(member.port.Tag)
		}
	}
	return nil
}

// restore puts a bridge of the operator's back. The record goes last, so that it can be repeated.
func (o original) restore(ctx context.Context, db *Database, tool ofctl, bridge *bridgeView) (err error) {
	if o.Integration {
		operations := append((&vlanPool{}).save(bridge), updateRow("Bridge", bridge.UUID, ovsdb.Row{"fail_mode": setOf(o.FailMode...)}))
		for port, tag := range o.Tags {
			operations = append(operations, updateRow("Port", port, ovsdb.Row{"tag": setOf(tag...)}))
		}
		// A change of the fail mode clears the flows, so they come second.
		if err = db.commitAndWait(ctx, operations); err == nil && bridge.speaksBundles() {
			// Unlike replace-flows, add-flows keeps each flow's flags.
			_, err = tool.run(ctx, "delete\n"+strings.Join(o.Flows, "\n"), "add-flows", bridge.Name, "-", "--bundle")
		}
	} else if bridge.speaksBundles() {
		_, err = tool.run(ctx, "", "del-flows", bridge.Name, ownFlows)
	}
	if err != nil {
		return err
	}
	operations := []ovsdb.Operation{mutateRow("Bridge", bridge.UUID, "external_ids", ovsdb.MutateOperationDelete, setOf(keyOriginal))}
	if o.LackedProtocol {
		operations = append(operations, mutateRow("Bridge", bridge.UUID, "protocols", ovsdb.MutateOperationDelete, setOf(openFlowVersion)))
	}
	return db.commitAndWait(ctx, operations)
}
