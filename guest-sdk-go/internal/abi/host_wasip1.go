package abi

import (
	"time"
	"unsafe"

	"oarlock.dev/sdk"
)

//go:wasmimport oarlock:plugin/context@1.2.0 config
func config(result unsafe.Pointer)

//go:wasmimport oarlock:plugin/context@1.2.0 get
func get(apiVersion, kind string, hasNamespace bool, namespace, name string, result unsafe.Pointer)

//go:wasmimport oarlock:plugin/context@1.2.0 select
func selectObjects(apiVersion, kind string, hasNamespace bool, namespace, selector string, result unsafe.Pointer)

//go:wasmimport oarlock:plugin/context@1.2.0 cluster
func cluster(result unsafe.Pointer)

//go:wasmimport oarlock:plugin/context@1.2.0 now
func now() int64

//go:wasmimport oarlock:plugin/context@1.2.0 random-bytes
func randomBytes(length uint32, result unsafe.Pointer)

//go:wasmimport oarlock:plugin/context@1.2.0 log
func log(level uint32, message string)

//go:wasmimport oarlock:plugin/files@1.2.0 paths
func filePaths(result unsafe.Pointer)

//go:wasmimport oarlock:plugin/files@1.2.0 read
func readFile(path string, result unsafe.Pointer)

// host is the real host, reached through the module's imports.
type host struct{}

func (host) Config() []byte {
	config(result())
	return Bytes(area[0], area[1])
}

func (host) Get(target oarlock.Ref) ([]byte, error) {
	get(target.APIVersion, target.Kind, target.Namespace != "", valid(target.Namespace), valid(target.Name), result())
	if err := failure(); err != nil {
		return nil, err
	}
	return optional(1), nil
}

func (host) Select(apiVersion, kind, namespace, selector string) ([][]byte, error) {
	selectObjects(apiVersion, kind, namespace != "", valid(namespace), valid(selector), result())
	if err := failure(); err != nil {
		return nil, err
	}
	return stringList(area[1], area[2]), nil
}

func (host) Cluster() []byte {
	cluster(result())
	return optional(0)
}

func (host) Now() time.Time {
	return time.UnixMilli(now()).UTC()
}

func (host) RandomBytes(length int) []byte {
	randomBytes(uint32(length), result())
	return Bytes(area[0], area[1])
}

func (host) Log(level oarlock.Level, message string) {
	log(uint32(level), valid(message))
}

func (host) FilePaths() []string {
	filePaths(result())
	var paths []string
	for _, path := range stringList(area[0], area[1]) {
		paths = append(paths, view(path))
	}
	return paths
}

func (host) ReadFile(path string) ([]byte, bool) {
	readFile(valid(path), result())
	content := optional(0)
	return content, content != nil
}
