package object

import (
	"encoding/base64"
	"fmt"
	"strconv"
)

// A Field is one string, number or boolean in an object.
type Field struct {
	// Text is the value as text. That of a Secret's data is decoded.
	Text string
	// Set changes the object, and takes text of the same form. It is nil unless the value is a string.
	Set func(text string)
}

// Fields returns each field by its path, such as "spec.containers[web].image". An item of a list goes
// by its name if it has one, so that a path survives a change of order. A Secret's stringData counts
// as its data.
func (o Object) Fields() map[string]Field {
	fields := map[string]Field{}
	isSecret := o.Is("", "Secret")
	for name, value := range o {
		if name != "status" && !(isSecret && (name == "data" || name == "stringData")) {
			collect(fields, name, value, func(text string) { o[name] = text })
		}
	}
	if isSecret {
		o.collectSecretData(fields)
	}
	return fields
}

func (o Object) collectSecretData(fields map[string]Field) {
	data, _ := o["data"].(map[string]any)
	for key := range data {
		// The API server reports what is not base64.
		decoded, _ := base64.StdEncoding.DecodeString(o.Text("data", key))
		set := func(text string) { data[key] = base64.StdEncoding.EncodeToString([]byte(text)) }
		fields["data."+key] = Field{Text: string(decoded), Set: set}
	}
	collect(fields, "data", o["stringData"], nil)
}

func collect(fields map[string]Field, path string, value any, set func(string)) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for name, inner := range value {
			collect(fields, path+"."+name, inner, func(text string) { value[name] = text })
		}
	case []any:
		taken := map[string]bool{}
		for index, item := range value {
			inner, _ := item.(map[string]any)
			label, _ := inner["name"].(string)
			if label == "" || taken[label] {
				label = strconv.Itoa(index)
			}
			taken[label] = true
			collect(fields, path+"["+label+"]", item, func(text string) { value[index] = text })
		}
	case string:
		fields[path] = Field{Text: value, Set: set}
	default:
		fields[path] = Field{Text: fmt.Sprint(value)}
	}
}
