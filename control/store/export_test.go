package store

var getClaim = declare(`SELECT owner FROM claims WHERE pool = $1 AND value = $2`)

// Owner returns who holds a value, or ErrNotFound.
func (p Pool) Owner(tx *Tx, value Value) (owner string, err error) {
	err = tx.scan(getClaim, []any{p.name(), value[:]}, &owner)
	return owner, err
}
