// Package pointer follows JSON Pointers.
package pointer

import (
	"strconv"
	"strings"
)

// Get returns the value at a JSON Pointer, or nil.
func Get(value any, pointer string) any {
	steps := strings.Split(pointer, "/")
	if steps[0] != "" {
		return nil
	}
	for _, step := range steps[1:] {
		switch container := value.(type) {
		case map[string]any:
			value = container[strings.NewReplacer("~1", "/", "~0", "~").Replace(step)]
		case []any:
			index, err := strconv.Atoi(step)
			if err != nil || index < 0 || index >= len(container) {
				return nil
			}
			value = container[index]
		default:
			return nil
		}
	}
	return value
}
