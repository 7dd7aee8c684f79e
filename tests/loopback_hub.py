"""A Hugging Face Hub on 127.0.0.1, with as much of the protocol as the real client needs.

with loopback_hub(tmp_path) as hub:
    hub.add("me/repo", {"tokenizer.model": data})
    hub.fail("POST", "/commit/", 503, times=2)
"""

import base64
import hashlib
import json
import os
import re
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

USER = "me"
TOKEN = "loopback-write-token"
READ_TOKEN = "loopback-read-token"
LFS_SUFFIXES = (".model", ".safetensors", ".bin", ".parquet")
REPO = r"(?P<name>[^/]+/[^/]+)"
API = rf"/api/(?P<kind>model|dataset)s/{REPO}"


class Refusal(Exception):
    def __init__(self, status, code=None, message=None, body=None):
        self.status, self.body = status, body or {"error": message or code or str(status)}
        self.headers = {"X-Error-Code": code} if code else {}
        self.headers |= {"X-Error-Message": message} if message else {}


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    refs: dict = field(default_factory=dict)
    commits: dict = field(default_factory=dict)

    def commit(self, ref, files):
        sha = hashlib.sha1(f"{len(self.commits)} {sorted(files.items())}".encode()).hexdigest()
        self.commits[sha], self.refs[ref] = files, sha
        return sha

    def sha(self, revision):
        if (sha := self.refs.get(revision, revision)) not in self.commits:
            raise Refusal(404, "RevisionNotFound")
        return sha

    def files(self, revision="main"):
        return self.commits[self.sha(revision)]


def oid(path, data):
    if path.endswith(LFS_SUFFIXES):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def describe(path, data):
    entry = {"type": "file", "path": path, "size": len(data), "oid": oid("", data)}
    if path.endswith(LFS_SUFFIXES):
        entry["lfs"] = {"oid": oid(path, data), "size": len(data), "pointerSize": 130}
    return entry


class Hub:
    """`repos` maps "owner/name" (for a dataset, "datasets/owner/name") to a Repo. `log` has every request."""

    def __init__(self):
        self.repos, self.blobs, self.log, self._faults = {}, {}, [], []
        #: Called with the files of a commit before it is stored, to spoil them or to race with it.
        self.on_commit = lambda files: None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def add(self, name, files, *, private=False):
        self.repos[name] = Repo(private)
        self.repos[name].commit("main", {".gitattributes": b"*.model filter=lfs\n", **files})
        return self.repos[name]

    def fail(self, method, part, status, *, times=1000, after=False):
        """Answer `status` where the path holds `part`. With `after`, do the work and lose the answer."""
        self._faults.append({"method": method, "part": part, "status": status, "left": times, "after": after})

    def count(self, method, part):
        return sum(line.startswith(method) and part in line for line in self.log)

    def answer(self, request):
        self.log.append(f"{request.command} {request.path}")
        for fault in self._faults:
            if fault["left"] and fault["method"] in (request.command, "*") and fault["part"] in request.path:
                fault["left"] -= 1
                if fault["after"]:
                    self._route(request)
                raise Refusal(fault["status"], body=b"<html>Sorry</html>")
        return self._route(request)

    def _route(self, request):
        if request.token not in (None, TOKEN, READ_TOKEN):
            raise Refusal(401, message="Invalid credentials in Authorization header")
        for methods, pattern, action, writes in self._routes():
            if request.command in methods and (match := re.fullmatch(pattern, urlsplit(request.path).path)):
                if writes and request.token != TOKEN:
                    raise Refusal(403 if request.token else 401, message="You may not write here")
                values = {key: unquote(value) for key, value in match.groupdict().items() if value}
                if "name" in values:
                    prefix = "datasets/" if values.pop("kind", "model") == "dataset" else ""
                    request.name = values.pop("name")
                    values["repo"] = repo = self.repos.get(prefix + request.name)
                    if repo is None or (repo.private and not request.token):
                        raise Refusal(404 if request.token else 401, "RepoNotFound")
                    if repo.gated and action == self._download:
                        raise Refusal(401, "GatedRepo")
                return action(request, **values)
        raise Refusal(404)

    def _routes(self):
        download = rf"/(?:(?P<kind>dataset)s/)?{REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)"
        return [
            ("GET", "/api/whoami-v2", lambda request: {"name": USER}, False),
            ("POST", "/api/validate-yaml", self._validate_card, False),
            ("POST", "/api/repos/create", self._create, True),
            ("DELETE", "/api/repos/delete", self._delete, True),
            ("GET", rf"{API}(?:/revision/(?P<revision>.+))?", self._info, False),
            ("GET", rf"{API}/tree/(?P<revision>[^/]+)(?:/(?P<folder>.*))?", self._tree, False),
            ("POST", rf"{API}/paths-info/(?P<revision>.+)", self._paths_info, False),
            ("POST DELETE", rf"{API}/branch/(?P<branch>.+)", self._branch, True),
            ("POST", rf"{API}/preupload/(?P<revision>.+)", self._preupload, True),
            ("POST", rf"{API}/commit/(?P<revision>.+)", self._commit, True),
            ("POST", rf"/{REPO}\.git/info/lfs/objects/batch", self._lfs_batch, True),
            ("PUT", r"/lfs/(?P<key>\w+)", lambda request, key: self.blobs.update({key: request.body}), False),
            ("GET HEAD", download, self._download, False),
        ]

    def _validate_card(self, request):
        if "license: [" in json.loads(request.body)["content"]:
            raise Refusal(400, body={"errors": [{"message": "invalid YAML"}], "warnings": []})
        return {"errors": [], "warnings": []}

    def _create(self, request):
        body = json.loads(request.body)
        name = f"{body['organization'] or USER}/{body['name']}"
        if name in self.repos:
            raise Refusal(409, body={"url": f"{self.url}/{name}", "error": "You already created this repo"})
        self.add(name, {}, private=bool(body.get("private")) or body.get("visibility") == "private")
        return {"url": f"{self.url}/{name}"}

    def _delete(self, request):
        body = json.loads(request.body)
        del self.repos[f"{body['organization'] or USER}/{body['name']}"]

    def _info(self, request, repo, revision="main"):
        siblings = [{"rfilename": path} for path in repo.files(revision)]
        access = {"private": repo.private, "gated": repo.gated and "manual"}
        return {"id": request.name, "sha": repo.sha(revision), "siblings": siblings, **access}

    def _tree(self, request, repo, revision, folder=""):
        deep = request.query.get("recursive", ["false"])[0].lower() == "true"
        entries = [
            entry
            for path, entry in self._entries(repo, revision).items()
            if path.rpartition("/")[0] == folder or (deep and path.startswith(folder and f"{folder}/"))
        ]
        if not entries:
            raise Refusal(404, "EntryNotFound")
        return entries

    def _paths_info(self, request, repo, revision):
        asked = json.loads(request.body) if request.body[:1] == b"{" else parse_qs(request.body.decode())
        return [entry for path, entry in self._entries(repo, revision).items() if path in asked["paths"]]

    def _entries(self, repo, revision):
        files = repo.files(revision)
        folders = {path[:cut] for path in files for cut, character in enumerate(path) if character == "/"}
        entries = {path: {"type": "directory", "path": path, "oid": "0" * 40} for path in sorted(folders)}
        return entries | {path: describe(path, data) for path, data in files.items()}

    def _branch(self, request, repo, branch):
        if request.command == "DELETE":
            del repo.refs[branch]
        elif branch in repo.refs:
            raise Refusal(409, message="Reference already exists")
        else:
            repo.refs[branch] = repo.sha(json.loads(request.body).get("startingPoint", "main"))

    def _preupload(self, request, repo, revision):
        held = repo.files(revision)
        files = [
            {"path": path, "uploadMode": "lfs" if path.endswith(LFS_SUFFIXES) else "regular"}
            | {"shouldIgnore": False, "oid": oid(path, held[path]) if path in held else None}
            for path in (file["path"] for file in json.loads(request.body)["files"])
        ]
        return {"files": files}

    def _lfs_batch(self, request, repo):
        objects = json.loads(request.body)["objects"]
        for item in objects:
            if item["oid"] not in self.blobs:
                item["actions"] = {"upload": {"href": f"{self.url}/lfs/{item['oid']}"}}
        return {"transfer": "basic", "objects": objects}

    def _commit(self, request, repo, revision):
        header, *operations = map(json.loads, request.body.splitlines())
        files = dict(repo.files(revision))
        for operation in operations:
            value = operation["value"]
            if operation["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif operation["key"] == "lfsFile":
                files[value["path"]] = self.blobs[value["oid"]]
            elif files.pop(value["path"], None) is None:
                raise Refusal(404, "EntryNotFound", "A file with this name doesn't exist")
        self.on_commit(files)
        answer = {}
        if "create_pr" in request.query:
            number = 1 + sum(ref.startswith("refs/pr/") for ref in repo.refs)
            revision = f"refs/pr/{number}"
            answer["pullRequestUrl"] = f"{self.url}/{request.name}/discussions/{number}"
        elif header["value"].get("parentCommit", repo.sha(revision)) != repo.sha(revision):
            raise Refusal(412, message="A commit has happened since. Please refresh and try again.")
        sha = repo.commit(revision, files)
        return answer | {"commitOid": sha, "commitUrl": f"{self.url}/{request.name}/commit/{sha}"}

    def _download(self, request, repo, revision, path):
        request.extra["X-Repo-Commit"] = repo.sha(revision)
        if (data := repo.files(revision).get(path)) is None:
            raise Refusal(404, "EntryNotFound")
        request.extra["ETag"] = f'"{oid(path, data)}"'
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", "")):
            start, end = int(span[1]), min(int(span[2] or len(data)), len(data) - 1)
            request.status, request.extra["Content-Range"] = 206, f"bytes {start}-{end}/{len(data)}"
            return data[start : end + 1]
        return data


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.query = parse_qs(urlsplit(self.path).query)
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ") or None
        self.status, self.extra = 200, {}
        try:
            body = self.server.hub.answer(self)
        except Refusal as refusal:
            self.status, body = refusal.status, refusal.body
            self.extra |= refusal.headers
        if not isinstance(body, bytes):
            body, self.extra["Content-Type"] = json.dumps(body).encode(), "application/json"
        self.send_response(self.status)
        for name, value in {**self.extra, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = respond

    def log_message(self, *arguments):
        pass


@contextmanager
def loopback_hub(folder):
    """Point this process and its children at a new Hub, logged in, with empty caches under `folder`."""
    import datasets.config
    from huggingface_hub import HfFileSystem, constants, file_download, hf_api

    def loopback_only(host, *arguments, **options):
        assert host == "127.0.0.1", f"a test tried to reach {host}"
        return resolve(host, *arguments, **options)

    hub, resolve, home = Hub(), socket.getaddrinfo, folder / "hf-home"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", loopback_only)
        for name in [name for name in os.environ if name.startswith(("HF_HUB_", "HUGGING"))]:
            patch.delenv(name)
        # The libraries read their variables on import, so this process needs the constants set as well.
        environment = {
            "HF_ENDPOINT": hub.url,
            "HF_HOME": str(home),
            "HF_TOKEN": TOKEN,
            "NO_PROXY": "127.0.0.1",
        }
        for name, value in (
            environment | {"HF_HUB_DISABLE_XET": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        ).items():
            patch.setenv(name, value)
        for name, value in {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            patch.setattr(constants, name, value)
        # huggingface-hub 0.36 keeps a copy of this one.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE
        patch.setattr(file_download, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        patch.setattr(hf_api.api, "endpoint", hub.url)
        # transformers 5 keeps a client, with the endpoint of whichever test first needed one.
        patch.setattr("transformers.utils.hub._hf_api", None, raising=False)
        for name, value in {
            "HF_ENDPOINT": hub.url,
            "HUB_DATASETS_URL": hub.url + "/datasets/{repo_id}/resolve/{revision}/{path}",
            "HF_DATASETS_CACHE": home / "datasets",
            "HF_HUB_OFFLINE": False,
            # Each of these would contact another host.
            "HF_UPDATE_DOWNLOAD_COUNTS": False,
            "USE_PARQUET_EXPORT": False,
        }.items():
            patch.setattr(datasets.config, name, value)
        HfFileSystem.clear_instance_cache()
        try:
            yield hub
        finally:
            hub.stop()
            HfFileSystem.clear_instance_cache()
