package preparer

// This export asks the host to keep the memory that describe leaves. The host supplies its body.
//
//go:wasmexport oarlock-save
func save() uint32 {
	return 0
}
