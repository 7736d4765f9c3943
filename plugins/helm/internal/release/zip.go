package release

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
)

func zippedJSON(value any) ([]byte, error) {
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	if err := json.NewEncoder(zipper).Encode(value); err != nil {
		return nil, err
	}
	err := zipper.Close()
	return zipped.Bytes(), err
}

func unzipped(zipped io.Reader) ([]byte, error) {
	reader, err := gzip.NewReader(zipped)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}
