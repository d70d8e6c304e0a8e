"""As much of the Hugging Face Hub as the real client needs to upload and download, on this machine."""

import base64
import hashlib
import json
import math
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

OWNER, TOKEN, READ_TOKEN = "me", "hf_write", "hf_read"
LICENSES = "apache-2.0", "mit", "cc-by-4.0"
REPO = r"([\w.-]+/[\w.-]+)"
NO_REPO = 404, {"error": "Repository not found"}, {"X-Error-Code": "RepoNotFound"}
NO_FILE = 404, {"error": "Entry not found"}, {"X-Error-Code": "EntryNotFound"}
NO_REVISION = 404, {"error": "Invalid rev id"}, {"X-Error-Code": "RevisionNotFound"}
GATED = 403, {"error": "Access to this repository is restricted"}, {"X-Error-Code": "GatedRepo"}
REVISION = re.compile("/(?:revision|tree|preupload|commit|resolve)/([^/]+)")


@dataclass
class Repo:
    private: bool
    files: dict = field(default_factory=dict)
    commits: int = 0
    gated: bool = False
    revisions: dict = field(default_factory=dict)  # other branches and tags, each a Repo

    def at(self, revision):
        named = self.revisions | {"main": self}
        return named.get(revision) or next((repo for repo in named.values() if repo.sha == revision), None)

    @property
    def sha(self):
        return hashlib.sha1(repr(sorted(self.files.items())).encode()).hexdigest()


class LoopbackHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.clear()

    def clear(self):
        self.repos, self.large_files, self.requests = {}, {}, []
        self.failing = {}  # a part of a path, and the status to answer there; None hangs up
        self.failures_left = math.inf
        self.failure_headers = {}


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append(path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, content, headers = self.route(path)
        if status is None:
            return
        if not isinstance(content, bytes):
            content, headers = json.dumps(content).encode(), headers | {"Content-Type": "application/json"}
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = respond

    def route(self, path):
        for part, status in self.server.failing.items():
            if part in path and self.server.failures_left:
                self.server.failures_left -= 1
                return status, b"<html>Something went wrong</html>", self.server.failure_headers
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.command == "POST" and token == READ_TOKEN and "validate" not in path:
            return 403, {"error": "You don't have the rights to write here"}, {}
        if self.command == "POST" and token not in (TOKEN, READ_TOKEN):
            return 401, {"error": "Invalid username or password."}, {}
        for pattern, answer in {
            "/api/repos/create": self.create,
            "/api/validate-yaml": self.validate_card,
            "/large/(.+)": self.store,
        }.items():
            if match := re.fullmatch(pattern, path):
                return answer(*match.groups())
        for pattern, answer in {
            f"/api/models/{REPO}(?:/revision/.+)?": self.describe,
            f"/api/models/{REPO}/tree/[^/]+(/.+)?": self.list_files,
            f"/api/models/{REPO}/preupload/[^/]+": self.choose_upload_modes,
            f"/api/models/{REPO}/commit/[^/]+": self.commit,
            f"/api/models/{REPO}/branch/(.+)": self.branch,
            rf"/{REPO}\.git/info/lfs/objects/batch": self.offer_uploads,
            f"/{REPO}/resolve/[^/]+/(.+)": self.download,
        }.items():
            if match := re.fullmatch(pattern, path):
                self.name, self.repo = match[1], self.server.repos.get(match[1])
                visible = self.repo and (not self.repo.private or token in (TOKEN, READ_TOKEN))
                if not visible:
                    return NO_REPO
                if self.repo.gated and "/resolve/" in path:
                    return GATED
                self.repo = self.repo.at(revision[1] if (revision := REVISION.search(path)) else "main")
                return answer(*match.groups()[1:]) if self.repo else NO_REVISION
        return 404, {}, {}

    def create(self):
        asked = json.loads(self.body)
        name = f"{asked.get('organization') or OWNER}/{asked['name']}"
        status = 409 if name in self.server.repos else 200
        self.server.repos.setdefault(name, Repo(private=asked.get("visibility") == "private"))
        return status, {"url": f"{self.server.url}/{name}"}, {}

    def validate_card(self):
        license = re.search("^license: (.*)", json.loads(self.body)["content"], re.MULTILINE)
        if license and license[1] not in LICENSES:
            return 400, {"errors": [{"message": f'"license" must be one of [{", ".join(LICENSES)}]'}]}, {}
        return 200, {}, {}

    def branch(self, name):
        self.repo.revisions.setdefault(name, Repo(self.repo.private, dict(self.repo.files)))
        return 200, {}, {}

    def describe(self):
        siblings = [{"rfilename": name} for name in self.repo.files]
        return 200, {"id": self.name, "sha": self.repo.sha, "private": self.repo.private, "siblings": siblings}, {}

    def list_files(self, folder):
        files = self.repo.files.items()
        entries = [{"type": "file", "path": name, "size": len(data), "oid": _digest(data)} for name, data in files]
        return NO_FILE if folder else (200, entries, {})

    def choose_upload_modes(self):
        names = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {name: "lfs" if name.endswith(".safetensors") else "regular" for name in names}
        return 200, {"files": [{"path": name, "uploadMode": modes[name], "shouldIgnore": False} for name in names]}, {}

    def offer_uploads(self):
        objects = json.loads(self.body)["objects"]
        offers = [one | {"actions": {"upload": {"href": f"{self.server.url}/large/{one['oid']}"}}} for one in objects]
        return 200, {"objects": offers}, {}

    def store(self, oid):
        self.server.large_files[hashlib.sha256(self.body).hexdigest()] = self.body
        return (200 if oid in self.server.large_files else 400), {}, {}

    def commit(self):
        header, *operations = map(json.loads, self.body.splitlines())
        if header["value"].get("parentCommit", self.repo.sha) != self.repo.sha:
            return 412, {"error": "A commit has happened since"}, {}
        for operation in operations:
            file = operation["value"]
            if operation["key"] == "deletedFile":
                del self.repo.files[file["path"]]
                continue
            is_large = operation["key"] == "lfsFile"
            content = self.server.large_files[file["oid"]] if is_large else base64.b64decode(file["content"])
            self.repo.files[file["path"]] = content
        self.repo.commits += 1
        sha = self.repo.sha
        return 200, {"commitUrl": f"{self.server.url}/{self.name}/commit/{sha}", "commitOid": sha}, {}

    def download(self, name):
        commit = {"X-Repo-Commit": self.repo.sha}
        if name not in self.repo.files:
            return *NO_FILE[:2], NO_FILE[2] | commit
        return 200, self.repo.files[name], commit | {"ETag": f'"{_digest(self.repo.files[name])}"'}

    def log_message(self, *_):
        pass


def _digest(data):
    return hashlib.sha1(data).hexdigest()
