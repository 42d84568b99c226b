"""Code that a policy could easily get wrong. It runs both in the sandbox and in plain Python."""

import ast
import asyncio
import collections.abc
import contextlib
import copy
import csv
import dataclasses
import decimal
import enum
import functools
import hashlib
import io
import operator
import re
import statistics
import typing
import urllib.parse
import uuid
import xml.etree.ElementTree as ElementTree
from datetime import datetime
from html.parser import HTMLParser
from math import *
from types import SimpleNamespace
from urllib import parse
from zoneinfo import ZoneInfo

try:
    import a_faster_json as json
except ImportError:
    import json

if typing.TYPE_CHECKING:
    import os

_count = 0
IDIOMS = {}


def idiom(function):
    IDIOMS[function.__name__] = function


def evaluate(output):
    try:
        return repr(IDIOMS[output]())
    except (AttributeError, KeyError) as error:
        return f"{type(error).__name__}: {error}"


class Account:
    _opened = 0

    def __init__(self):
        self.__balance = 1
        self._log = []
        Account._opened += 1

    def _deposit(self, amount):
        self.__balance += amount
        self._log += [amount]
        return self.__balance


@idiom
def private_and_mangled_attributes():
    account = Account()
    account._deposit(2)
    del account._log
    return vars(account), account.__dict__, hasattr(account, "_log"), getattr(account, "_log", None)


@idiom
def super_with_private_methods():
    class Doubling(Account):
        def _deposit(self, amount):
            return super()._deposit(2 * amount)

    return Doubling()._deposit(5), Doubling.__name__, Doubling().__class__.__qualname__


@idiom
def each_expression_runs_once_and_in_order():
    order = []

    def note(name, value):
        order.append(name)
        return value

    whole = first, second = note("pair", (1, 2))
    note("target", Account())._log += note("value", [1])
    note("dict", {"k": 1})[note("key", "k")] += note("step", 1)
    note("template", "{}").format(note("argument", 1))
    return order, whole, first, second


@idiom
def class_keywords_and_metaclasses():
    class Meta(type):
        def __len__(cls):
            return 3

    class Base(metaclass=Meta):
        def __init_subclass__(cls, weight=0):
            cls.weight = weight

    class Child(Base, weight=2):
        pass

    return Child.weight, len(Child)


@idiom
def a_mistyped_attribute_raises():
    return "text".lenght


@idiom
def a_mistyped_library_member_raises():
    return statistics.average


@idiom
def a_missing_format_field_raises():
    template = "{missing}"
    return template.format(other=1)


@idiom
def global_and_nonlocal():
    global _count
    total = 0

    def add():
        nonlocal total
        total += 1

    add()
    _count += 1
    return total, _count


@idiom
def names_that_shadow_builtins():
    def judge(input, open=2, printed=3):
        return input + open + printed

    return judge(1)


@idiom
def format_fields():
    account, template = Account(), "{0._log} {{0.__globals__}} {1[_key]}"
    return template.format(account, {"_key": 1}), "{account._opened:d}".format(**locals())[:0]


@idiom
def enums():
    class Level(enum.IntEnum):
        LOW = 1
        HIGH = 2

        @classmethod
        def _missing_(cls, value):
            return cls.LOW

    return Level(9), Level.HIGH._name_, list(Level.__members__)


@idiom
def frozen_dataclasses():
    @dataclasses.dataclass(frozen=True, order=True, slots=True)
    class Point:
        x: int
        _norm: int = 0

        def __post_init__(self):
            object.__setattr__(self, "_norm", abs(self.x))

    return dataclasses.asdict(max(Point(1), Point(-2))), copy.deepcopy(Point(-3))._norm


@idiom
def match_statements():
    @dataclasses.dataclass
    class Call:
        name: str
        _arguments: dict

    match Call("find", {"q": [1, 2, 3]}):
        case Call("find", _arguments={"q": [first, *rest]}):
            return first, rest


@idiom
def exception_groups():
    caught = []
    try:
        raise ExceptionGroup("both", [ValueError(1), TypeError(2)])
    except* ValueError as group:
        caught += group.exceptions
    except* TypeError as group:
        caught += group.exceptions
    return caught


@idiom
def exception_chains():
    try:
        try:
            int("x")
        except ValueError as error:
            raise LookupError from error
    except LookupError as error:
        return error.__cause__, error.__traceback__.tb_lineno


@idiom
def unpacking():
    @contextlib.contextmanager
    def pair():
        yield 1, (2, 3)

    with pair() as (first, (_, *others)):
        return first, others, [a + b for a, (b, *_) in [(1, "2".encode())]]


@idiom
def functions_with_attributes():
    @functools.singledispatch
    def size(value):
        return 1

    @size.register
    def _(value: str):
        return len(value)

    size._calls = 1
    return size("abc"), size(0), size._calls, size.__wrapped__.__name__, SimpleNamespace(_a=1)._a


@idiom
def generics_and_hints():
    item = typing.TypeVar("item")

    class Box(typing.Generic[item]):
        content: "list[int]"

    return typing.get_type_hints(Box), isinstance([], collections.abc.Sequence), Box[int]().__doc__


@idiom
def regular_expressions():
    found = []
    for pattern, text in [("a.", "Ab a\n"), (b"a.", b"Ab ac"), (re.escape("a."), "A. a.")]:
        for flags in (0, re.I, re.I | re.S, 2):
            found += [find(pattern, text, flags) for find in (re.search, re.match, re.fullmatch, re.findall)]
            found += re.finditer(pattern, string=text, flags=flags)
    return hashlib.md5(repr(found).encode()).hexdigest(), re.search(re.compile("b"), "ab"), re.escape(bytearray(b"."))


@idiom
def getters():
    return operator.attrgetter("real", "imag.real")(2j), operator.methodcaller("split", sep=",")("a,b")


@idiom
def imports():
    from collections import abc

    return floor(pi), parse is urllib.parse, abc is collections.abc, json.dumps([1])


@idiom
def checking_generated_code():
    try:
        ast.parse("def broken(:")
    except SyntaxError as error:
        return error.lineno, ast.literal_eval("{'a': (1,)}")


@idiom
def asyncio_run():
    async def double(number):
        await asyncio.sleep(0)
        return 2 * number

    async def both():
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(double(number)) for number in (1, 2)]
        return [task.result() for task in tasks]

    return asyncio.run(both())


@idiom
def parsers():
    class Tags(HTMLParser):
        def handle_starttag(self, tag, attributes):
            self._last = tag

    tags = Tags()
    tags.feed("<p><b>x")
    rows = list(csv.DictReader(io.StringIO("a,b\n1,2")))
    return tags._last, rows, ElementTree.fromstring("<a x='1'/>").attrib, "bücher".encode("idna")


@idiom
def libraries_that_load_things_late():
    noon = datetime.strptime("2027-01-02 12", "%Y-%m-%d %H").replace(tzinfo=ZoneInfo("Asia/Tokyo"))
    return noon.isoformat(), hashlib.sha256(b"").hexdigest(), uuid.uuid4().version, "é".encode("cp1252")


@idiom
def library_objects_can_be_set():
    with decimal.localcontext() as context:
        context.prec = 3
        return decimal.Decimal(1) / 3


if __name__ == "__main__":
    import os

    print(evaluate(os.environ["IDIOM"]))
