package ovs

import (
	"encoding/hex"

	"github.com/ovn-org/libovsdb/ovsdb"
)

// newPort is a port with one interface of the same name.
type newPort struct {
	name        string
	kind        string
	tag         int
	options     map[string]string
	externalIDs map[string]string
}

// rowName names a row that is inserted by the same transaction.
func rowName(table, name string) ovsdb.UUID {
	return ovsdb.UUID{GoUUID: table + "_" + hex.EncodeToString([]byte(name))}
}

func insertPort(port newPort) []ovsdb.Operation {
	iface := rowName("Interface", port.name)
	row := ovsdb.Row{"name": port.name, "interfaces": setOf(iface)}
	if port.tag != 0 {
		row["tag"] = port.tag
	}
	return []ovsdb.Operation{
		{Op: ovsdb.OperationInsert, Table: "Interface", UUIDName: iface.GoUUID, Row: ovsdb.Row{
			"name": port.name, "type": port.kind, "options": mapOf(port.options), "external_ids": mapOf(port.externalIDs),
		}},
		{Op: ovsdb.OperationInsert, Table: "Port", UUIDName: rowName("Port", port.name).GoUUID, Row: row},
	}
}

func addPort(bridge *bridgeView, port newPort) []ovsdb.Operation {
	return append(insertPort(port),
		mutateRow("Bridge", bridge.UUID, "ports", ovsdb.MutateOperationInsert, setOf(rowName("Port", port.name))))
}

// removePort drops the reference; the server then collects the rows.
func removePort(bridge *bridgeView, port *portRow) ovsdb.Operation {
	return mutateRow("Bridge", bridge.UUID, "ports", ovsdb.MutateOperationDelete, setOf(ovsdb.UUID{GoUUID: port.UUID}))
}

func addBridge(root *rootRow, name string, datapath Datapath) []ovsdb.Operation {
	bridge := rowName("Bridge", name)
	return append(insertPort(newPort{name: name, kind: "internal"}),
		ovsdb.Operation{Op: ovsdb.OperationInsert, Table: "Bridge", UUIDName: bridge.GoUUID, Row: ovsdb.Row{
			"name": name, "datapath_type": string(datapath), "fail_mode": "secure",
			"ports": setOf(rowName("Port", name)), "external_ids": mapOf(map[string]string{keyOwned: "true"}),
		}},
		mutateRow("Open_vSwitch", root.UUID, "bridges", ovsdb.MutateOperationInsert, setOf(bridge)))
}

func updateRow(table, uuid string, row ovsdb.Row) ovsdb.Operation {
	return ovsdb.Operation{Op: ovsdb.OperationUpdate, Table: table, Where: whereUUID(uuid), Row: row}
}

func mutateRow(table, uuid, column string, mutator ovsdb.Mutator, value any) ovsdb.Operation {
	return ovsdb.Operation{
		Op: ovsdb.OperationMutate, Table: table, Where: whereUUID(uuid),
		Mutations: []ovsdb.Mutation{{Column: column, Mutator: mutator, Value: value}},
	}
}

func whereUUID(uuid string) []ovsdb.Condition {
	return []ovsdb.Condition{ovsdb.NewCondition("_uuid", ovsdb.ConditionEqual, ovsdb.UUID{GoUUID: uuid})}
}

func setOf[T any](elements ...T) ovsdb.OvsSet {
	set := ovsdb.OvsSet{GoSet: []any{}}
	for _, element := range elements {
		set.GoSet = append(set.GoSet, element)
	}
	return set
}

func mapOf(pairs map[string]string) ovsdb.OvsMap {
	converted := ovsdb.OvsMap{GoMap: map[any]any{}}
	for key, value := range pairs {
		converted.GoMap[key] = value
	}
	return converted
}
