"""A stand-in for the hub on loopback, which counts what is asked of it. The client is huggingface_hub's own."""

import contextlib
import functools
import hashlib
import json
from urllib.parse import parse_qs, unquote, urlsplit

import dynexplore as dx
from tests.support.servers import Handler, serving

URL = "hf://datasets/lab/set"


@contextlib.contextmanager
def hub_of(folder):
    """A hub whose one repository holds ``folder``.

    ``hub.open()`` opens it, and ``hub.push(folder)`` commits another. ``hub.requests`` lists the route and path of
    each request, and ``hub.fetched`` the path and size of each download.
    """
    commits = {}

    def push(folder):
        commits[f"{len(commits) + 10:040x}"] = folder

    @functools.cache
    def described(commit, path):
        is_file, about = path.is_file(), {"id": commit, "title": "", "date": "2026-01-01T00:00:00.000Z"}
        return {
            "type": "file" if is_file else "directory",
            "path": path.relative_to(commits[commit]).as_posix(),
            "size": path.stat().st_size if is_file else 0,
            "oid": hashlib.sha1(path.read_bytes() if is_file else b"").hexdigest(),
            "lastCommit": about,
        }

    class Hub(Handler):
        def do_GET(self):
            parts = unquote(urlsplit(self.path).path).removeprefix("/api").split("/")[4:]
            route, commit, *names = parts or ["revision", "main"]
            commit = max(commits) if commit == "main" else commit
            path = commits[commit].joinpath(*names)
            hub.requests.append((route, "/".join(names)))
            if not path.exists():
                return self.answer(404, b"{}", {"X-Error-Code": "EntryNotFound"})
            if route == "resolve":
                first, _, last = self.headers["Range"].removeprefix("bytes=").partition("-")
                hub.fetched.append(("/".join(names), int(last) + 1 - int(first)))
                return self.answer_with_file(path.read_bytes(), commit)
            if route == "tree":
                pattern = "**/*" if "recursive=true" in self.path.lower() else "*"
                answer = [described(commit, member) for member in sorted(path.glob(pattern))]
            elif route == "commits":  # An older client asks for them.
                answer = [described(commit, path)["lastCommit"] | {"message": "", "authors": []}]
            else:
                answer = {"id": "lab/set", "sha": commit}
            return self.answer(200, json.dumps(answer).encode())

        def do_POST(self):
            """An older client asks about a single file in this way."""
            commit = self.path.rpartition("/")[2]
            [name] = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            hub.requests.append(("paths-info", name))
            answer = [described(commit, path)] if (path := commits[commit] / name).exists() else []
            return self.answer(200, json.dumps(answer).encode())

    with serving(Hub) as hub:
        options = {"endpoint": hub.url, "token": False}
        hub.requests, hub.fetched, hub.push = [], [], push
        hub.open = lambda inner="", **more: dx.open_dataset(f"{URL}/{inner}", storage_options=options, **more)
        push(folder)
        yield hub
