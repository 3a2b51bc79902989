package store

// Owner returns who holds a value, or ErrNotFound.
func (p Pool) Owner(tx *Tx, value Value) (owner string, err error) {
	err = tx.scan(ownerOfClaim, []any{p.name(), value[:]}, &owner)
	return owner, err
}
