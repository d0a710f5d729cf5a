"""Serve the mounts, and nothing else, as a REST API and a web page.

CKPTLENS_TOKEN makes the API ask for a bearer token. CKPTLENS_ADMIN_TOKEN allows mounts to be
changed at run time. Each setting is also CKPTLENS_<NAME>, or a key of the config's [service].
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import quote

from ...checkpoint import open_checkpoint
from ...fs import CkptlensError, InvalidArgument, Location, NotFound, Registry
from ...fs._internal import Config, LocationSpec, load_config, registry_from
from .._options.common import positive_int
from .._output.terminal import complain, plural, say

if TYPE_CHECKING:
    from ...service import Settings

EXAMPLES = """
ckptlens serve ./checkpoints
ckptlens serve hf://openai-community/gpt2/model.safetensors --port 9000
CKPTLENS_TOKEN=... ckptlens serve --mount models=s3://bucket/prod --host 0.0.0.0 --workers 4
"""

_SCHEME = "ckpt"
_FLAGS = ("host", "port", "workers", "memory", "allow_anonymous", "allowed_hosts", "cors_origins")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "uri", nargs="?", metavar="URI", help="a folder or a checkpoint to mount as ckpt://"
    )
    parser.add_argument("--host", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, help="default: 8000; 0 takes any free one")
    parser.add_argument("--workers", type=positive_int, help="processes (default: 1)")
    parser.add_argument(
        "--memory", metavar="SIZE", help="for the caches and work of each worker (default: 1GiB)"
    )
    parser.add_argument(
        "--allow-anonymous",
        action="store_true",
        default=None,
        help="listen beyond loopback although there is no token",
    )
    parser.add_argument(
        "--allowed-host",
        action="append",
        dest="allowed_hosts",
        metavar="NAME",
        help="a name that clients may reach it by, as through a proxy; can be repeated",
    )
    parser.add_argument(
        "--cors-origin",
        action="append",
        dest="cors_origins",
        metavar="ORIGIN",
        help="a site whose pages may call the API; can be repeated",
    )
    parser.add_argument(
        "--follow-symlinks",
        action="store_true",
        help="let links lead out of URI, as those in Hugging Face's cache do",
    )


def run(arguments: argparse.Namespace, registry: Registry) -> int:
    # prometheus_client reads these as it is imported. An inherited folder is another program's.
    for variable in "PROMETHEUS_MULTIPROC_DIR", "prometheus_multiproc_dir":
        os.environ.pop(variable, None)
    from ...service import Settings
    from ...service._server import listen, serve
    from ...service._support.memory import shares_of

    config = load_config(arguments.config)
    settings = Settings._layered(config.service, {key: getattr(arguments, key) for key in _FLAGS})
    config = config._replace(cache={"max_bytes": shares_of(settings.memory).blocks, **config.cache})
    registry = registry_from(config, arguments.mount)
    with listen(settings) as listener:
        root, uri = None, None
        if arguments.uri is not None:
            location, uri = _what_to_mount(registry.locate(arguments.uri))
            root = location._spec()
        elif not (registry.mounts() or settings.admin_token):
            raise InvalidArgument(
                "There is nothing to serve. Name a folder or a checkpoint, or use --mount NAME=URL."
            )
        add_root = partial(_with_root, root=root, follow_symlinks=arguments.follow_symlinks)
        _announce(add_root(registry), settings, listener.getsockname()[1], uri)
        if root is not None:
            _warn_of_hidden_links(registry)
        rebuild = partial(_rebuilt, config, arguments.mount, add_root)
        serve(listener, settings, registry, rebuild)
    return 0


def _what_to_mount(location: Location) -> tuple[Location, str | None]:
    """Return the least that must be mounted, and a checkpoint's URI on that mount."""
    if around := (member := location._resolved())._archives():
        depth = len(around[-1].start)
        archive = Location(location._root, location._parts[:depth], False)
        member.stat()
        return archive, f"{_SCHEME}://{'/'.join(location._parts[depth:])}"
    try:
        if location.stat().is_folder:
            return location, None
    except NotFound:
        pass  # A TensorFlow prefix, or a folder on a server that cannot list.
    try:
        with open_checkpoint(location, partial=True) as checkpoint:
            is_whole = not checkpoint.problems
            files = checkpoint.files
    except NotFound:
        if location.is_local or location.children() is not None:
            raise
        return location, None
    inside = f"{location.url.rstrip('/')}/"
    if is_whole and all(file == location.url or file.startswith(inside) for file in files):
        return location, f"{_SCHEME}://"
    return location.parent, f"{_SCHEME}://{location.name}"


def _with_root(registry: Registry, root: LocationSpec | None, follow_symlinks: bool) -> Registry:
    if root is not None:
        options = {"follow_symlinks": True} if follow_symlinks else {}
        registry.mount(_SCHEME, registry._restore(root), **options)
    return registry


def _rebuilt(config: Config, mounts: list[str], finish: Callable[[Registry], Registry]) -> Registry:
    return finish(registry_from(config, mounts))


def _warn_of_hidden_links(registry: Registry) -> None:
    """Warn of links that are not served, or a folder in Hugging Face's cache would look empty."""
    whole, served = (registry.locate(f"{_SCHEME}://", confined=each) for each in (False, True))
    if whole.is_local and whole.stat().is_folder:
        links = {entry.name for entry in whole.children() or () if entry.is_link}
        if hidden := links - {entry.name for entry in served.children() or ()}:
            complain(
                f"{plural(len(hidden), 'link')} out of the folder, such as {min(hidden)!r}, "
                "will not be served. --follow-symlinks allows them.",
                "warning",
            )


def _announce(registry: Registry, settings: Settings, port: int, uri: str | None) -> None:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host.strip("[]"))
    base = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    schemes = [f"{mount.scheme}://" for mount in registry.mounts()]
    for scheme in schemes:
        try:
            registry.locate(scheme, confined=True)
        except CkptlensError as error:
            complain(str(error), "warning")
    query = f"uri={quote(uri or ''.join(schemes[:1]), safe=':/')}"
    route = f"variables?{query}" if uri else f"files?{query}" if schemes else "mounts"
    token = ' -H "Authorization: Bearer $CKPTLENS_TOKEN"' if settings.token else ""
    say("Serving ", (", ".join(schemes) or "no mounts yet", "bold"), ". Ctrl-C stops it.")
    say("  Page  ", (f"{base}/#/checkpoint?{query}" if uri else f"{base}/", "cyan"))
    say("  Docs  ", (f"{base}/docs", "cyan"))
    say(f"  API   curl{token} '{base}/api/v1/{route}'")
    if uri and uri != f"{_SCHEME}://":
        complain("the checkpoint is several files, so all of its folder is served.", "note")
    sys.stdout.flush()
