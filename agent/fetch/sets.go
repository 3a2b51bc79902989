package fetch

type set[T comparable] map[T]struct{}

func (s set[T]) add(item T) { s[item] = struct{}{} }

func (s set[T]) has(item T) bool {
	_, ok := s[item]
	return ok
}

// sets is a family of sets, none of them empty.
type sets[K, T comparable] map[K]set[T]

func (s sets[K, T]) add(key K, item T) {
	if s[key] == nil {
		s[key] = set[T]{}
	}
	s[key].add(item)
}

func (s sets[K, T]) remove(key K, item T) {
	if delete(s[key], item); len(s[key]) == 0 {
		delete(s, key)
	}
}
