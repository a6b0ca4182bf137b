"""Every name in the reference has a complete docstring, and its examples run as doctests."""

import annotationlib
import dataclasses
import doctest
import inspect
import pkgutil
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "docs" / "reference"
DIRECTIVE = re.compile(r"^::: (\S+)(\n +options:\n +members: \[(.*)\])?", re.MULTILINE)
PUBLIC_MODULES = [
    "fastmlp",
    "fastmlp.evaluation",
    "fastmlp.explain.plots",
    "fastmlp.tables.reading",
]
INTERNAL_MEMBERS = {"from_model", "from_predictor"}  # mkdocs.yml filters out the same names.
OPTIONAL_PACKAGES = ["distributed", "onnx", "torch"]


def find_members(public_class):
    """Return the public methods and properties that fastmlp defines for a class, by name."""
    members = {}
    for base in reversed(public_class.__mro__):
        for name, value in vars(base).items():
            value = value.fget if isinstance(value, property) else value
            value = getattr(value, "fn", value)  # scikit-learn's `available_if` descriptor.
            is_public = not name.startswith("_") and name not in INTERNAL_MEMBERS
            if is_public and getattr(value, "__module__", "").startswith("fastmlp"):
                members[name] = getattr(value, "__func__", value)
    return {name: value for name, value in members.items() if inspect.isfunction(value)}


def find_public_objects():
    """Return the objects of the reference's directives, and their members, by dotted name."""
    objects = {}
    for page in sorted(REFERENCE_DIRECTORY.glob("*.md")):
        for name, options, selection in DIRECTIVE.findall(page.read_text("utf-8")):
            objects[name] = pkgutil.resolve_name(name)
            members = find_members(objects[name]) if inspect.isclass(objects[name]) else {}
            for member_name in re.findall(r"\w+", selection) if options else members:
                if members[member_name] not in objects.values():  # Skip a shared base's method.
                    objects[f"{name}.{member_name}"] = members[member_name]
    return objects


def parse_section(docstring, title):
    """Return the headers, without types, of the entries that have a description."""
    section = re.search(rf"^{title}\n-+\n(.*?)(\n\n|\Z)", docstring, re.MULTILINE | re.DOTALL)
    headers = re.findall(r"^(\S.*)\n ", section[1] if section else "", re.MULTILINE)
    return {header.partition(" : ")[0].lstrip("*") for header in headers}


def is_property(name):
    owner_name, _, member_name = name.rpartition(".")
    return isinstance(getattr(pkgutil.resolve_name(owner_name), member_name), property)


def is_exception(value):
    return inspect.isclass(value) and issubclass(value, Exception)


PUBLIC_OBJECTS = find_public_objects()
CALLABLE_NAMES = [
    name
    for name, value in PUBLIC_OBJECTS.items()
    if not is_property(name) and not is_exception(value)
]


@pytest.mark.parametrize("module_name", PUBLIC_MODULES)
def test_reference_lists_every_export(module_name):
    module = pkgutil.resolve_name(module_name)
    documented = PUBLIC_OBJECTS.values()
    assert [name for name in module.__all__ if getattr(module, name) not in documented] == []


def test_every_public_name_has_a_docstring():
    assert [name for name, value in PUBLIC_OBJECTS.items() if not value.__doc__] == []


@pytest.mark.parametrize("name", CALLABLE_NAMES)
def test_docstring_matches_the_signature(name):
    value = PUBLIC_OBJECTS[name]
    docstring = inspect.cleandoc(value.__doc__)
    parameter_names = parse_section(docstring, "Parameters")
    is_record = dataclasses.is_dataclass(value) or hasattr(value, "_fields")
    if is_record and not parameter_names:  # A result, which users do not construct.
        assert parse_section(docstring, "Attributes")
        return
    signature = inspect.signature(value, annotation_format=annotationlib.Format.STRING)
    assert parameter_names == set(signature.parameters) - {"self", "cls"}
    if not inspect.isclass(value):
        assert bool(parse_section(docstring, "Returns")) == (signature.return_annotation != "None")


@pytest.mark.filterwarnings("ignore::fastmlp.tables.reading.TableWarning")
@pytest.mark.parametrize("name", CALLABLE_NAMES)
def test_examples_pass_as_doctests(name, tmp_path, monkeypatch):
    """Each example starts with an empty namespace, so that a user can paste it."""
    test = doctest.DocTestParser().get_doctest(PUBLIC_OBJECTS[name].__doc__, {}, name, None, 0)
    assert test.examples
    for package_name in OPTIONAL_PACKAGES:
        if any(package_name in example.source for example in test.examples):
            pytest.importorskip(package_name)
    monkeypatch.chdir(tmp_path)
    result = doctest.DocTestRunner(verbose=False).run(test)
    plt.close("all")
    assert not result.failed
