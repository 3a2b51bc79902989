package l3

// directory finds an object's id from the number that the programs know it by.
type directory struct {
	ids     map[uint32]string
	numbers map[string]uint32
}

func newDirectory() directory { return directory{map[uint32]string{}, map[string]uint32{}} }

// set forgets the id if number is zero.
func (d directory) set(id string, number uint32) {
	// Another object may have taken the old number already.
	if old := d.numbers[id]; d.ids[old] == id {
		delete(d.ids, old)
	}
	delete(d.numbers, id)
	if number != 0 {
		d.ids[number], d.numbers[id] = id, number
	}
}
