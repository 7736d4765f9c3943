"""Writes an OCI image archive with one single-layer image for each architecture.

Usage: image.py [--config JSON] OUTPUT VERSION ROOTFS...

Each ROOTFS is a folder from scripts/rootfs.sh, and is named after its architecture. No time and no owner is
recorded, so the same files always give the same digest. With --config the image has that entry point, user and
so on, and not the host's.
"""

import argparse
import gzip
import hashlib
import io
import json
import stat
import tarfile
from pathlib import Path

INDEX = "application/vnd.oci.image.index.v1+json"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"

Json = dict[str, object]
# The content of each file of an archive, by its path.
Files = dict[str, bytes]


def digest(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def add_blob(files: Files, media_type: str, content: bytes) -> Json:
    """Adds the content to the archive's files, and returns the descriptor that refers to it."""
    files["blobs/" + digest(content).replace(":", "/")] = content
    return {"mediaType": media_type, "digest": digest(content), "size": len(content)}


def add_document(files: Files, media_type: str, fields: Json) -> Json:
    """Adds an index or a manifest, and returns its descriptor."""
    document = {"schemaVersion": 2, "mediaType": media_type, **fields}
    return add_blob(files, media_type, json.dumps(document).encode())


def owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Lets every user read the entry, since a platform may run the host as any user. A /tmp stays writable."""
    if not entry.mode & stat.S_ISVTX:
        entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    entry.mtime = entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def layer_of(rootfs: Path) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as layer:
        for path in sorted(rootfs.iterdir()):
            layer.add(path, arcname=path.name, filter=owned_by_root)
    return buffer.getvalue()


def host_config(version: str) -> Json:
    return {
        # The kubelet can check `runAsNonRoot` only if the user is a number.
        "User": "65532:65532",
        "Entrypoint": ["/oarlock"],
        "Cmd": ["run"],
        "Labels": {"org.opencontainers.image.title": "oarlock", "org.opencontainers.image.version": version},
    }


def add_image(files: Files, rootfs: Path, run_config: Json) -> Json:
    """Adds one architecture's image, and returns the descriptor of its manifest."""
    layer = layer_of(rootfs)
    platform = {"os": "linux", "architecture": rootfs.name}
    config = {**platform, "config": run_config, "rootfs": {"type": "layers", "diff_ids": [digest(layer)]}}
    manifest: Json = {
        "config": add_blob(files, CONFIG, json.dumps(config).encode()),
        "layers": [add_blob(files, LAYER, gzip.compress(layer, compresslevel=6, mtime=0))],
    }
    return {**add_document(files, MANIFEST, manifest), "platform": platform}


def write_archive(output: Path, version: str, folders: list[Path], run_config: Json) -> None:
    files: Files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}
    images = [add_image(files, folder, run_config) for folder in folders]
    index = add_document(files, INDEX, {"manifests": images})
    index["annotations"] = {"org.opencontainers.image.ref.name": version}
    files["index.json"] = json.dumps({"schemaVersion": 2, "mediaType": INDEX, "manifests": [index]}).encode()

    with tarfile.open(output, "w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--config", type=json.loads)
    parser.add_argument("output", type=Path)
    parser.add_argument("version")
    parser.add_argument("rootfs", type=Path, nargs="+")
    given = parser.parse_args()
    write_archive(given.output, given.version, given.rootfs, given.config or host_config(given.version))


if __name__ == "__main__":
    main()
