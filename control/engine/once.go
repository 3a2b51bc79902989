package engine

type onceKey[T any] struct{ name string }

// Once returns what load first returned in this transaction for the name and type. It is for what
// the parts of one request would each read again, and does not notice the transaction's own writes.
func Once[T any](tx *Tx, name string, load func() (T, error)) (T, error) {
	if known, ok := tx.once[onceKey[T]{name}].(T); ok {
		return known, nil
	}
	loaded, err := load()
	if err == nil {
		tx.once[onceKey[T]{name}] = loaded
	}
	return loaded, err
}
