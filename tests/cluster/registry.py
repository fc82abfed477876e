"""A stand-in for a registry of images, on loopback, and the images that it serves.

Like the public ones it hands out tokens, and can send blobs from another address. It can also be told to misbehave.
"""

import base64
import gzip
import hashlib
import io
import json
import platform
import re
import secrets
import shutil
import subprocess
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from frame import PATIENCE, ROOT, Case

BUSYBOX = ROOT / "target/tools/busybox"
NATIVE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def layer(files):
    """From names to contents. A pair is the kind of entry, such as `tarfile.SYMTYPE`, and a link's target."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.mode = 0o755
            if isinstance(content, tuple):
                entry.type, entry.linkname = content
                content = b""
            content = content.encode() if isinstance(content, str) else content
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return gzip.compress(archive.getvalue(), 1, mtime=0)


def applets():
    return [name for name in subprocess.check_output([BUSYBOX, "--list"], text=True).split() if name != "busybox"]


def base_layer():
    links = {f"bin/{name}": (tarfile.SYMTYPE, "busybox") for name in applets()}
    return layer({"bin/busybox": BUSYBOX.read_bytes(), **links, "etc/passwd": "root:x:0:0::/root:/bin/sh\n"})


def folder_image(path):
    """It has no C library."""
    (path / "bin").mkdir(parents=True)
    shutil.copy(BUSYBOX, path / "bin")
    for name in applets():
        (path / "bin" / name).symlink_to("busybox")
    return path


class Registry(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, password=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.password = password
        self.tokens = set()
        self.blobs = {}
        self.tags = {}
        # Each is the method, the path and the headers.
        self.requests = []
        # Another Registry, to which blobs are redirected.
        self.storage = None
        # For a blob's digest, what happens to its next requests in turn: a status, "drop", "hang", "forget tokens"
        # or "ignore range".
        self.mishaps = {}
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def stop(self):
        self.released.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client that is killed is no error."""

    def put(self, data, media_type):
        self.blobs[digest_of(data)] = data
        return {"mediaType": media_type, "digest": digest_of(data), "size": len(data)}

    def describe(self, layers, architecture=NATIVE, **config):
        configuration = json.dumps({"os": "linux", "architecture": architecture, "config": config}).encode()
        manifest = {"schemaVersion": 2, "mediaType": MANIFEST, "layers": [self.put(data, LAYER) for data in layers],
                    "config": self.put(configuration, "application/vnd.oci.image.config.v1+json")}
        return self.put(json.dumps(manifest).encode(), MANIFEST) | {"platform": {"os": "linux", "architecture": architecture}}

    def push(self, name, *layers, **config):
        """Puts these layers over a shell's, as `name:v1`. Returns the option that names the image."""
        self.tags[name] = self.describe([base_layer(), *layers], **config)["digest"]
        return f"--container-image={self.address}/{name}:v1"

    def count(self, path):
        return sum(path in seen for _, seen, _ in self.requests)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", sent=None, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body[:sent])
        self.close_connection = sent is not None

    def refuse(self, status, code, **headers):
        self.answer(status, json.dumps({"errors": [{"code": code, "message": "no"}]}).encode(), **headers)

    def do_GET(self):
        registry, path = self.server, urlsplit(self.path).path
        registry.requests.append((self.command, self.path, self.headers))
        authorization = self.headers.get("Authorization", "")
        if path == "/token":
            expected = f"Basic {base64.b64encode(f'alice:{registry.password}'.encode()).decode()}"
            if registry.password and authorization != expected:
                return self.refuse(401, "UNAUTHORIZED")
            token = secrets.token_hex()
            registry.tokens.add(token)
            return self.answer(200, json.dumps({"token": token}).encode())
        if path.startswith("/signed/"):
            return self.send_blob(path.removeprefix("/signed/"))
        if authorization.removeprefix("Bearer ") not in registry.tokens:
            return self.refuse(401, "UNAUTHORIZED", WWW_Authenticate=f'Bearer realm="http://{registry.address}/token",service="lab"')
        name, kind, reference = re.fullmatch(r"/v2/(.+)/(manifests|blobs)/(.+)", path).groups()
        digest = registry.tags.get(name) if reference == "v1" else reference
        if digest not in registry.blobs:
            return self.refuse(404, "MANIFEST_UNKNOWN")
        if kind == "manifests":
            return self.answer(200, registry.blobs[digest], Docker_Content_Digest=digest, Content_Type=MANIFEST)
        if registry.storage:
            registry.storage.blobs[digest] = registry.blobs[digest]
            return self.answer(307, Location=f"http://{registry.storage.address}/signed/{digest}?signature=secret-word")
        return self.send_blob(digest)

    do_HEAD = do_GET

    def send_blob(self, digest):
        registry = self.server
        mishap = (registry.mishaps.get(digest) or [None]).pop(0)
        if mishap == "forget tokens":
            registry.tokens.clear()
            mishap = "drop"
        if isinstance(mishap, int):
            return self.refuse(mishap, "TOOMANYREQUESTS") if mishap == 429 else self.answer(mishap)
        data = registry.blobs[digest]
        wanted = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        status, body = (206, data[int(wanted[1]):]) if wanted and mishap != "ignore range" else (200, data)
        self.answer(status, body, sent=len(body) // 2 if mishap in ("drop", "hang") else None)
        if mishap == "hang":
            registry.released.wait(10 * PATIENCE)
        return None


class ContainerCase(Case):
    def setUp(self):
        if not BUSYBOX.exists():
            self.skipTest("needs target/tools/busybox, which `make test-cluster` fetches")

    def registry(self, password=None):
        registry = Registry(password)
        self.addCleanup(registry.stop)
        return registry

    def cluster(self, settings="", nodes="n1"):
        """Its jobs have a home and credentials of their own, and reach registries without TLS or a proxy."""
        groups = f'[groups.a]\nnodes = "{nodes}"\ncpus = 4\nmemory = "4G"\n[partitions.p]\ngroups = ["a"]\ndefault = true'
        cluster = self.up(config=f"{settings}\n{groups}")
        cluster.env = {name: value for name, value in cluster.env.items() if not name.lower().endswith("_proxy")}
        cluster.env |= {"ENROOT_ALLOW_HTTP": "y", "ENROOT_CONFIG_PATH": str(cluster.folder / "enroot"),
                        "DOCKER_CONFIG": str(cluster.folder / "docker")}
        return cluster


def cached(cluster, kind):
    """What the nodes' caches have in one of their folders."""
    return sorted(Path(cluster.dir).glob(f"**/containers/[0-9]*/{kind}/*"))
