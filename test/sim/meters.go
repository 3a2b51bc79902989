package sim

import "neutrino/loader"

func (fakeDataplane) Overflows() (map[string]uint64, error)  { return nil, nil }
func (fakeDataplane) Capacities() map[string]loader.Capacity { return nil }
func (fakeDataplane) CountEntries(string) (int, error)       { return 0, nil }
func (fakeDataplane) KeptFlows() (map[uint32]uint32, error)  { return nil, nil }
