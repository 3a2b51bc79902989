package model

// ResourceVersions returns the version of each object type that this release reads
// and writes, as MAJOR.MINOR. Adding a field raises the minor, and older readers skip
// the field. Only a change that they could not skip raises the major.
func ResourceVersions() map[string]string {
	return map[string]string{
		"Host": "1.0", "LoadBalancer": "1.0", "Network": "1.0", "Port": "1.0", "Router": "1.0", "SecurityGroup": "1.0",
	}
}
