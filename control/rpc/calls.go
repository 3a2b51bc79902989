// Package rpc declares, once each, the calls and casts between agents and servers,
// and carries them over NATS. The verbs keep the names that Neutron gave them.
//
// A fetch is read-only and leaves out the ids that do not exist. A report about an
// object that has since been deleted is ignored. The server takes the calling host
// from the subject, which the bus has checked, never from the body.
package rpc

import "neutrino/control/model"

// Topic groups calls that share a queue on the server, so that heartbeats never
// wait behind a fetch.
type Topic string

// The topics.
const (
	TopicReports Topic = "q-reports-plugin"
	TopicChanges Topic = "neutrino-changes"
	TopicL2      Topic = "q-plugin"
	TopicL3      Topic = "q-l3-plugin"
	TopicLB      Topic = "n-lbaas-plugin"
)

// Topics returns them all.
func Topics() []Topic { return []Topic{TopicReports, TopicChanges, TopicL2, TopicL3, TopicLB} }

// Call is a verb with its request and reply types.
type Call[Request, Reply any] struct {
	Topic Topic
	Verb  string
}

// None is the request or reply of a call that needs none.
type None struct{}

// MaxBatch is the most ids in one request, and the most objects in one page.
const MaxBatch = 500

// IDs names up to MaxBatch objects.
type IDs struct {
	IDs []string `json:"ids"`
}

// ID names one object.
type ID struct {
	ID string `json:"id"`
}

// ReportState is the heartbeat.
var ReportState = Call[model.AgentState, StateReply]{TopicReports, "report_state"}

// StateReply answers a heartbeat.
type StateReply struct {
	Status       model.Liveness `json:"status"`
	AdminStateUp bool           `json:"admin_state_up"`
	// ResourceVersions are the newest that both sides understand, for each resource that both know.
	ResourceVersions map[string]string `json:"resource_versions,omitempty"`
	// Duplicate, if set, says why the report was not taken: another machine is this host, and lives.
	Duplicate string `json:"duplicate,omitempty"`
}
