"""The names that programs import, their keywords, and the page that lists them."""

import ast
import dataclasses
import inspect
import re
import subprocess
import sys
import tomllib
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import pytest
from click.testing import CliRunner

import nearveil
from nearveil import identity
from nearveil.cli import main
from nearveil.visits import LogOptions, stream

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/api.md").read_text()
ENTRIES = dict(re.findall(r"^ *- `([\w.]+)([^`]*)`", PAGE, re.MULTILINE))

# What the docs of the first release named. Programs that follow those docs must keep working.
RELEASED = {
    "nearveil": """AdClient Broker BrokerError Client DamagedGalleryError DamagedIndexError
        DamagedRecordError EncoderMismatchError Gallery Hit Index InputError MessageError
        NearveilError page_tag read_visits write_slot""",
    "nearveil.ads.choose": "choose_ads Targeting",
    "nearveil.advertising": "AdClient Profile make_page read_history open_profile erase_profile",
    "nearveil.catalog": "read_catalog",
    "nearveil.cluster.datasets": "mapping",
    "nearveil.cluster.hosts": "Actors",
    "nearveil.cluster.tasks": "mapping",
    "nearveil.hashing": """HilbertCurve HyperplaneHash JohnsonLindenstrauss MinHash PStableHash
        hilbert_keys hyperplane_collision_probability johnson_lindenstrauss_size key_integers
        pstable_collision_probability sortable_keys""",
    "nearveil.identity.audit": "audit",
    "nearveil.identity.evaluation": "evaluate measure",
    "nearveil.identity.metrics": """top_k_credit user_means mean_over_users resampled_means
        genuine_and_impostor error_curve resampled_errors""",
    "nearveil.identity.paper": """Bins Matcher ModeClosestHash NearestNeighbour noise
        random_profiles sparsity true_noise""",
    "nearveil.identity.protocol": "split_visits make_probes",
    "nearveil.identity.synthetic": "generate_visits",
    "nearveil.identity.templates": "Templates",
    "nearveil.search.storage": "writing",
    "nearveil.tags": "with_tag",
    "nearveil.text": "load_encoder",
    "nearveil.visits": "scan_visits",
    "nearveil.visits.genres": "Genres site_of NO_INTEREST",
    "nearveil.visits.profiles": "build_profiles cell_numbers",
    "nearveil.web.app": "create_app",
    "nearveil.web.policy": "Policy",
}
# Methods that other parts of nearveil call, and users have no need of.
INTERNAL = {
    *("Broker.exchange", "Broker.manifest", "Genres.numbers", "Profile.impressions"),
    *("Profile.saw", "Targeting.allowed", "Targeting.boosts"),
}


def named(path):
    return (
        resolve_name(f"nearveil.{path}")
        if "identity." in path
        else resolve_name(f"nearveil:{path}")
    )


def methods(name, value):
    """A class's own public methods, or else the value itself, by their dotted names."""
    if not inspect.isclass(value):
        return {name: value} if inspect.isroutine(value) else {}
    own = {key: getattr(value, key) for key in vars(value) if not key.startswith("_")}
    return {f"{name}.{key}": one for key, one in own.items() if callable(one)}


def test_every_name_of_the_first_release_can_be_imported():
    wanted = [(module, name) for module, names in RELEASED.items() for name in names.split()]
    assert [pair for pair in wanted if not hasattr(import_module(pair[0]), pair[1])] == []


def test_importing_loads_no_library_until_a_name_is_used():
    code = (
        "import sys, nearveil, nearveil.identity; nearveil.__version__; dir(nearveil);"
        "print(*sys.modules); nearveil.Client, nearveil.load_encoder; print(*sys.modules)"
    )
    at_first, later = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert {"numpy", "msgspec", "importlib.metadata"}.isdisjoint(at_first.split())
    assert {"numba", "numpy.random", "polars", "scipy", "starlette", "tokenizers"}.isdisjoint(
        later.split()
    )


@pytest.mark.parametrize("package", [nearveil, identity])
def test_type_checkers_see_the_names_that_programs_get(package):
    imports = [n for n in ast.walk(ast.parse(inspect.getsource(package))) if hasattr(n, "module")]
    seen = {alias.name: node.module for node in imports for alias in node.names}
    for name in package.__all__:
        assert getattr(package, name) is getattr(import_module(seen[name]), name)
        assert name in dir(package)
    with pytest.raises(AttributeError, match=f"'{package.__name__}' has no attribute 'Galery'"):
        _ = package.Galery


@pytest.mark.parametrize("project", ["pyproject.toml", "client/pyproject.toml"])
def test_the_version_is_that_of_both_distributions(project):
    version = tomllib.loads((ROOT / project).read_text())["project"]["version"]
    assert nearveil.__version__ == version
    assert CliRunner().invoke(main, ["--version"]).stdout == f"nearveil, version {version}\n"


def test_every_public_function_spells_out_its_keywords():
    values = {name: named(name) for name in [*nearveil.__all__, *ENTRIES] if "." not in name}
    for module, names in RELEASED.items():
        values |= {name: getattr(import_module(module), name) for name in names.split()}
    functions = {key: one for pair in values.items() for key, one in methods(*pair).items()}
    classes = {n: v for n, v in values.items() if inspect.isclass(v)}
    functions |= {n: v.__init__ for n, v in classes.items() if inspect.isfunction(v.__init__)}
    assert len(functions) > 100
    assert [
        n for n, one in functions.items() if inspect.getfullargspec(inspect.unwrap(one)).varkw
    ] == []
    with pytest.raises(TypeError, match="unexpected keyword argument 'filter'"):
        nearveil.Index.build([[1.0]], filter=["country"])


@pytest.mark.parametrize("name", ["read_visits", "scan_visits", "read_history", "AdClient.read"])
def test_every_option_of_a_log_reaches_the_reader(name, tiny_index, monkeypatch):
    def reader(sources, timezone, progress, columns, options):
        raise LookupError(
            dataclasses.asdict(options) | {"timezone": timezone, "progress": progress}
        )

    monkeypatch.setattr(stream, "VisitStream", reader)
    given = {field.name: f"the {field.name}" for field in dataclasses.fields(LogOptions)}
    given |= {"date_order": "mdy", "timezone": "Asia/Tokyo", "progress": print}
    given |= {"column_names": ["time", "url"], "year": 2024}
    first = {
        "read_history": [nearveil.Profile()],
        "AdClient.read": [nearveil.AdClient(nearveil.Broker(tiny_index))],
    }
    with pytest.raises(LookupError) as reached:
        named(name)(*first.get(name, []), "a.log", **given)
    assert reached.value.args == (given,)


def test_a_message_that_names_a_flag_names_a_keyword_too():
    flag, lacking = re.compile(r"(?<![\w-])--[a-z]"), []
    for path in (ROOT / "src/nearveil").rglob("*.py"):
        # These speak to whoever runs a command, and have no keyword to name.
        is_for_commands = path.match("ads/browser.py") or path.match("relay/store.py")
        if is_for_commands or {"cli", "demo", "web", "ledger"} & {*path.relative_to(ROOT).parts}:
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Raise):
                texts = [n.value for n in ast.walk(node) if isinstance(n, ast.Constant)]
                message = re.sub("`.*?`", "", " ".join(map(str, texts)))  # a whole command
                if flag.search(message) and not re.search(r"\w=", message):
                    lacking.append(message)
    assert lacking == []


def test_the_reference_lists_every_name_and_method():
    offered = {name: named(name) for name in nearveil.__all__}
    offered |= {f"identity.{n}": getattr(identity, n) for n in identity.__all__ if n not in offered}
    wanted = {*offered, *(key for pair in offered.items() for key in methods(*pair))}
    assert wanted - INTERNAL - ENTRIES.keys() == set(), "add these to docs/api.md"


def test_the_reference_has_the_signatures_of_the_code(tiny_index):
    def shown(default):
        is_plain = isinstance(default, str | int | float | tuple | None)
        return default if is_plain or default is inspect.Parameter.empty else ...

    for name, listed in ENTRIES.items():
        if not listed:
            owner, _, attribute = name.partition(".")
            assert hasattr(tiny_index, attribute) if owner == "Index" and attribute else named(name)
            continue
        documented = inspect.signature(eval(f"(lambda {listed[1:-1]}: None)"))
        real = [p for p in inspect.signature(named(name)).parameters.values() if p.name != "self"]
        plain = [p.replace(annotation=p.empty, default=shown(p.default)) for p in real]
        assert f"{name}{documented}" == f"{name}{inspect.Signature(plain)}"


def test_the_reference_has_the_errors_under_their_bases():
    above = {}
    for indent, name in re.findall(r"^( *)- `(\w+Error)`", PAGE, re.MULTILINE):
        above[len(indent)] = named(name)
        assert above.get(len(indent) - 2, Exception) in named(name).__bases__
    assert len(above) > 1


def test_the_references_other_modules_have_their_names():
    rows = re.findall(r"^\| (`nearveil\..*?) \| (.*?) \|", PAGE, re.MULTILINE)
    for modules, names in rows:
        for module in re.findall("`(.*?)`", modules):
            assert {*re.findall("`(.*?)`", names)} <= {*dir(import_module(module))}
    assert rows
