package core

import "neutrino/control/engine"

// registerBarbican is Register's part for the key manager.
func registerBarbican(r *engine.Registry) {
	Secrets.Register(r, secretRules).After(dropPayload)
	Containers.Register(r, containerRules)

	Secrets.Action(r, "PUT", putPayload).TakesBytes().Answers(204)
	Secrets.Action(r, "GET payload", showPayload)
	Secrets.Action(r, "GET metadata", showMetadata)
	Secrets.Action(r, "PUT metadata", replaceMetadata).Answers(201)
	Secrets.Action(r, "POST metadata", addMetadatum).Answers(201)
	Secrets.Action(r, "GET metadata/{key}", showMetadatum)
	Secrets.Action(r, "PUT metadata/{key}", updateMetadatum)
	Secrets.Action(r, "DELETE metadata/{key}", deleteMetadatum).Answers(204)
	Containers.Action(r, "POST secrets", editContainer((*Container).add)).Answers(201)
	Containers.Action(r, "DELETE secrets", editContainer((*Container).remove)).Answers(204)
	serveACL(r, Secrets)
	serveACL(r, Containers)
}
