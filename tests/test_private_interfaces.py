"""What we use of other libraries beyond their public interfaces.

An upgrade that removes any of it fails here by name, and not in some distant test. Libraries are
imported inside the tests, so that one failure hides no other.
"""

import ast
import asyncio
import inspect
import pkgutil
from pathlib import Path

import pytest

UVICORN = "uvicorn.protocols.http.httptools_impl"
PROTOCOL_METHODS = """
    _start_asgi_task send_400_response shutdown on_message_begin on_url on_header on_body
    on_headers_complete on_message_complete on_response_complete pause_writing resume_writing
"""
NAMES = {
    "web/connection.py": [
        f"{UVICORN}:STATUS_LINE",
        *(f"{UVICORN}:HttpToolsProtocol.{name}" for name in PROTOCOL_METHODS.split()),
        "uvicorn.protocols.http.flow_control:FlowControl.resume_reading",
    ],
    "web/server.py": [
        f"uvicorn:Server.{name}" for name in ("startup", "on_tick", "handle_exit", "shutdown")
    ],
    "lattice/ and identity/paper/kernels.py": [
        f"numba.core.cgutils:{name}"
        for name in ("alloca_once_value", "for_range", "get_or_insert_function", "unpack_tuple")
    ],
    "core/jit.py": [
        "numba.core.caching:NullCache.load_overload",
        "numba.core.caching:NullCache.save_overload",
        *(f"numba.core.caching:IndexDataCacheFile.{name}" for name in ("load", "save", "flush")),
        "numba.core.compiler:CompileResult._rebuild",
        "numba.core.compiler:CompileResult._reduce",
        "numba.core.codegen:CPUCodeLibrary.has_dynamic_globals",
    ],
}


@pytest.mark.parametrize("name", [name for names in NAMES.values() for name in names])
def test_a_private_name_exists(name):
    assert pkgutil.resolve_name(name) is not None


def test_uvicorn_hands_each_request_to_start_asgi_task_with_the_state_that_we_set():
    import uvicorn
    from uvicorn.server import ServerState

    cycles = []

    class Protocol(pkgutil.resolve_name(f"{UVICORN}:HttpToolsProtocol")):
        def _start_asgi_task(self, cycle, app):
            cycles.append(cycle)

    async def app(scope, receive, send):
        raise AssertionError("the request went past _start_asgi_task")

    async def receive_a_request():
        protocol = Protocol(uvicorn.Config(app, log_config=None, ws="none"), ServerState(), {})
        protocol.connection_made(asyncio.Transport())
        protocol.data_received(b"GET /path HTTP/1.1\r\n\r\n")
        return protocol

    protocol = asyncio.run(receive_a_request())
    assert (cycles, protocol.cycle.scope["path"]) == ([protocol.cycle], "/path")
    state = {"response_started", "response_complete", "keep_alive", "disconnected"}
    assert state <= set(vars(protocol.cycle))
    assert (protocol.flow.write_paused, protocol.server_state.default_headers) == (False, [])


def test_numbas_magic_tuple_is_the_triple_the_processor_and_its_features():
    from llvmlite.binding import get_process_triple
    from numba.core.registry import cpu_target

    triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
    assert (triple, type(processor)) == (get_process_triple(), str)
    assert all(feature[0] in "+-" for feature in features.split(",") if feature)


def test_a_numba_dispatcher_keeps_its_cache_in_an_attribute_named_cache():
    from numba import njit
    from numba.core.caching import IndexDataCacheFile, NullCache

    assert isinstance(njit(lambda: 0)._cache, NullCache)
    parameters = [*inspect.signature(IndexDataCacheFile).parameters]
    assert parameters == ["cache_path", "filename_base", "source_stamp"]


def test_rays_private_worker_reads_worker_logs_enabled():
    from importlib.util import find_spec

    if not (ray := find_spec("ray")):
        pytest.skip("needs the ray extra")
    # Importing Ray is left to nearveil.cluster, which first makes its settings.
    tree = ast.parse((Path(ray.origin).parent / "_private" / "worker.py").read_bytes())
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    uses = {type(name.ctx) for name in names if name.id == "_worker_logs_enabled"}
    assert uses == {ast.Load, ast.Store}


def test_wordllamas_folders_hold_the_weights_and_the_tokenizer():
    from nearveil.text.builtin import wordllama_files

    assert all(path.stat().st_size > 1 << 20 for path in wordllama_files())


def test_the_slots_stand_ins_replace_modules_that_its_numpy_has(slot_folder, lasting_cache):
    from nearveil.advertising.slot.downloads import NUMPY
    from nearveil.advertising.slot.modules import _NUMPY_EXTENSIONS, _STAND_INS
    from nearveil.core.work import silent

    wheel = NUMPY.files(lasting_cache / "slot", silent)
    replaced = [name.removesuffix(".py") for name in _STAND_INS if name.startswith("numpy/")]
    for module in *replaced, *(name.rstrip(".") for name in _NUMPY_EXTENSIONS):
        assert any(name.startswith((f"{module}.", f"{module}/")) for name in wheel), module
